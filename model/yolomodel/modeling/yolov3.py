"""The published architectures, layer for layer in the order of their Darknet weights."""

from collections.abc import Callable, Sequence

from yolomodel.modeling.architecture import (
    Activation,
    Architecture,
    Conv,
    Head,
    Layer,
    MaxPool,
    Route,
    Shortcut,
    Upsample,
)
from yolomodel.ops.box_coder import FIRST_CLASS_COLUMN

type Anchors = tuple[tuple[float, float], ...]

ANCHORS: tuple[Anchors, ...] = (
    ((116, 90), (156, 198), (373, 326)),
    ((30, 61), (62, 45), (59, 119)),
    ((10, 13), (16, 30), (33, 23)),
)
# The second head has the anchors that the published weights were trained with, not upstream's.
TINY_ANCHORS: tuple[Anchors, ...] = (
    ((81, 82), (135, 169), (344, 319)),
    ((23, 27), (37, 58), (81, 82)),
)


class ArchitectureBuilder:
    """Appends layers. Each method returns the index of the last layer that it added."""

    def __init__(self, class_count: int) -> None:
        self.class_count = class_count
        self.layers: list[Layer] = []

    def add(self, *layers: Layer) -> int:
        self.layers += layers
        return len(self.layers) - 1

    def add_conv(
        self, filters: int, size: int, stride: int = 1, activation: Activation = "leaky"
    ) -> int:
        return self.add(
            Conv(
                filters=filters, size=size, stride=stride, padding=size // 2, activation=activation
            )
        )

    def add_head(self, filters: int, anchors: Anchors) -> int:
        """Add a 3x3 convolution, the convolution that outputs the logits, and their head."""
        self.add_conv(filters, 3)
        logit_count = len(anchors) * (FIRST_CLASS_COLUMN + self.class_count)
        return self.add(
            Conv(filters=logit_count, normalize=False, activation="linear"), Head(anchors=anchors)
        )

    def add_upsample_route(self, coarse_index: int, filters: int, stage_index: int) -> int:
        """Upsample a coarser layer's output, and concatenate it with a backbone stage's."""
        self.add(Route(sources=(coarse_index,)))
        self.add_conv(filters, 1)
        return self.add(Route(sources=(self.add(Upsample()), stage_index)))

    def add_pyramid_pooling(self, source: int) -> int:
        """Add spatial pyramid pooling (SPP) of `source`, which must be the last layer."""
        pools = [self.add(MaxPool(size=5, stride=1))]
        for size in (9, 13):
            pools.append(self.add(Route(sources=(source,)), MaxPool(size=size, stride=1)))
        return self.add(Route(sources=(*reversed(pools), source)))

    def add_neck(self, stage_indices: Sequence[int], *, width: int, spp: bool = False) -> int:
        """Add the three detection blocks.

        Args:
            stage_indices: The backbone's outputs at strides 32, 16 and 8.
            width: The channel count of the first block. Each further block has half as many.
            spp: Whether the first block has spatial pyramid pooling.
        """
        branch_index = 0
        for level, (stage_index, anchors) in enumerate(zip(stage_indices, ANCHORS, strict=True)):
            filters = width >> level
            if level:
                self.add_upsample_route(branch_index, filters, stage_index)
            branch_index = self.add_conv(filters, 1)
            for pair_index in range(2):
                self.add_conv(2 * filters, 3)
                branch_index = self.add_conv(filters, 1)
                if spp and level == pair_index == 0:
                    self.add_pyramid_pooling(branch_index)
                    branch_index = self.add_conv(filters, 1)
            head_index = self.add_head(2 * filters, anchors)
        return head_index

    def add_pan_neck(self, stage_indices: Sequence[int], *, width: int) -> int:
        """Add spatial pyramid pooling, a top-down path, and a bottom-up path with the heads.

        That is YOLOv4's path aggregation network (PAN), with fewer convolutions. The arguments are
        those of `add_neck`.
        """
        self.add_pyramid_pooling(self.add_conv(width, 1))
        top_down = [self.add_conv(width, 1)]
        for level in (1, 2):
            self.add_upsample_route(top_down[-1], width >> level, stage_indices[level])
            self.add_conv(width >> level, 1)
            top_down.append(self.add_conv(width >> level, 3))
        branch_index = top_down[2]
        head_index = self.add_head(width // 2, ANCHORS[2])
        for level in (1, 0):
            filters = width >> level
            self.add(Route(sources=(branch_index,)))
            self.add(Route(sources=(self.add_conv(filters, 3, stride=2), top_down[level])))
            branch_index = self.add_conv(filters, 1)
            head_index = self.add_head(2 * filters, ANCHORS[level])
        return head_index

    def build(self) -> Architecture:
        return Architecture(layers=tuple(self.layers), class_count=self.class_count)


def build_yolov3(class_count: int, *, spp: bool = False) -> Architecture:
    """Build Darknet-53 with three scales."""
    builder = ArchitectureBuilder(class_count)
    stage_indices = []
    builder.add_conv(32, 3)
    for filters, block_count in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
        last_index = builder.add_conv(filters, 3, stride=2)
        for _ in range(block_count):
            builder.add_conv(filters // 2, 1)
            builder.add_conv(filters, 3)
            last_index = builder.add(Shortcut(source=last_index))
        stage_indices.append(last_index)
    builder.add_neck(stage_indices[:-4:-1], width=512, spp=spp)
    return builder.build()


def build_yolov3_tiny(class_count: int) -> Architecture:
    """Build a backbone of seven convolutions with two scales."""
    builder = ArchitectureBuilder(class_count)
    stage_indices = []
    for filters in (16, 32, 64, 128, 256, 512):
        stage_indices.append(builder.add_conv(filters, 3))
        builder.add(MaxPool(size=2, stride=2 if filters < 512 else 1))
    builder.add_conv(1024, 3)
    branch_index = builder.add_conv(256, 1)
    builder.add_head(512, TINY_ANCHORS[0])
    builder.add_upsample_route(branch_index, 128, stage_indices[-2])
    builder.add_head(256, TINY_ANCHORS[1])
    return builder.build()


VARIANTS: dict[str, Callable[[int], Architecture]] = {
    "yolov3": build_yolov3,
    "yolov3-tiny": build_yolov3_tiny,
    "yolov3-spp": lambda class_count: build_yolov3(class_count, spp=True),
}
"""The builder of each published architecture, which takes the class count."""

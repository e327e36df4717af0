"""A network as data: a sequence of Darknet layers. Checkpoints store it as JSON."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, PositiveInt

from yolomodel.arrays import Size
from yolomodel.errors import ModelError
from yolomodel.ops.anchors import Scale
from yolomodel.ops.box_coder import FIRST_CLASS_COLUMN

Activation = Literal["linear", "leaky", "relu", "relu6", "swish", "mish", "logistic"]


class Conv(BaseModel, frozen=True):
    """A convolution, then batch norm (or a bias), then an activation."""

    kind: Literal["conv"] = "conv"
    filters: PositiveInt
    size: PositiveInt = 1
    """The kernel size."""
    stride: PositiveInt = 1
    padding: NonNegativeInt = 0
    groups: PositiveInt = 1
    normalize: bool = True
    """Whether the layer has batch norm."""
    activation: Activation = "leaky"


class MaxPool(BaseModel, frozen=True):
    """Max pooling with Darknet's padding: `size - 1` cells, the odd one at the right and bottom."""

    kind: Literal["maxpool"] = "maxpool"
    size: PositiveInt
    stride: PositiveInt


class Upsample(BaseModel, frozen=True):
    """Nearest-neighbor upsampling."""

    kind: Literal["upsample"] = "upsample"
    stride: PositiveInt = 2


class Route(BaseModel, frozen=True):
    """Concatenates channel group `group_id` of `groups` from each source layer."""

    kind: Literal["route"] = "route"
    sources: tuple[NonNegativeInt, ...] = Field(min_length=1)
    groups: PositiveInt = 1
    group_id: NonNegativeInt = 0


class Shortcut(BaseModel, frozen=True):
    """Adds the source layer's output, truncated or zero-padded to the input's channel count."""

    kind: Literal["shortcut"] = "shortcut"
    source: NonNegativeInt
    activation: Activation = "linear"


class Dropout(BaseModel, frozen=True):
    """The identity, except in training."""

    kind: Literal["dropout"] = "dropout"
    probability: float = Field(default=0.5, ge=0, lt=1)


class Head(BaseModel, frozen=True):
    """Interprets its input as the logits of `anchors`, whose sizes are in input pixels."""

    kind: Literal["head"] = "head"
    anchors: tuple[tuple[PositiveFloat, PositiveFloat], ...] = Field(min_length=1)
    scale_xy: PositiveFloat = 1.0


type Layer = Conv | MaxPool | Upsample | Route | Shortcut | Dropout | Head


@dataclass(frozen=True, kw_only=True)
class FeatureShape:
    """The shape of a layer's output, for any input size."""

    channels: int
    stride: int


IMAGE_SHAPE = FeatureShape(channels=3, stride=1)


class Architecture(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """A whole network. Layers refer to each other by their index in `layers`."""

    layers: tuple[Annotated[Layer, Field(discriminator="kind")], ...]
    class_count: PositiveInt = Field(validation_alias="classes", serialization_alias="classes")
    size: tuple[PositiveInt, PositiveInt] = (416, 416)
    """The input's width and height."""
    diou_exponent: PositiveFloat | None = None
    """As in `ModelMetadata`."""

    def get_feature_shapes(self) -> list[FeatureShape]:
        """Return the output shape of each layer."""
        shapes: list[FeatureShape] = []
        for layer in self.layers:
            shapes.append(infer_output_shape(layer, shapes, self.class_count))
        return shapes

    def get_heads(self) -> dict[int, Scale]:
        """Return the scale of each head by layer index, coarsest first."""
        shapes = self.get_feature_shapes()
        heads = {
            index: Scale(stride=shapes[index].stride, anchors=head.anchors, scale_xy=head.scale_xy)
            for index, head in enumerate(self.layers)
            if isinstance(head, Head)
        }
        return dict(sorted(heads.items(), key=lambda item: -item[1].stride))

    def get_scales(self) -> tuple[Scale, ...]:
        """Return the heads' scales, coarsest first."""
        return tuple(self.get_heads().values())

    def get_max_stride(self) -> int:
        """Return the largest stride, which must divide both sides of the input."""
        return max(shape.stride for shape in self.get_feature_shapes())

    def with_input_size(self, size: Size) -> Self:
        """Return the same network for another input size."""
        stride = self.get_max_stride()
        if min(size) < 1 or size[0] % stride or size[1] % stride:
            raise ModelError(f"the input size {size[0]}x{size[1]} is not a multiple of {stride}")
        return self.model_copy(update={"size": size})


def infer_output_shape(layer: Layer, shapes: list[FeatureShape], class_count: int) -> FeatureShape:
    """Return the output shape of `layer`, from the `shapes` of all layers before it.

    Raises:
        ValueError: The layer is incompatible with its inputs.
    """
    shape = shapes[-1] if shapes else IMAGE_SHAPE
    match layer:
        case Conv():
            if shape.channels % layer.groups or layer.filters % layer.groups:
                raise ValueError(f"groups={layer.groups} does not divide the channel counts")
            if not 0 < layer.size - 2 * layer.padding <= layer.stride:
                raise ValueError("this size and padding would shift the anchor grid; use pad=1")
            return FeatureShape(channels=layer.filters, stride=shape.stride * layer.stride)
        case MaxPool():
            return replace(shape, stride=shape.stride * layer.stride)
        case Upsample():
            if shape.stride % layer.stride:
                raise ValueError(
                    f"stride={layer.stride} does not divide the input's stride, {shape.stride}"
                )
            return replace(shape, stride=shape.stride // layer.stride)
        case Route():
            sources = [shapes[index] for index in layer.sources]
            _check_equal_strides(sources)
            channels = [source.channels for source in sources]
            if layer.group_id >= layer.groups or any(count % layer.groups for count in channels):
                raise ValueError(f"there is no group {layer.group_id} of {layer.groups}")
            return replace(sources[0], channels=sum(channels) // layer.groups)
        case Shortcut():
            _check_equal_strides([shape, shapes[layer.source]])
        case Head():
            expected_channels = len(layer.anchors) * (FIRST_CLASS_COLUMN + class_count)
            if shape.channels != expected_channels:
                raise ValueError(
                    f"{len(layer.anchors)} anchors and {class_count} classes need "
                    f"filters={expected_channels} in the previous layer, which has {shape.channels}"
                )
    return shape


def _check_equal_strides(shapes: list[FeatureShape]) -> None:
    strides = [shape.stride for shape in shapes]
    if len(set(strides)) > 1:
        raise ValueError(f"the input layers differ in stride: {strides}")

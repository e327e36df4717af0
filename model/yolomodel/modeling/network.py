"""Runs an `Architecture` in PyTorch."""

import copy
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from yolomodel.arrays import Size
from yolomodel.modeling.architecture import (
    IMAGE_SHAPE,
    Activation,
    Architecture,
    Conv,
    Dropout,
    Head,
    Layer,
    MaxPool,
    Route,
    Shortcut,
    Upsample,
)
from yolomodel.ops.assignment import LossName
from yolomodel.ops.box_coder import FIRST_CLASS_COLUMN
from yolomodel.ops.resize import ResizeMode

_HEAD_WEIGHT_STD = 0.02
_ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    "linear": nn.Identity,
    "leaky": lambda: nn.LeakyReLU(0.1, inplace=True),
    "relu": lambda: nn.ReLU(inplace=True),
    "relu6": lambda: nn.ReLU6(inplace=True),
    "swish": nn.SiLU,
    "mish": nn.Mish,
    "logistic": nn.Sigmoid,
}


class ConvBlock(nn.Module):
    """Convolution, batch norm and activation."""

    def __init__(self, in_channels: int, layer: Conv) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            in_channels,
            layer.filters,
            layer.size,
            layer.stride,
            layer.padding,
            groups=layer.groups,
            bias=not layer.normalize,
        )
        self.norm = nn.BatchNorm2d(layer.filters) if layer.normalize else nn.Identity()
        self.activation = _ACTIVATIONS[layer.activation]()

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.activation(self.norm(self.conv(x)))
        return output


class Network(nn.Module):
    """Maps uint8 RGB images (N, H, W, 3) to logits (N, anchors, 5 + classes); see `ops.anchors`.

    `blocks[i]` holds the parameters of `architecture.layers[i]`. H and W may be any multiples of
    the max stride.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        input_shapes = [IMAGE_SHAPE, *architecture.get_feature_shapes()[:-1]]
        self.blocks = nn.ModuleList(
            _build_block(layer, shape.channels)
            for layer, shape in zip(architecture.layers, input_shapes, strict=True)
        )
        self._head_indices = list(architecture.get_heads())
        self._saved_indices = set(self._head_indices)
        for layer in architecture.layers:
            if isinstance(layer, Route):
                self._saved_indices.update(layer.sources)
            elif isinstance(layer, Shortcut):
                self._saved_indices.add(layer.source)
        for index in self._head_indices:
            if isinstance(block := self.blocks[index - 1], ConvBlock):
                nn.init.normal_(block.conv.weight, std=_HEAD_WEIGHT_STD)

    def get_conv_blocks(self) -> list[ConvBlock]:
        """Return the blocks that have parameters, in order."""
        return [block for block in self.blocks if isinstance(block, ConvBlock)]

    def forward(self, images: Tensor) -> Tensor:
        x = (images.float() / 255).permute(0, 3, 1, 2)  # Channels-last memory is the fastest.
        outputs: dict[int, Tensor] = {}
        for index, layer in enumerate(self.architecture.layers):
            if isinstance(layer, Route):
                x = _apply_route(layer, [outputs[source] for source in layer.sources])
            elif isinstance(layer, Shortcut):
                x = _add_shortcut(x, outputs[layer.source])
            x = self.blocks[index](x)
            if index in self._saved_indices:
                outputs[index] = x
        shape = (images.shape[0], -1, FIRST_CLASS_COLUMN + self.architecture.class_count)
        heads = [outputs[index].permute(0, 2, 3, 1) for index in self._head_indices]
        return torch.cat([head.reshape(shape) for head in heads], dim=1)


@dataclass(frozen=True)
class Model:
    """A network, and the attributes that checkpoints and `ModelMetadata` store with it."""

    network: Network
    name: str
    classes: tuple[str, ...]
    _: KW_ONLY
    resize: ResizeMode = "letterbox"
    loss: LossName = "yolov3"
    thresholds: tuple[float, ...] | None = None
    tile: int | None = None
    category_ids: tuple[int, ...] | None = None
    train_images: str | None = None

    def get_attributes(self) -> dict[str, Any]:
        """Return every field except `network`, by name."""
        return {name: value for name, value in vars(self).items() if name != "network"}

    def with_input(self, size: Size | None, resize: ResizeMode | None) -> Model:
        """Return the same weights for another input size or resize mode. None changes nothing."""
        network = self.network
        if size:
            network = copy.copy(network)
            network.architecture = network.architecture.with_input_size(size)
        return replace(self, network=network, resize=resize or self.resize)


def _build_block(layer: Layer, in_channels: int) -> nn.Module:
    match layer:
        case Conv():
            return ConvBlock(in_channels, layer)
        case MaxPool():
            return _build_max_pool(layer)
        case Upsample():
            return nn.Upsample(scale_factor=layer.stride)
        case Shortcut():
            return _ACTIVATIONS[layer.activation]()
        case Dropout():
            return nn.Dropout(layer.probability)
        case Route() | Head():
            return nn.Identity()


def _build_max_pool(layer: MaxPool) -> nn.Module:
    padding = (layer.size - 1) // 2
    pool = nn.MaxPool2d(layer.size, layer.stride, padding)
    if layer.size - layer.stride <= 2 * padding:
        return pool
    # The last window needs one more cell. Replicating the edge does not change the maximum.
    return nn.Sequential(nn.ReplicationPad2d((0, 1, 0, 1)), pool)


def _apply_route(layer: Route, inputs: list[Tensor]) -> Tensor:
    def select_group(x: Tensor) -> Tensor:
        channels = x.shape[1] // layer.groups
        return x.narrow(1, layer.group_id * channels, channels)

    if layer.groups > 1:
        inputs = [select_group(x) for x in inputs]
    return inputs[0] if len(inputs) == 1 else torch.cat(inputs, dim=1)


def _add_shortcut(x: Tensor, source: Tensor) -> Tensor:
    """As in Darknet, add the channels that both have, and keep the shape of `x`."""
    channels = min(x.shape[1], source.shape[1])
    if channels < x.shape[1]:
        return torch.cat([x[:, :channels] + source, x[:, channels:]], dim=1)
    return x + (source[:, :channels] if channels < source.shape[1] else source)

"""Static int8 quantization: convolutions read 8-bit tensors and accumulate in 32 bits."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

from yolomodel.arrays import Floats
from yolomodel.graph.editing import find_ancestor_nodes, replace_nodes
from yolomodel.metadata import IMAGES_TENSOR, LOGITS_TENSOR, Int8Calibration

# These operators do no arithmetic, so they can run on quantized tensors.
DATA_MOVEMENT_OPS = frozenset({"MaxPool", "Pad", "Resize", "Concat", "Slice"})

type _Ranges = dict[str, tuple[float, float]]


@dataclass(frozen=True, kw_only=True)
class QuantizationParams:
    """A quantized value q represents (q - zero_point) * scale."""

    scale: np.float32
    zero_point: np.uint8

    @classmethod
    def from_range(cls, low: float, high: float) -> Self:
        scale = max(high - low, 1e-6) / 255
        return cls(scale=np.float32(scale), zero_point=np.uint8(round(-low / scale)))


def quantize_to_int8(model: onnx.ModelProto, calibration: Int8Calibration) -> None:
    """Insert Q/DQ nodes, which runtimes fuse, into the result of `remove_decoding`."""
    graph = model.graph
    builder = _QuantizedGraphBuilder(graph)
    ranges = _propagate_ranges_to_producers(graph, calibration.ranges)
    for node in graph.node:
        output_name = node.output[0]
        if node.input[0] == IMAGES_TENSOR:
            # Quantizing 8-bit pixels is lossless. Otherwise OpenVINO runs the first layer in fp32.
            ranges[output_name] = (0, 1)
        if node.op_type in DATA_MOVEMENT_OPS:
            builder.add_data_movement(node)
        elif node.op_type == "Conv":
            builder.add_convolution(node, calibration.means[node.input[0]])
        else:
            builder.nodes.append(node)
        if output_name in ranges:
            builder.quantize_output(node, QuantizationParams.from_range(*ranges[output_name]))
    replace_nodes(graph, builder.nodes)
    replace_nodes(graph, find_ancestor_nodes(graph, [LOGITS_TENSOR]))


class _QuantizedGraphBuilder:
    """Collects the new nodes. A quantized tensor exists as `x.uint8` and, dequantized, as `x`."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._graph = graph
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._params: dict[str, QuantizationParams] = {}

    def quantize_output(self, node: onnx.NodeProto, params: QuantizationParams) -> None:
        name = node.output[0]
        node.output[0] = f"{name}.float"
        constants = [params.scale, params.zero_point]
        self._add_node("QuantizeLinear", node.output[0], constants, f"{name}.uint8")
        self._add_dequantization(name, params)

    def add_data_movement(self, node: onnx.NodeProto) -> None:
        """Run `node` on the quantized tensors, if all its inputs have the same parameters."""
        input_names = _get_data_inputs(node)
        params, *other_params = {self._params.get(name) for name in input_names}
        self.nodes.append(node)
        if params and not other_params:
            node.input[: len(input_names)] = [f"{name}.uint8" for name in input_names]
            name = node.output[0]
            node.output[0] = f"{name}.uint8"
            self._add_dequantization(name, params)

    def add_convolution(self, node: onnx.NodeProto, input_means: tuple[float, ...]) -> None:
        name = node.output[0]
        weights, *biases = (numpy_helper.to_array(self._initializers[k]) for k in node.input[1:])
        quantized, scales = quantize_weights(weights)
        bias = sum(biases) + _compute_bias_correction(weights - quantized * scales, input_means)
        if (params := self._params.get(node.input[0])) and params.zero_point:
            self._remove_input_zero_point(node, params)
            filter_sums = scales.ravel() * quantized.sum(axis=(1, 2, 3))
            bias -= filter_sums * params.scale * params.zero_point
        weights_name = self._add_constant(f"{name}.int8", quantized)
        node.input[1:] = [
            self._add_node(
                "DequantizeLinear", weights_name, [scales.ravel()], f"{name}.weights", axis=0
            ),
            self._add_constant(f"{name}.bias", bias),
        ]
        self.nodes.append(node)

    def _remove_input_zero_point(self, node: onnx.NodeProto, params: QuantizationParams) -> None:
        """Make a convolution read q * scale. The caller subtracts the offset from its bias.

        A runtime would compensate for the zero point on every run, with separate kernels for each
        border. Without them it is faster, and each new input shape costs far less time and memory.
        """
        name = node.output[0]
        source = f"{node.input[0]}.uint8"
        pads: Any = next((item.ints for item in node.attribute if item.name == "pads"), [])
        if any(pads):
            pad_widths = np.array([0, 0, *pads[:2], 0, 0, *pads[2:]])
            source = self._add_node(
                "Pad", source, [pad_widths, params.zero_point], f"{name}.padded"
            )
            pads[:] = [0] * len(pads)
        node.input[0] = self._add_node("DequantizeLinear", source, [params.scale], f"{name}.input")

    def _add_dequantization(self, name: str, params: QuantizationParams) -> None:
        self._params[name] = params
        self._add_node("DequantizeLinear", f"{name}.uint8", [params.scale, params.zero_point], name)

    def _add_node(
        self, op_type: str, source: str, constants: Iterable[Any], output: str, **attributes: Any
    ) -> str:
        names = [self._add_constant(f"{output}.{i}", value) for i, value in enumerate(constants)]
        self.nodes.append(helper.make_node(op_type, [source, *names], [output], **attributes))
        return output

    def _add_constant(self, name: str, value: ArrayLike) -> str:
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def quantize_weights(weights: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Return weights (out, in, h, w) as int8, and the scale (out, 1, 1, 1) of each filter.

    A CPU without VNNI adds the products of two adjacent input channels in 16 bits, with saturation.
    No such pair of weights sums to more than 128, so every CPU computes the same result.

    Adjacent pixels are correlated, so each weight's rounding error is diffused to the next tap of
    its kernel, where it mostly cancels.
    """
    paired_count = weights.shape[1] // 2 * 2
    pair_sums = np.abs(weights[:, 0:paired_count:2] + weights[:, 1:paired_count:2])
    max_magnitudes = np.maximum(
        np.abs(weights).max(axis=(1, 2, 3), keepdims=True),
        pair_sums.max(axis=(1, 2, 3), keepdims=True, initial=1e-12),
    )
    scales = max_magnitudes / 126  # Rounding adds at most 2 to a pair.
    cumulative = np.rint((weights / scales).reshape(*weights.shape[:2], -1).cumsum(axis=2))
    quantized = np.diff(cumulative, prepend=np.float32(0)).astype(np.int8)
    return quantized.reshape(weights.shape), scales


def _compute_bias_correction(weight_errors: Floats, input_means: tuple[float, ...]) -> Floats:
    """Return the mean output (out,) that errors (out, in / groups, h, w) in the weights remove."""
    group_width = weight_errors.shape[1]
    group_means = np.array(input_means, np.float32).reshape(-1, 1, group_width)
    channel_errors = weight_errors.sum(axis=(2, 3)).reshape(len(group_means), -1, group_width)
    correction: Floats = (channel_errors * group_means).sum(axis=2).ravel()
    return correction


def _get_data_inputs(node: onnx.NodeProto) -> list[str]:
    return list(node.input if node.op_type == "Concat" else node.input[:1])


def _propagate_ranges_to_producers(graph: onnx.GraphProto, ranges: _Ranges) -> _Ranges:
    """Assign each range to the tensors that compute its values. Concatenated tensors share one."""
    producers: dict[str, set[str]] = {}
    for node in graph.node:
        name = node.output[0]
        if node.op_type in DATA_MOVEMENT_OPS:
            producers[name] = set().union(*(producers[item] for item in _get_data_inputs(node)))
        else:
            producers[name] = set() if node.input[0] == IMAGES_TENSOR else {name}

    group_ranges: dict[frozenset[str], tuple[float, float]] = {}
    for name, (low, high) in ranges.items():
        members = frozenset(producers[name])
        for group in [group for group in group_ranges if group & members]:
            group_low, group_high = group_ranges.pop(group)
            members |= group
            low = min(low, group_low)
            high = max(high, group_high)
        group_ranges[members] = low, high
    return {name: value_range for group, value_range in group_ranges.items() for name in group}

"""Pruning ONNX graphs, and replacing their inputs and outputs."""

from collections.abc import Iterable

import onnx
from onnx import TensorProto, helper

from yolomodel.arrays import Size
from yolomodel.metadata import ANCHOR_INDICES_TENSOR, IMAGES_TENSOR, LOGITS_TENSOR

TOP_LOGITS_TENSOR = "top_logits"
FIRST_LOGITS_TENSOR = "first_logits"


def find_ancestor_nodes(
    graph: onnx.GraphProto, tensor_names: Iterable[str]
) -> list[onnx.NodeProto]:
    """Return the nodes that are required to compute the tensors, in topological order."""
    required_names = set(tensor_names)
    nodes = []
    for node in reversed(graph.node):
        if required_names.intersection(node.output):
            required_names.update(node.input)
            nodes.append(node)
    return nodes[::-1]


def replace_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    """Replace all nodes, and remove unused initializers and stale shape annotations."""
    input_names = {name for node in nodes for name in node.input}
    copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    del graph.node[:], graph.value_info[:]
    graph.node.extend(copies)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in input_names:
            del graph.initializer[index]


def make_float_output(name: str) -> onnx.ValueInfoProto:
    """Declare a float32 output of any shape."""
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)


def remove_decoding(model: onnx.ModelProto) -> None:
    """Keep only the network, which maps uint8 NCHW images of any size to logits.

    `to_nchw` is faster than a runtime's Transpose.
    """
    graph = model.graph
    _cast, _divide, transpose, *network = find_ancestor_nodes(graph, [LOGITS_TENSOR])
    scale = helper.make_tensor(f"{IMAGES_TENSOR}.scale", TensorProto.FLOAT, [], [1 / 255])
    graph.initializer.append(scale)
    normalize = helper.make_node("DequantizeLinear", [IMAGES_TENSOR, scale.name], transpose.output)
    replace_nodes(graph, [normalize, *network])
    _set_input_shape(graph, ["batch", 3, "height", "width"])
    del graph.output[:]
    graph.output.append(make_float_output(LOGITS_TENSOR))


def output_top_logits(
    model: onnx.ModelProto, input_size: Size, top_count: int, first_count: int
) -> None:
    """Replace the decoded predictions with their logits, and set the input size.

    The outputs become `LOGITS_TENSOR`; `TOP_LOGITS_TENSOR` and `ANCHOR_INDICES_TENSOR`, with the
    `top_count` anchors of highest objectness; and `FIRST_LOGITS_TENSOR`, the first `first_count`.
    """
    graph = model.graph
    top_k = next(node for node in graph.node if node.op_type == "TopK")
    top_k.input[1] = _add_int64_constant(graph, "top_count", top_count)
    gather = next(node for node in graph.node if node.op_type == "GatherElements")
    gather.output[0] = TOP_LOGITS_TENSOR
    bounds = [
        _add_int64_constant(graph, f"{FIRST_LOGITS_TENSOR}.{name}", value)
        for name, value in (("start", 0), ("end", first_count), ("axis", 1))
    ]
    graph.node.append(
        helper.make_node("Slice", [TOP_LOGITS_TENSOR, *bounds], [FIRST_LOGITS_TENSOR])
    )
    replace_nodes(graph, find_ancestor_nodes(graph, [FIRST_LOGITS_TENSOR]))
    _set_input_shape(graph, ["batch", input_size[1], input_size[0], 3])
    del graph.output[:]
    graph.output.extend(
        map(make_float_output, (FIRST_LOGITS_TENSOR, TOP_LOGITS_TENSOR, LOGITS_TENSOR))
    )
    graph.output.append(
        helper.make_tensor_value_info(ANCHOR_INDICES_TENSOR, TensorProto.INT64, None)
    )


def _add_int64_constant(graph: onnx.GraphProto, name: str, value: int) -> str:
    graph.initializer.append(helper.make_tensor(name, TensorProto.INT64, [1], [value]))
    return name


def _set_input_shape(graph: onnx.GraphProto, shape: list[str | int]) -> None:
    del graph.input[:]
    graph.input.append(helper.make_tensor_value_info(IMAGES_TENSOR, TensorProto.UINT8, shape))

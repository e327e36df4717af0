"""fp16: for running the network on a GPU, and for storing weights in half the space."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from yolomodel.graph.editing import find_ancestor_nodes, replace_nodes
from yolomodel.metadata import LOGITS_TENSOR

_PACKED_SUFFIX = ".packed"


def convert_to_fp16(model: onnx.ModelProto) -> None:
    """Convert everything between the input and the logits. Box decoding remains in fp32."""
    graph = model.graph
    network_nodes = find_ancestor_nodes(graph, [LOGITS_TENSOR])
    input_names = {
        name
        for node in network_nodes
        # Resize's other inputs are its scale factors, which ONNX requires in fp32.
        for name in (node.input[:1] if node.op_type == "Resize" else node.input)
    }
    for tensor in graph.initializer:
        if tensor.name in input_names and tensor.data_type == TensorProto.FLOAT:
            _convert_tensor(tensor, np.float16, tensor.name)
    for node in network_nodes:
        if node.op_type == "Cast":
            node.attribute[0].i = TensorProto.FLOAT16
    nodes = list(graph.node)
    last_node = network_nodes[-1]
    last_node.output[0] = f"{LOGITS_TENSOR}.half"
    cast = helper.make_node("Cast", last_node.output, [LOGITS_TENSOR], to=TensorProto.FLOAT)
    nodes.insert(nodes.index(last_node) + 1, cast)
    replace_nodes(graph, nodes)


def pack_weights(model: onnx.ModelProto) -> None:
    """Store the convolutions' weights as fp16. The graph casts them back, so any runtime works."""
    graph = model.graph
    weight_names = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    casts = []
    for tensor in graph.initializer:
        if (name := tensor.name) in weight_names:
            _convert_tensor(tensor, np.float16, name + _PACKED_SUFFIX)
            casts.append(helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT))
    replace_nodes(graph, [*casts, *graph.node])


def unpack_weights(model: onnx.ModelProto) -> None:
    """Undo `pack_weights`, if it was applied."""
    graph = model.graph
    for tensor in graph.initializer:
        if tensor.name.endswith(_PACKED_SUFFIX):
            _convert_tensor(tensor, np.float32, tensor.name.removesuffix(_PACKED_SUFFIX))
    nodes = [node for node in graph.node if not node.input[0].endswith(_PACKED_SUFFIX)]
    replace_nodes(graph, nodes)


def _convert_tensor(tensor: TensorProto, dtype: type, name: str) -> None:
    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(dtype), name))

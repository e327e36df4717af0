"""Traces a network, with top-K selection and box decoding, into an ONNX graph."""

import logging
import warnings

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from yolomodel.errors import ModelError
from yolomodel.graph.editing import find_ancestor_nodes, replace_nodes
from yolomodel.metadata import (
    ANCHOR_INDICES_TENSOR,
    IMAGES_TENSOR,
    LOGITS_TENSOR,
    PREDICTION_COUNT,
    PREDICTIONS_TENSOR,
)
from yolomodel.modeling.network import Network
from yolomodel.ops.anchors import get_anchor_grid
from yolomodel.ops.box_coder import FIRST_CLASS_COLUMN, OBJECTNESS_COLUMN, decode_predictions

OPSET = 18  # Later versions of Resize and Pad have lacked CUDA kernels.


class DecodingNetwork(nn.Module):
    """Runs a network, selects the anchors with the highest objectness, and decodes them."""

    priors: Tensor

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        grid = get_anchor_grid(network.architecture.get_scales(), network.architecture.size)
        self.register_buffer("priors", torch.tensor(grid.priors))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits = self.network(images)
        # Objectness is an upper bound of every class score, so it alone can rank the anchors.
        candidate_count = min(PREDICTION_COUNT, len(self.priors))
        anchor_indices = logits[..., OBJECTNESS_COLUMN].topk(candidate_count).indices
        # Broadcast by addition: `expand` would add shape arithmetic to the graph.
        zeros = torch.zeros(logits.shape[2], dtype=torch.int64)
        top_logits = logits.gather(1, anchor_indices[..., None] + zeros)
        top_priors = nn.functional.embedding(anchor_indices, self.priors)
        return decode_predictions(top_logits, top_priors, torch), anchor_indices, logits


def trace_graph(module: DecodingNetwork) -> onnx.ModelProto:
    """Return the graph, with a dynamic batch size and batch norm folded into the convolutions."""
    width, height = module.network.architecture.size
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            module.eval(),
            (torch.zeros(2, height, width, 3, dtype=torch.uint8),),
            input_names=[IMAGES_TENSOR],
            output_names=[PREDICTIONS_TENSOR, ANCHOR_INDICES_TENSOR, LOGITS_TENSOR],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=OPSET,
            verbose=False,
        )
    if program is None:
        raise ModelError("PyTorch could not export this network")
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    del graph.output[2]  # The logits were an output only so that their tensor has a name.
    del graph.metadata_props[:]
    _make_spatial_dims_dynamic(graph, FIRST_CLASS_COLUMN + module.network.architecture.class_count)
    for item in (*graph.node, *graph.input, *graph.output, *graph.initializer):
        item.ClearField("metadata_props")  # These are stack traces with local paths.
    return model


def _make_spatial_dims_dynamic(graph: onnx.GraphProto, column_count: int) -> None:
    """Make each head's Reshape infer the anchor count, so that it accepts any input size."""
    graph.initializer.append(numpy_helper.from_array(np.array([0, -1, column_count]), "rows_shape"))
    for node in find_ancestor_nodes(graph, [LOGITS_TENSOR]):
        if node.op_type == "Reshape":
            node.input[1] = "rows_shape"
            del node.attribute[:]
    replace_nodes(graph, find_ancestor_nodes(graph, [PREDICTIONS_TENSOR, ANCHOR_INDICES_TENSOR]))

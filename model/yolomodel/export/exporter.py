"""Export: trace, verify against PyTorch, calibrate, and write."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch

from yolomodel import hardware
from yolomodel.arrays import Floats, Pixels
from yolomodel.calibration import calibrate_int8
from yolomodel.errors import ModelError
from yolomodel.export.tracing import DecodingNetwork, trace_graph
from yolomodel.graph.fp16 import pack_weights
from yolomodel.inference.engines.cpu_onnxruntime import create_cpu_session
from yolomodel.inference.self_test import make_test_pattern, sample_reference
from yolomodel.io.files import write_atomically
from yolomodel.metadata import IMAGES_TENSOR, ModelMetadata
from yolomodel.modeling.network import Model
from yolomodel.ops.box_coder import BOX_COLUMNS, OBJECTNESS_COLUMN, decode_predictions

# The largest error in a probability, or in a coordinate relative to its box's largest one.
_FP32_TOLERANCE = 0.001
_FP16_TOLERANCE = 0.02
# Logits of the same weights agree this closely on any CPU.
_LOGIT_TOLERANCE = 0.001


def export_model(
    model: Model,
    path: Path,
    calibration: Sequence[Path] | None = (),
    *,
    compact: bool = False,
    previous_export: ModelMetadata | None = None,
) -> ModelMetadata:
    """Write `model` to `path` atomically, and return the metadata stored with it.

    Args:
        model: The model to export.
        path: The ONNX file to write.
        calibration: Images for int8 calibration. If empty, built-in photos are used. None skips it.
        compact: Whether to store the weights as fp16.
        previous_export: If it was exported from the same weights, at any input size, its int8
            calibration is reused.
    """
    architecture = model.network.architecture
    module = DecodingNetwork(model.network).eval()
    pattern = make_test_pattern(architecture.size)
    images = np.stack([pattern, pattern[::-1], pattern[:, ::-1]])
    logits = _run_network(model, images)
    if not np.isfinite(logits).all():
        raise ModelError("the network outputs NaN or infinity: its weights are corrupt")
    metadata = ModelMetadata(
        **model.get_attributes(),
        size=architecture.size,
        scales=architecture.get_scales(),
        max_stride=architecture.get_max_stride(),
        diou_exponent=architecture.diou_exponent,
        reference=sample_reference(logits[0]),
    )
    graph = trace_graph(module)
    expected = decode_predictions(logits, module.priors.numpy())
    if not (error := _measure_error(graph, images, expected)) < _FP32_TOLERANCE:
        raise ModelError(f"the exported graph differs from PyTorch by {error:.2g}")
    if (
        calibration is not None
        and previous_export
        and _is_calibration_reusable(previous_export, model, graph)
    ):
        # The stored int8 deviation was measured on the previous reference.
        reference = previous_export.with_input_size(architecture.size).reference
        metadata = metadata.model_copy(
            update={"int8": previous_export.int8, "reference": reference}
        )
    elif calibration is not None:
        metadata = metadata.model_copy(
            update={"int8": calibrate_int8(graph, metadata, calibration)}
        )
    if compact:
        pack_weights(graph)
        if not (error := _measure_error(graph, images, expected)) < _FP16_TOLERANCE:
            raise ModelError(f"fp16 weights change the output by {error:.2g}: omit --compact")
    metadata.write_to_graph(graph)
    with write_atomically(path) as temporary_path:
        onnx.save(graph, temporary_path, format="protobuf")
    return metadata


@torch.inference_mode()
def _run_network(model: Model, images: Pixels) -> Floats:
    logits: Floats = model.network(torch.from_numpy(images)).numpy()
    return logits


def _is_calibration_reusable(previous: ModelMetadata, model: Model, graph: onnx.ModelProto) -> bool:
    """Return whether `previous` has ranges for the tensors of `graph`, and for these weights."""
    conv_inputs = {node.input[0] for node in graph.graph.node if node.op_type == "Conv"}
    if previous.int8 is None or not conv_inputs <= previous.int8.ranges.keys():
        return False
    pattern = make_test_pattern(previous.reference.input_size or previous.size)
    actual = sample_reference(_run_network(model, pattern[None])[0])
    return np.allclose(actual.logits, previous.reference.logits, atol=_LOGIT_TOLERANCE)


def _measure_error(graph: onnx.ModelProto, images: Pixels, expected: Floats) -> float:
    """Return ONNX Runtime's largest error in selecting the top anchors or in decoding them."""
    session = create_cpu_session(graph, hardware.get_cpu_count())
    predictions, anchor_indices = session.run(None, {IMAGES_TENSOR: images})
    expected_predictions = np.take_along_axis(expected, anchor_indices[..., None], axis=1)
    expected_objectness = -np.sort(-expected[..., OBJECTNESS_COLUMN])[:, : anchor_indices.shape[1]]
    errors = np.abs(predictions - expected_predictions)
    magnitudes = np.abs(expected_predictions[..., BOX_COLUMNS]).max(axis=-1, keepdims=True)
    errors[..., BOX_COLUMNS] /= magnitudes.clip(min=1)
    ranking_errors = np.abs(predictions[..., OBJECTNESS_COLUMN] - expected_objectness)
    return float(max(errors.max(), ranking_errors.max()))

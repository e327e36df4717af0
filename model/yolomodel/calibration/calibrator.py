"""Selects int8 ranges on some images, and validates them against fp32 on the others."""

import copy
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
from tqdm import tqdm

from yolomodel.arrays import Floats, Pixels
from yolomodel.calibration.inputs import generate_inputs, load_inputs
from yolomodel.calibration.ranges import measure_ranges
from yolomodel.graph.fp16 import unpack_weights
from yolomodel.inference.engines import create_engine
from yolomodel.inference.engines.base import Executor, Precision
from yolomodel.inference.self_test import compute_logits, measure_deviation
from yolomodel.metadata import Int8Calibration, ModelMetadata
from yolomodel.ops.box_coder import apply_sigmoid, compute_class_scores

MIN_AGREEMENT = 0.9
"""From this agreement up, precision `auto` selects int8."""

# Lower scores belong to the many background anchors, which would dominate the agreement.
_MIN_COMPARED_SCORE = 0.1
# The built-in photos may show none of a model's classes. A few weak false positives prove nothing.
_MIN_BUILT_IN_SCORE_SUM = 10.0
# Clipping harms rare images, which a small sample does not reveal. It must gain this much.
_MIN_CLIPPING_GAIN = 0.005


def calibrate_int8(
    graph: onnx.ModelProto, metadata: ModelMetadata, image_paths: Sequence[Path] = ()
) -> Int8Calibration:
    """Calibrate on two of every three images, and validate on the third.

    Without `image_paths`, use the built-in photos. `graph` is not modified.
    """
    inputs = load_inputs(image_paths, metadata) if image_paths else generate_inputs(metadata)
    held_out_inputs = inputs[::3]
    del inputs[::3]
    expected_scores = list(
        _compute_scores(_create_executor(graph, metadata, "fp32"), held_out_inputs)
    )
    min_score_sum = 0 if image_paths else _MIN_BUILT_IN_SCORE_SUM

    def validate_calibration(calibration: Int8Calibration) -> Int8Calibration:
        calibrated_metadata = metadata.model_copy(update={"int8": calibration})
        executor = _create_executor(graph, calibrated_metadata, "int8")
        actual_scores = _compute_scores(executor, held_out_inputs)
        agreement = compute_agreement(expected_scores, actual_scores, min_score_sum)
        return calibration.model_copy(
            update={
                "deviation": measure_deviation(executor, metadata),
                "agreement": agreement,
                "approved": agreement >= MIN_AGREEMENT,
            }
        )

    unpacked_graph = copy.deepcopy(graph)
    unpack_weights(unpacked_graph)
    return select_calibration(*map(validate_calibration, measure_ranges(unpacked_graph, inputs)))


def compute_agreement(
    expected_scores: Iterable[Floats], actual_scores: Iterable[Floats], min_score_sum: float = 0
) -> float:
    """Return the fraction of the score mass that two engines have in common, from 0 to 1.

    It is 0 unless the compared scores sum to more than `min_score_sum`.
    """
    common_sum = 0.0
    mean_sum = 0.0
    for pair in zip(expected_scores, actual_scores, strict=True):
        scores = np.stack(pair)
        scores = scores[:, scores.max(axis=0) >= _MIN_COMPARED_SCORE]
        common_sum += float(scores.min(axis=0).sum())
        mean_sum += float(scores.mean(axis=0).sum())
    return common_sum / mean_sum if mean_sum > min_score_sum else 0.0


def select_calibration(unclipped: Int8Calibration, clipped: Int8Calibration) -> Int8Calibration:
    """Return `clipped` only if it alone is approved, or its agreement is clearly higher."""
    baseline = (unclipped.approved, unclipped.agreement + _MIN_CLIPPING_GAIN)
    return clipped if (clipped.approved, clipped.agreement) > baseline else unclipped


def _create_executor(
    graph: onnx.ModelProto, metadata: ModelMetadata, precision: Precision
) -> Executor:
    """Use the engine that will serve the model, so that its defects affect the agreement too."""
    return create_engine(copy.deepcopy(graph), metadata, "cpu", precision).create_executor(0)


def _compute_scores(executor: Executor, inputs: Sequence[Pixels]) -> Iterable[Floats]:
    for image in tqdm(inputs, "validating int8", disable=None, leave=False):
        logits = compute_logits(executor, image, is_exclusive=True)
        yield compute_class_scores(apply_sigmoid(logits))

"""The diagnosis of detections that match no ground-truth box."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from pydantic import BaseModel, Field

from yolomodel.diagnostics.fields import Box
from yolomodel.diagnostics.matching import MATCH_IOU, GroundTruth
from yolomodel.diagnostics.parameters import (
    Parameters,
    format_parameters,
    get_changed_parameters,
    with_confidence,
)
from yolomodel.diagnostics.predictions import DecodedPredictions
from yolomodel.diagnostics.tide import FalsePositiveKind, classify_false_positives
from yolomodel.inference.detections import Detections
from yolomodel.inference.request import Options
from yolomodel.ops.boxes import compute_iou

MAX_FALSE_POSITIVES = 100
"""Only this many are diagnosed: the highest-scored."""

# Stricter NMS would suppress adjacent objects in other images.
_MIN_NMS_IOU = 0.3
_DESCRIPTIONS: dict[FalsePositiveKind, str] = {
    "localization": "It overlaps a box of its class by an IoU of only {iou:.2f}.",
    "classification": "It matches a box of another class, with IoU {iou:.2f}.",
    "duplicate": "A higher-scored detection already matches the same box.",
    "background": "It overlaps no box: check whether a label is missing.",
    "both": "It overlaps a box of another class, by an IoU of only {iou:.2f}.",
}


class FalsePositive(BaseModel):
    """A detection that matches none of the boxes, or one that a better detection matches."""

    box: Box
    label: str
    score: float
    verdict: FalsePositiveKind = Field(description="The error type, as TIDE defines it.")
    box_index: int | None = Field(description="The box that it overlaps, unless it is background.")
    reason: str
    remedy: Parameters | None = Field(
        description="Query parameters of /detect that remove it, and lose no detected box."
    )


def find_false_positives(ground_truth: GroundTruth, detections: Detections) -> list[int]:
    """Return the detections that remain after greedy one-to-one matching by descending score."""
    is_available = np.ones(len(ground_truth), bool)
    indices = []
    for index in range(len(detections)):
        ious = ground_truth.compute_class_ious(detections[index])[:, 0] * is_available
        if ious.max(initial=0) >= MATCH_IOU:
            is_available[ious.argmax()] = False
        else:
            indices.append(index)
    return indices


def diagnose_false_positive(
    index: int, ground_truth: GroundTruth, predictions: DecodedPredictions
) -> FalsePositive:
    """Diagnose a detection from `find_false_positives`, and try to remove it."""
    detection = predictions.detections[index]
    kind, box_index, iou = _classify_detection(detection, ground_truth)
    remedy = _find_remedy(index, kind, ground_truth, predictions)
    advice = (
        f"Setting {format_parameters(remedy)} removes it, and loses no detected box."
        if remedy
        else "No threshold removes it without a loss: check the labels, or train on such images."
    )
    return FalsePositive(
        box=detection.rounded_boxes[0].tolist(),
        label=detection.labels[0],
        score=round(detection.scores.item(), 4),
        verdict=kind,
        box_index=box_index,
        reason=f"{_DESCRIPTIONS[kind].format(iou=iou)} {advice}",
        remedy=remedy,
    )


def _classify_detection(
    detection: Detections, ground_truth: GroundTruth
) -> tuple[FalsePositiveKind, int | None, float]:
    """Return the error type, with the index and the IoU of the box that it refers to."""
    if not len(ground_truth):
        return "background", None, 0
    ious = compute_iou(detection.rounded_boxes, ground_truth.boxes)
    is_same_class = ground_truth.compare_classes(detection.class_ids).T
    [kind], [box_index] = classify_false_positives(ious, is_same_class)
    return kind, None if kind == "background" else int(box_index), float(ious[0, box_index])


def _find_remedy(
    index: int, kind: FalsePositiveKind, ground_truth: GroundTruth, predictions: DecodedPredictions
) -> Parameters | None:
    original = predictions.detections
    false_positive = GroundTruth(original.rounded_boxes[[index]], [int(original.class_ids[index])])

    def count_overlapping(detections: Detections) -> int:
        return int((false_positive.compute_class_ious(detections) >= MATCH_IOU).sum())

    for options in _propose_options(index, kind, predictions):
        detections = predictions.replay.detect(options)
        is_removed = (
            original.scores[index] not in detections.scores
            and count_overlapping(detections) < count_overlapping(original)  # Nothing replaced it.
        )
        if is_removed and np.all(
            ground_truth.find_detected(detections) >= ground_truth.find_detected(original)
        ):
            return get_changed_parameters(predictions.options, options, predictions.metadata)
    return None


def _propose_options(
    index: int, kind: FalsePositiveKind, predictions: DecodedPredictions
) -> Iterator[Options]:
    """Yield changes that may remove a detection: stricter NMS first, then a higher confidence."""
    options = predictions.options
    detections = predictions.detections
    class_id = int(detections.class_ids[index])
    [ious] = predictions.nms_overlap.compute_pairwise(
        detections.boxes[[index]], detections.boxes[:index]
    )
    is_same_group = options.agnostic | (detections.class_ids[:index] == class_id)
    if kind == "classification" and (ious[~is_same_group] > options.iou).any():
        yield replace(options, agnostic=True)
    if (max_iou := float(ious[is_same_group].max(initial=0))) > _MIN_NMS_IOU:
        yield replace(options, iou=(math.ceil(max_iou * 100) - 1) / 100)
    confidence = (math.floor(float(detections.scores[index]) * 100) + 1) / 100
    if confidence < 1:
        yield with_confidence(options, predictions.metadata, class_id, confidence)

"""Likely label errors: confident detections that have no label, or a label of another class."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from yolomodel.arrays import Bools, Floats
from yolomodel.diagnostics.matching import MATCH_IOU
from yolomodel.evaluation.matching import Matches
from yolomodel.evaluation.omissions import estimate_omission_scores
from yolomodel.evaluation.tables import group_by_class
from yolomodel.evaluation.thresholds import PRIOR_BOX_COUNT
from yolomodel.ops.boxes import compute_iou

MAX_SUSPECTS = 1000

_MIN_SUSPICION = 0.1
_MIN_QUANTILE = 0.002
# A label proves that an object is there, so a low score weakens the evidence against it far less.
_LABELED_QUANTILE_EXPONENT = 0.25


@dataclass(frozen=True, slots=True, kw_only=True)
class Suspect:
    image_index: int
    box: Floats
    """(4,) the label's box or, if there is no label, the detection's."""
    labeled_class_id: int | None
    detected_class_id: int
    score: float
    suspicion: float
    """From 0 to 1. It orders the suspects, and is not a probability."""


def find_label_errors(matches: Matches) -> list[Suspect]:
    """Return at most `MAX_SUSPECTS`, one per object, by descending suspicion."""
    quantiles = _compute_score_quantiles(matches)
    is_considered = quantiles >= _MIN_QUANTILE
    is_candidate = matches.is_false_positive & is_considered
    omission_scores = estimate_omission_scores(matches, quantiles, is_considered)
    suspects = (
        suspect
        for image_index in range(matches.detections.image_count)
        for suspect in _find_in_image(
            matches, image_index, is_candidate, quantiles, omission_scores
        )
    )
    return heapq.nlargest(MAX_SUSPECTS, suspects, key=lambda suspect: suspect.suspicion)


def _compute_score_quantiles(matches: Matches) -> Floats:
    """Return, for each detection, the fraction of its class's true positives with a lower score.

    Unlike scores, these are comparable between classes. A rare class borrows from all classes.
    """
    detections = matches.detections
    is_true_positive = matches.is_true_positive
    all_hit_scores = np.sort(detections.scores[is_true_positive])
    common = all_hit_scores.searchsorted(detections.scores) / max(len(all_hit_scores), 1)
    quantiles = np.empty(len(detections), np.float32)
    class_count = len(matches.ground_truth.classes)
    for rows in group_by_class(detections.ranking, detections.class_ids, class_count):
        hit_scores = detections.scores[rows[is_true_positive[rows]]][::-1]
        lower_counts = hit_scores.searchsorted(detections.scores[rows])
        total_count = len(hit_scores) + PRIOR_BOX_COUNT
        quantiles[rows] = (lower_counts + PRIOR_BOX_COUNT * common[rows]) / total_count
    return quantiles


def _find_in_image(
    matches: Matches,
    image_index: int,
    is_candidate: Bools,
    quantiles: Floats,
    omission_scores: Floats,
) -> Iterator[Suspect]:
    ground_truth = matches.ground_truth
    detections = matches.detections
    rows = detections.get_rows(image_index)
    gt_rows = ground_truth.get_rows(image_index)
    scores = detections.scores[rows]
    class_ids = detections.class_ids[rows]
    iou = compute_iou(detections.boxes[rows], ground_truth.boxes[gt_rows])
    is_labeled = iou.max(axis=1, initial=0) >= MATCH_IOU
    is_same_class = class_ids[:, None] == ground_truth.class_ids[gt_rows]
    # The best score that the model gives each label's own class at that label's box.
    label_scores = (scores[:, None] * (is_same_class & (iou >= MATCH_IOU))).max(axis=0, initial=0)

    reported_boxes = np.empty((0, 4), np.float32)
    for index in np.flatnonzero(is_candidate[rows]).tolist():
        if is_labeled[index]:
            column = iou[index].argmax()
            if is_same_class[index, column] or ground_truth.is_ignored[gt_rows[column]]:
                continue
            box = ground_truth.boxes[gt_rows[column]]
            labeled_class_id = int(ground_truth.class_ids[gt_rows[column]])
            margin = 1 - label_scores[column] / scores[index]
            suspicion = margin * quantiles[rows[index]] ** _LABELED_QUANTILE_EXPONENT
        else:
            box = detections.boxes[rows[index]]
            labeled_class_id = None
            suspicion = omission_scores[rows[index]]
        if suspicion < _MIN_SUSPICION:
            continue
        if compute_iou(box[None], reported_boxes).max(initial=0) < MATCH_IOU:
            reported_boxes = np.vstack([reported_boxes, box])
            yield Suspect(
                image_index=image_index,
                box=box,
                labeled_class_id=labeled_class_id,
                detected_class_id=int(class_ids[index]),
                score=float(scores[index]),
                suspicion=float(suspicion),
            )

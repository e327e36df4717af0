"""The verdict on each ground-truth box: whether it was detected and, if not, at which stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from yolomodel.arrays import Floats
from yolomodel.diagnostics.assignment import assign_inputs, compute_margins
from yolomodel.diagnostics.fit import MAX_SIDE_RATIO, compute_side_ratios
from yolomodel.diagnostics.matching import MATCH_IOU, NEAR_IOU, GroundTruth
from yolomodel.diagnostics.predictions import Candidate, DecodedPredictions
from yolomodel.ops.anchors import get_anchor_grid, get_anchor_sizes
from yolomodel.ops.assignment import assign_anchors
from yolomodel.ops.boxes import compute_iou, get_box_sizes

Verdict = Literal[
    "detected",
    "excluded",
    "suppressed",
    "wrong_class",
    "low_confidence",
    "badly_placed",
    "too_small",
    "no_anchor",
]

# Lower scores are background noise, and no evidence that the network responds to an object.
_MIN_EVIDENCE_SCORE = 0.02
# The same for approximate matches, of which there are many more.
_MIN_NEAR_SCORE = 0.05
# At the default overlap, at most this many tiles contain one box.
_MAX_SEARCHED_TILES = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class Diagnosis:
    """The verdict on one box, and its responsible anchor."""

    verdict: Verdict
    description: str
    """One sentence on what happened, without advice."""
    evidence: Candidate | None
    transform_index: int
    anchor_index: int
    scale_index: int
    size_index: int
    """An index into `get_anchor_sizes`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Cause:
    verdict: Verdict
    description: str
    evidence: Candidate | None = None


def diagnose_boxes(
    gt_boxes: Floats, class_ids: Sequence[int | None], predictions: DecodedPredictions
) -> list[Diagnosis]:
    """Diagnose all boxes (N, 4) of an image. A box whose class id is None matches any class."""
    ground_truth = GroundTruth(gt_boxes, class_ids)
    scales = predictions.metadata.scales
    diagnoses = []
    for index, transform_index in enumerate(assign_inputs(gt_boxes, predictions.transforms)):
        transform = predictions.transforms[transform_index]
        input_box = transform.to_input(gt_boxes[index])
        [anchor_index] = assign_anchors(input_box[None], scales, transform.input_size)
        grid = get_anchor_grid(scales, transform.input_size)
        cause = _BoxAnalysis(predictions, ground_truth, index, input_box).find_cause()
        diagnoses.append(
            Diagnosis(
                verdict=cause.verdict,
                description=cause.description,
                evidence=cause.evidence,
                transform_index=int(transform_index),
                anchor_index=int(anchor_index),
                scale_index=int(grid.scale_indices[anchor_index]),
                size_index=int(grid.size_indices[anchor_index]),
            )
        )
    return diagnoses


class _BoxAnalysis:
    """The predictions around one ground-truth box."""

    def __init__(
        self,
        predictions: DecodedPredictions,
        ground_truth: GroundTruth,
        index: int,
        input_box: Floats,
    ) -> None:
        self._predictions = predictions
        self._detections = predictions.detections
        self._ground_truth = ground_truth
        self._index = index
        self._box = ground_truth.boxes[index]
        self._input_box = input_box

    def find_cause(self) -> _Cause:
        """Return the first cause that applies, from the last stage of detection to the first."""
        if detection := self._find_detection(MATCH_IOU):
            subject = f"Detected as {self._format_label(detection)}"
            text = f"{subject}, with IoU {self._format_iou(detection)}."
            return _Cause(verdict="detected", description=text, evidence=detection)
        if not self._is_inside_region():
            return _Cause(verdict="excluded", description="Most of it lies outside `region`.")
        candidate = self._find_candidate(MATCH_IOU)
        if candidate and self._predictions.get_margin(candidate) >= 0:
            return self._explain_removal(candidate)
        if detection := self._find_misclassified_detection():
            text = f"Detected with another class, as {self._format_label(detection)}."
            return _Cause(verdict="wrong_class", description=text, evidence=detection)
        if candidate and candidate.score >= _MIN_EVIDENCE_SCORE:
            return self._explain_low_score(candidate)
        if detection := self._find_detection(NEAR_IOU):
            return self._explain_low_iou(
                f"The detection {self._format_label(detection)}", detection
            )
        if near := self._find_near_candidate():
            return self._explain_low_score(near)
        if cause := self._check_size():
            return cause
        if candidate:
            text = f"Every prediction that matches it scores under {_MIN_EVIDENCE_SCORE}."
            return _Cause(verdict="low_confidence", description=text, evidence=candidate)
        max_iou = max(float(ious.max()) for ious in self._ious.values())
        nearest = self._find_candidate(max_iou)
        assert nearest
        return self._explain_low_iou("The nearest prediction", nearest)

    @cached_property
    def _ious(self) -> dict[int, Floats]:
        """The box's IoU (A,) with every prediction of the whole image and of its nearest tiles."""
        transforms = self._predictions.transforms
        tile_order = (-compute_margins(self._box[None], transforms)[0, 1:]).argsort(kind="stable")
        return {
            index: compute_iou(self._box[None], self._predictions.get_boxes(index))[0]
            for index in [0, *(tile_order[:_MAX_SEARCHED_TILES] + 1).tolist()]
        }

    def _find_candidate(self, min_iou: float) -> Candidate | None:
        class_id = self._ground_truth.class_ids[self._index]
        candidates = [
            self._predictions.find_best_candidate(transform_index, anchor_indices, class_id)
            for transform_index, ious in self._ious.items()
            if len(anchor_indices := np.flatnonzero(ious >= min_iou))
        ]
        return max(candidates, key=self._predictions.get_margin, default=None)

    def _find_near_candidate(self) -> Candidate | None:
        """Return an approximate match under its threshold, unless it matches another box."""
        near = self._find_candidate(NEAR_IOU)
        if not near or near.score < _MIN_NEAR_SCORE or self._predictions.get_margin(near) >= 0:
            return None
        is_claimed = (compute_iou(self._ground_truth.boxes, near.box[None]) >= MATCH_IOU).any()
        return None if is_claimed else near

    def _find_detection(self, min_iou: float) -> Candidate | None:
        index = self._ground_truth.find_match(self._index, self._detections, min_iou)
        return None if index is None else self._predictions.get_detection(index)

    def _find_misclassified_detection(self) -> Candidate | None:
        [ious] = compute_iou(self._box[None], self._detections.rounded_boxes)
        for index in np.flatnonzero(ious >= MATCH_IOU).tolist():
            if not self._ground_truth.is_claimed(self._detections, index):
                return self._predictions.get_detection(index)
        return None

    def _is_inside_region(self) -> bool:
        """Return whether a detection, which is clipped to the region, can match the box."""
        clipped_box = self._predictions.transforms[0].clip_boxes(self._box)
        return bool(compute_iou(self._box[None], clipped_box[None]).item() >= MATCH_IOU)

    def _explain_removal(self, candidate: Candidate) -> _Cause:
        """Explain why a candidate that matches the box and passes its threshold is not reported."""
        options = self._predictions.options
        subject = f"Predicted as {self._format_label(candidate)}"
        if np.isinf(options.resolve_thresholds(self._predictions.metadata)[candidate.class_id]):
            text = f"{subject}, which `classes` excludes."
            return _Cause(verdict="excluded", description=text, evidence=candidate)
        [ious] = self._predictions.nms_overlap.compute_pairwise(
            candidate.box[None], self._detections.boxes
        )
        ious *= options.agnostic | (self._detections.class_ids == candidate.class_id)
        if self._detections.truncated and not (ious > options.iou).any():
            text = f"{subject}, but removed by a limit on the number of results."
            return _Cause(verdict="excluded", description=text, evidence=candidate)
        if not (ious > 0).any():
            text = f"{subject}, but removed when the tiles were merged."
            return _Cause(verdict="suppressed", description=text, evidence=candidate)
        suppressor = self._predictions.get_detection(int(ious.argmax()))
        text = (
            f"{subject}, but NMS kept {self._format_label(suppressor)} at "
            f"{suppressor.box.round().astype(int).tolist()}, which overlaps it by {ious.max():.2f}."
        )
        return _Cause(verdict="suppressed", description=text, evidence=suppressor)

    def _explain_low_score(self, candidate: Candidate) -> _Cause:
        text = (
            f"Predicted as {self._format_label(candidate)} with IoU {self._format_iou(candidate)}, "
            f"under the threshold of {self._predictions.thresholds[candidate.class_id]:.3g}."
        )
        return _Cause(verdict="low_confidence", description=text, evidence=candidate)

    def _explain_low_iou(self, subject: str, candidate: Candidate) -> _Cause:
        text = f"{subject} overlaps it by an IoU of only {self._format_iou(candidate)}."
        return _Cause(verdict="badly_placed", description=text, evidence=candidate)

    def _check_size(self) -> _Cause | None:
        scales = self._predictions.metadata.scales
        size = get_box_sizes(self._input_box)
        subject = f"It measures {size[0]:.1f}x{size[1]:.1f} input pixels"
        if size.prod() < (stride := scales[-1].stride) ** 2:
            text = f"{subject}, less than one cell of {stride}x{stride}."
            return _Cause(verdict="too_small", description=text)
        [ratio] = compute_side_ratios(size[None], get_anchor_sizes(scales))
        if ratio >= MAX_SIDE_RATIO:
            text = f"{subject}, a factor of {ratio:.1f} from the nearest anchor."
            return _Cause(verdict="no_anchor", description=text)
        return None

    def _format_label(self, candidate: Candidate) -> str:
        return f"{self._predictions.metadata.classes[candidate.class_id]} {candidate.score:.2f}"

    def _format_iou(self, candidate: Candidate) -> str:
        return f"{compute_iou(self._box[None], candidate.box[None]).item():.2f}"

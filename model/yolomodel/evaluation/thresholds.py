"""Precision, recall and F1 as functions of the confidence threshold, and the choice of one."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from yolomodel.arrays import Bools, Floats, Ints
from yolomodel.errors import OptionError
from yolomodel.evaluation.matching import Matches

CANDIDATE_THRESHOLDS = np.concatenate([np.arange(1, 20) / 200, np.arange(10, 100) / 100])
"""(T,) from 0.005 to 0.99."""
PRIOR_BOX_COUNT = 10
"""A class with this many boxes weighs its own curve and the common curve equally."""

# The standard deviation, in log-odds of the threshold, of the kernel that smooths F1 curves.
_SMOOTHING_WIDTH = 0.2
_FOLD_COUNT = 5


@dataclass(frozen=True, kw_only=True)
class Requirement:
    """A minimum of precision or recall, under which the other is maximized."""

    metric: Literal["precision", "recall"]
    min_value: float

    def __post_init__(self) -> None:
        if not 0 < self.min_value <= 1:
            raise OptionError(
                f"invalid minimum {self.metric} {self.min_value}: expected above 0 and at most 1"
            )


@dataclass(frozen=True, kw_only=True)
class Counts:
    """Detection counts at IoU 0.5, of shape (C,), or (C, T) for `CANDIDATE_THRESHOLDS`."""

    true_positives: Ints
    false_positives: Ints
    box_counts: Ints
    """(C,) or (C, 1)"""

    @classmethod
    def from_thresholds(cls, matches: Matches, thresholds: Floats) -> Self:
        """Count at one threshold (C,) per class."""
        return cls.from_mask(matches, select_detections(matches, thresholds))

    @classmethod
    def from_mask(cls, matches: Matches, is_reported: Bools | bool = True) -> Self:
        """Count the detections in `is_reported`."""
        box_counts = matches.ground_truth.count_boxes()
        true_positives, false_positives = (
            np.bincount(matches.detections.class_ids[is_reported & mask], minlength=len(box_counts))
            for mask in (matches.is_true_positive, matches.is_false_positive)
        )
        return cls(
            true_positives=true_positives, false_positives=false_positives, box_counts=box_counts
        )

    @classmethod
    def from_candidate_thresholds(cls, matches: Matches, image_mask: Bools | None = None) -> Self:
        """Count at each of `CANDIDATE_THRESHOLDS`, in all images or those in `image_mask`."""
        ground_truth = matches.ground_truth
        detections = matches.detections
        if image_mask is None:
            image_mask = np.ones(ground_truth.image_count, bool)
        # The pipeline compares scores with thresholds in float32.
        bins = CANDIDATE_THRESHOLDS.astype(np.float32).searchsorted(detections.scores, "right")

        def count_detections(mask: Bools) -> Ints:
            mask = mask & image_mask[detections.image_indices]
            histogram = np.zeros((len(ground_truth.classes), len(CANDIDATE_THRESHOLDS) + 1), int)
            np.add.at(histogram, (detections.class_ids[mask], bins[mask]), 1)
            return histogram[:, :0:-1].cumsum(axis=1)[:, ::-1]

        return cls(
            true_positives=count_detections(matches.is_true_positive),
            false_positives=count_detections(matches.is_false_positive),
            box_counts=ground_truth.count_boxes(image_mask[ground_truth.image_indices])[:, None],
        )

    @property
    def precision(self) -> Floats:
        """It is 0 where there are no detections."""
        detection_counts = self.true_positives + self.false_positives
        precision: Floats = self.true_positives / np.maximum(detection_counts, 1)
        return precision

    @property
    def recall(self) -> Floats:
        return self.true_positives / np.maximum(self.box_counts, 1)

    @property
    def f1(self) -> Floats:
        total = self.true_positives + self.false_positives + self.box_counts
        f1: Floats = 2 * self.true_positives / np.maximum(total, 1)
        return f1

    def average_classes(self, values: Floats) -> Floats:
        """Return the mean of `values` (C, ...) over the classes that have boxes."""
        mean: Floats = values[self.box_counts.ravel() > 0].mean(axis=0)
        return mean

    @property
    def mean_f1(self) -> float:
        """For counts of shape (C,)."""
        return float(self.average_classes(self.f1))


def select_detections(matches: Matches, thresholds: Floats) -> Bools:
    """Return a mask of the detections that reach their class's threshold (C,)."""
    detections = matches.detections
    return detections.scores >= thresholds.astype(np.float32)[detections.class_ids]


def choose_thresholds(curves: Counts, requirement: Requirement | None = None) -> Floats:
    """Return the threshold (C,) of each class that maximizes F1, or that meets `requirement`.

    Each class's curve is shrunk toward the mean curve of all classes: the fewer boxes the class
    has, the more. Where no threshold meets the requirement, the closest is returned.
    """
    weights = curves.box_counts / (curves.box_counts + PRIOR_BOX_COUNT)
    weights *= curves.true_positives[:, :1] > 0  # A curve of zeros favors no threshold.

    def shrink_curves(values: Floats) -> Floats:
        common_curve = (weights * values).sum(axis=0) / (weights.sum() or 1)
        shrunk: Floats = weights * values + (1 - weights) * common_curve
        return shrunk

    if requirement is None:
        return CANDIDATE_THRESHOLDS[_find_plateau_center(_smooth_curves(shrink_curves(curves.f1)))]
    own_values = getattr(curves, requirement.metric)
    # A class with enough boxes must meet the requirement by itself.
    has_enough_boxes = weights >= 0.5
    values = np.where(has_enough_boxes, own_values, shrink_curves(own_values))
    values = values.clip(max=requirement.min_value)
    if requirement.metric == "precision":
        # The lowest threshold that meets it may add only false positives to a higher one.
        lowest_hits = np.take_along_axis(curves.true_positives, values.argmax(1)[:, None], axis=1)
        has_best_recall = has_enough_boxes & (curves.true_positives == lowest_hits)
        return CANDIDATE_THRESHOLDS[np.where(has_best_recall, own_values, values).argmax(axis=1)]
    return CANDIDATE_THRESHOLDS[::-1][values[:, ::-1].argmax(axis=1)]


def cross_validate_f1(matches: Matches) -> float:
    """Return the mean F1 when each image is thresholded as `choose_thresholds` on others says."""
    folds = np.arange(matches.ground_truth.image_count) % _FOLD_COUNT
    is_reported = np.zeros(len(matches.detections), bool)
    for fold in range(_FOLD_COUNT):
        thresholds = choose_thresholds(Counts.from_candidate_thresholds(matches, folds != fold))
        is_in_fold = folds[matches.detections.image_indices] == fold
        is_reported |= is_in_fold & select_detections(matches, thresholds)
    return Counts.from_mask(matches, is_reported).mean_f1


def _smooth_curves(curves: Floats) -> Floats:
    """The maximum of a raw F1 curve lies right at one detection's score, which is noise."""
    log_odds = np.log(CANDIDATE_THRESHOLDS / (1 - CANDIDATE_THRESHOLDS))
    kernel = np.exp(-0.5 * ((log_odds[:, None] - log_odds) / _SMOOTHING_WIDTH) ** 2)
    kernel *= np.gradient(log_odds)[:, None]
    smoothed: Floats = curves @ (kernel / kernel.sum(axis=0))
    return smoothed


def _find_plateau_center(curves: Floats) -> Ints:
    """Return the index of each curve's maximum; of equal maxima, the middle one."""
    counts = np.isclose(curves, curves.max(axis=1, keepdims=True), rtol=1e-4).cumsum(axis=1)
    indices: Ints = (2 * counts >= counts[:, -1:]).argmax(axis=1)
    return indices

"""The six kinds of error of TIDE (Bolya et al., 2020), and the AP50 that each of them costs."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from yolomodel.arrays import Ints
from yolomodel.diagnostics.tide import classify_false_positives
from yolomodel.evaluation.matching import Matches
from yolomodel.evaluation.metrics import interpolate_precision
from yolomodel.evaluation.tables import NO_INDEX, group_by_class
from yolomodel.ops.boxes import compute_iou


class ErrorKind(IntEnum):
    LOCALIZATION = 0
    CLASSIFICATION = 1
    BOTH = 2
    DUPLICATE = 3
    BACKGROUND = 4
    MISSED = 5

    @property
    def key(self) -> str:
        return self.name.lower()

    @property
    def description(self) -> str:
        return _DESCRIPTIONS[self]


_DESCRIPTIONS = {
    ErrorKind.LOCALIZATION: "right class, poor box",
    ErrorKind.CLASSIFICATION: "right box, wrong class",
    ErrorKind.BOTH: "wrong class, poor box",
    ErrorKind.DUPLICATE: "object already detected",
    ErrorKind.BACKGROUND: "no labeled object",
    ErrorKind.MISSED: "no detection nearby",
}


@dataclass(frozen=True, kw_only=True)
class ErrorTotal:
    count: int
    ap50_gain: float
    """The increase in mean AP50, from 0 to 1, if this kind of error alone were corrected."""


@dataclass(frozen=True, kw_only=True)
class DetectionErrors:
    """The error of each of D detections."""

    kinds: Ints
    """(D,) the `ErrorKind` of each false positive, else `NO_INDEX`."""
    gt_rows: Ints
    """(D,) the box that a localization or classification error was aimed at, else `NO_INDEX`."""

    @classmethod
    def from_matches(cls, matches: Matches) -> Self:
        ground_truth = matches.ground_truth
        detections = matches.detections
        is_false_positive = matches.is_false_positive
        kinds = np.full(len(detections), NO_INDEX, np.int8)
        kinds[is_false_positive] = ErrorKind.BACKGROUND
        target_rows = np.full(len(detections), NO_INDEX, np.int32)
        for image_index in np.unique(ground_truth.image_indices[~ground_truth.is_ignored]).tolist():
            rows = detections.get_rows(image_index)
            rows = rows[is_false_positive[rows]]
            gt_rows = ground_truth.get_rows(image_index)
            gt_rows = gt_rows[~ground_truth.is_ignored[gt_rows]]
            kind_names, columns = classify_false_positives(
                compute_iou(detections.boxes[rows], ground_truth.boxes[gt_rows]),
                detections.class_ids[rows, None] == ground_truth.class_ids[gt_rows],
            )
            kinds[rows] = [ErrorKind[name.upper()] for name in kind_names]
            target_rows[rows] = gt_rows[columns]
        target_rows[~np.isin(kinds, [ErrorKind.LOCALIZATION, ErrorKind.CLASSIFICATION])] = NO_INDEX
        return cls(kinds=kinds, gt_rows=target_rows)


def summarize_errors(matches: Matches, errors: DetectionErrors) -> dict[ErrorKind, ErrorTotal]:
    """Count each kind of error, and measure the AP50 with that kind corrected.

    The highest-scored error aimed at an unmatched box becomes its true positive, and the other
    false positives of the kind are removed. `MISSED` boxes, at which no error aims, are removed.
    """
    ground_truth = matches.ground_truth
    detections = matches.detections
    is_missed = matches.find_missed_boxes()
    ranking = detections.ranking
    aimed_rows = ranking[errors.gt_rows[ranking] != NO_INDEX]
    aimed_rows = aimed_rows[is_missed[errors.gt_rows[aimed_rows]]]
    correctable_rows = aimed_rows[np.unique(errors.gt_rows[aimed_rows], return_index=True)[1]]
    is_missed[errors.gt_rows[correctable_rows]] = False

    def compute_corrected_ap50(kind: ErrorKind | None) -> float:
        rows = correctable_rows[errors.kinds[correctable_rows] == kind]
        is_true_positive = matches.is_true_positive
        is_true_positive[rows] = True
        class_ids = detections.class_ids.copy()
        class_ids[rows] = ground_truth.class_ids[errors.gt_rows[rows]]
        is_scored = is_true_positive | (matches.is_false_positive & (errors.kinds != kind))
        box_counts = ground_truth.count_boxes(~is_missed if kind is ErrorKind.MISSED else True)
        rankings = group_by_class(ranking[is_scored[ranking]], class_ids, len(box_counts))
        ap_values = [
            interpolate_precision(is_true_positive[class_rows], box_count).mean()
            for class_rows, box_count in zip(rankings, box_counts.tolist(), strict=True)
            if box_count
        ]
        return float(np.mean(ap_values)) if ap_values else 1.0

    ap50 = compute_corrected_ap50(None)
    return {
        kind: ErrorTotal(
            count=int((is_missed if kind is ErrorKind.MISSED else errors.kinds == kind).sum()),
            ap50_gain=max(compute_corrected_ap50(kind) - ap50, 0.0),
        )
        for kind in ErrorKind
    }

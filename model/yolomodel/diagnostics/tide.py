"""The rule by which TIDE (Bolya et al., 2020) assigns an error type to a false positive."""

from typing import Literal

import numpy as np

from yolomodel.arrays import Bools, Floats, Ints
from yolomodel.diagnostics.matching import MATCH_IOU

FalsePositiveKind = Literal["localization", "classification", "duplicate", "background", "both"]

_BACKGROUND_IOU = 0.1


def classify_false_positives(
    ious: Floats, is_same_class: Bools
) -> tuple[list[FalsePositiveKind], Ints]:
    """Return the first kind that applies to each false positive, and the index of its box.

    Both arguments are (D, N), for D false positives and N >= 1 ground-truth boxes.
    The index is meaningless for the kind `background`.
    """
    same_class_ious = ious * is_same_class
    other_class_ious = ious * ~is_same_class
    best_ious = same_class_ious.max(axis=1)
    conditions: dict[FalsePositiveKind, Bools] = {
        "localization": (best_ious >= _BACKGROUND_IOU) & (best_ious <= MATCH_IOU),
        "classification": other_class_ious.max(axis=1) >= MATCH_IOU,
        "duplicate": best_ious >= MATCH_IOU,
        "background": ious.max(axis=1) <= _BACKGROUND_IOU,
    }
    kinds = np.select(list(conditions.values()), list(conditions), "both")
    box_indices = np.where(
        (kinds == "localization") | (kinds == "duplicate"),
        same_class_ious.argmax(axis=1),
        other_class_ious.argmax(axis=1),
    )
    return kinds.tolist(), box_indices

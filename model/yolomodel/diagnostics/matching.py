"""Matching detections to ground-truth boxes."""

from collections.abc import Sequence

import numpy as np

from yolomodel.arrays import Bools, Floats, Ints
from yolomodel.inference.detections import Detections
from yolomodel.ops.boxes import compute_iou

MATCH_IOU = 0.5
"""The minimum IoU at which a detection matches a box, as in AP50."""
NEAR_IOU = 0.25
"""The minimum IoU of an approximate match, which tolerates a box that is a few pixels off."""

_ANY_CLASS = -1
_CHUNK_SIZE = 64


class GroundTruth:
    """The labeled objects of one image. A box whose class id is None matches any class."""

    def __init__(self, boxes: Floats, class_ids: Sequence[int | None]) -> None:
        self.boxes = boxes
        self.class_ids = class_ids
        self._class_ids = np.array([_ANY_CLASS if i is None else i for i in class_ids], np.intp)

    def __len__(self) -> int:
        return len(self.boxes)

    def compare_classes(self, class_ids: Ints, rows: slice = slice(None)) -> Bools:
        """Return whether each box in `rows` accepts each of the class ids (M,), as (N, M)."""
        gt_class_ids = self._class_ids[rows, None]
        is_accepted: Bools = (gt_class_ids == class_ids) | (gt_class_ids == _ANY_CLASS)
        return is_accepted

    def compute_class_ious(self, detections: Detections, rows: slice = slice(None)) -> Floats:
        """Return the IoU (N, M) with the boxes as reported, or 0 where the classes differ."""
        ious = compute_iou(self.boxes[rows], detections.rounded_boxes)
        return np.where(self.compare_classes(detections.class_ids, rows), ious, 0)

    def find_match(
        self, index: int, detections: Detections, min_iou: float = MATCH_IOU
    ) -> int | None:
        """Return the index of the highest-scored detection that matches box `index`.

        A detection that matches some other box is never an approximate match of this one.
        """
        [ious] = self.compute_class_ious(detections, slice(index, index + 1))
        for candidate in np.flatnonzero(ious >= min_iou).tolist():
            if ious[candidate] >= MATCH_IOU or not self.is_claimed(detections, candidate):
                return int(candidate)
        return None

    def find_detected(self, detections: Detections) -> Bools:
        """Return whether each box (N,) has a matching detection."""
        is_detected = np.zeros(len(self), bool)
        for start in range(0, len(self), _CHUNK_SIZE):
            rows = slice(start, start + _CHUNK_SIZE)
            is_detected[rows] = (self.compute_class_ious(detections, rows) >= MATCH_IOU).any(axis=1)
        return is_detected

    def is_claimed(self, detections: Detections, detection_index: int) -> bool:
        """Return whether a detection matches any box."""
        return bool((self.compute_class_ious(detections[detection_index]) >= MATCH_IOU).any())

"""Non-maximum suppression (NMS), by IoU or by Darknet's DIoU."""

from dataclasses import dataclass
from itertools import batched

import cv2
import numpy as np

from yolomodel.arrays import Floats, Ints, Size
from yolomodel.ops.boxes import compute_diou_penalty, compute_iou, get_box_sizes

# NMS starts with this multiple of `max_count` boxes, and grows its input by the same factor.
_NMS_GROWTH_FACTOR = 4
_DIOU_BLOCK_SIZE = 64


def apply_batched_nms(boxes: Floats, class_ids: Ints, iou_threshold: float, max_count: int) -> Ints:
    """Apply greedy non-maximum suppression to each class separately.

    Args:
        boxes: (N, 4), sorted by descending score. Ties keep their order.
        class_ids: (N,). Boxes of different classes never suppress each other.
        iou_threshold: A box is suppressed if its IoU with a kept box exceeds this value.
        max_count: Maximum number of boxes to keep.

    Returns:
        Indices of the kept boxes, ascending.
    """
    if len(boxes) < 2:
        return np.arange(len(boxes))
    # Offset the classes until they cannot overlap. NMSBoxesBatched fails on negative coordinates.
    corners = boxes[:, :2] + class_ids[:, None] * (2 * float(np.abs(boxes).max()) + 1)
    xywh = np.concatenate([corners, get_box_sizes(boxes)], axis=1)
    prefix_length = _NMS_GROWTH_FACTOR * max_count
    while True:  # No box suppresses a higher-scored one, so a prefix often gives `max_count` boxes.
        prefix = xywh[:prefix_length].tolist()
        kept = cv2.dnn.NMSBoxes(prefix, [1.0] * len(prefix), 0, iou_threshold)
        if len(kept) >= max_count or prefix_length >= len(boxes):
            return np.asarray(kept[:max_count], np.intp)
        prefix_length *= _NMS_GROWTH_FACTOR


@dataclass(frozen=True, slots=True, kw_only=True)
class NmsOverlap:
    """The overlap that NMS compares to its threshold, for boxes in image pixels."""

    image_size: Size
    diou_exponent: float | None
    """None selects the IoU. Otherwise, DIoU's penalty to this power is subtracted from the IoU."""

    def compute_pairwise(self, boxes1: Floats, boxes2: Floats) -> Floats:
        """Return the overlap (N, M) of boxes (N, 4) and (M, 4)."""
        ious = compute_iou(boxes1, boxes2)
        if self.diou_exponent is None:
            return ious
        unit = self.image_size * 2  # Darknet measures distances relative to the image's size.
        penalties = compute_diou_penalty(boxes1[:, None] / unit, boxes2 / unit)
        overlaps: Floats = ious - penalties**self.diou_exponent
        return overlaps

    def apply_nms(self, boxes: Floats, class_ids: Ints, threshold: float, max_count: int) -> Ints:
        """Like `apply_batched_nms`, with this overlap."""
        if self.diou_exponent is None:
            return apply_batched_nms(boxes, class_ids, threshold, max_count)
        kept: list[int] = []
        for block in map(list, batched(range(len(boxes)), _DIOU_BLOCK_SIZE, strict=False)):
            rows = kept + block
            suppresses = self.compute_pairwise(boxes[rows], boxes[block]) > threshold
            suppresses &= class_ids[rows, None] == class_ids[block]
            is_suppressed = suppresses[: len(kept)].any(axis=0)
            for column, row in enumerate(suppresses[len(kept) :]):
                if not is_suppressed[column]:
                    kept.append(block[column])
                    is_suppressed |= row
            if len(kept) >= max_count:
                break
        return np.array(kept[:max_count], np.intp)

import math

import numpy as np
import pytest
from pycocotools import mask

from helpers.boxes import make_boxes, to_xywh
from yolomodel.ops.nms import NmsOverlap, apply_batched_nms


@pytest.mark.parametrize("max_count", [7, 1000])
@pytest.mark.parametrize("threshold", [0.1, 0.45, 0.8])
@pytest.mark.parametrize("count", [1, 2, 29, 700])
def test_nms_keeps_exactly_the_unsuppressed_boxes(count, threshold, max_count):
    boxes = make_boxes(count, count) - 150
    class_ids = np.random.default_rng(0).integers(3, size=count)
    overlaps = mask.iou(to_xywh(boxes), to_xywh(boxes), [0] * count) > threshold
    overlaps &= class_ids[:, None] == class_ids
    kept = apply_batched_nms(boxes, class_ids, threshold, count)
    assert kept.tolist() == [i for i in range(count) if not overlaps[i, kept[kept < i]].any()]
    assert (
        apply_batched_nms(boxes, class_ids, threshold, max_count).tolist()
        == kept[:max_count].tolist()
    )


@pytest.mark.parametrize("exponent", [0.6, 1])
def test_diou_nms_keeps_exactly_the_unsuppressed_boxes(exponent):
    boxes = make_boxes(300, 0)
    class_ids = np.random.default_rng(0).integers(2, size=300)
    ious = mask.iou(to_xywh(boxes), to_xywh(boxes), [0] * 300)

    def is_suppressed(index, other):
        corners = boxes[[index, other]].reshape(2, 2, 2)
        diagonal = math.dist(corners.min(axis=(0, 1)), corners.max(axis=(0, 1)))
        penalty = (math.dist(*corners.mean(axis=1)) / diagonal) ** (2 * exponent)
        return class_ids[index] == class_ids[other] and ious[index, other] - penalty > 0.3

    overlap = NmsOverlap(image_size=(280, 280), diou_exponent=exponent)
    kept = overlap.apply_nms(boxes, class_ids, 0.3, 300).tolist()
    assert kept == [i for i in range(300) if not any(is_suppressed(i, j) for j in kept if j < i)]
    assert len(kept) > len(apply_batched_nms(boxes, class_ids, 0.3, 300))
    assert overlap.apply_nms(boxes, class_ids, 0.3, 7).tolist() == kept[:7]


def test_nms_continues_past_many_duplicates():
    boxes = np.array([[0.0, 0, 1, 1]] * 100 + [[5, 5, 6, 6]])
    assert apply_batched_nms(boxes, np.zeros(101, int), 0.5, 2).tolist() == [0, 100]

import numpy as np
import pytest
import torch
from pycocotools import mask

from helpers.boxes import make_boxes, to_xywh
from yolomodel.ops.boxes import (
    compute_iou,
    compute_shape_iou,
)
from yolomodel.ops.nms import apply_batched_nms


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_iou_equals_pycocotools(array):
    a, b = make_boxes(60, 0), make_boxes(40, 1)
    expected = mask.iou(to_xywh(a), to_xywh(b), [0] * len(b))
    np.testing.assert_allclose(compute_iou(array(a), array(b)), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([0, 0, 2, 2], [0, 0, 2, 2], 1),
        ([0, 0, 2, 2], [1, 0, 3, 2], 1 / 3),
        ([0, 0, 2, 2], [2, 0, 4, 2], 0),
        ([1, 1, 1, 1], [1, 1, 1, 1], 0),
    ],
)
def test_iou_of_simple_boxes(a, b, expected):
    assert compute_iou(np.float32([a]), np.float32([b])).item() == pytest.approx(expected)


def test_iou_and_nms_accept_empty_input():
    assert compute_iou(make_boxes(0, 0), make_boxes(3, 0)).shape == (0, 3)
    assert apply_batched_nms(make_boxes(0, 0), np.zeros(0, int), 0.5, 10).tolist() == []


def test_shape_iou_ignores_position():
    assert compute_shape_iou(np.array([[2.0, 4]]), np.array([[4.0, 2], [2, 2]])).tolist() == [
        [1 / 3, 0.5]
    ]

import numpy as np
import pytest

from yolomodel.modeling.yolov3 import build_yolov3
from yolomodel.ops.anchors import get_anchor_grid
from yolomodel.ops.assignment import NEIGHBOR_SCALE_XY, assign_anchors, assign_positives
from yolomodel.ops.box_coder import encode_boxes
from yolomodel.ops.boxes import from_centers

SCALES = build_yolov3(80).get_scales()


@pytest.mark.parametrize(
    ("box", "prior"),
    [
        ([100, 20, 216, 110], [4, 2, 116, 90, 32, 1]),
        ([0, 0, 62, 45], [1, 1, 62, 45, 16, 1]),
        ([411, 250, 421, 263], [51, 31, 10, 13, 8, 1]),  # Its center is on the input's border.
    ],
)
def test_assign_anchors_selects_best_shape_in_center_cell(box, prior):
    (anchor_index,) = assign_anchors(np.array([box], float), SCALES, (416, 256))
    assert get_anchor_grid(SCALES, (416, 256)).priors[anchor_index].tolist() == prior


def list_positives(boxes):
    """Return the box index, cell column, cell row and anchor width of each positive."""
    box_indices, anchor_indices = assign_positives(np.array(boxes), SCALES, (416, 256), "ciou")
    priors = get_anchor_grid(SCALES, (416, 256)).priors[anchor_indices, :3]
    return set(map(tuple, np.column_stack([box_indices, priors]).astype(int).tolist()))


def test_assign_positives_selects_fitting_sizes_in_nearest_cells():
    # The center is in the upper right of cell (6, 3), and only the two largest anchors fit.
    expected_cells = [(6, 3), (7, 3), (6, 2)]
    expected = {(0, *cell, width) for cell in expected_cells for width in (156, 373)}
    assert list_positives([[70, -20, 370, 220]]) == expected


def test_assign_positives_prefers_box_in_own_cell_to_better_fit():
    positives = list_positives([[33.5, -63, 406.5, 263], [90, -20, 390, 220]])
    assert {(0, 6, 3, 373), (1, 7, 3, 373)} <= positives


def test_assign_positives_trains_both_of_two_identical_boxes():
    assert {(0, 6, 3, 373), (1, 6, 3, 373)} <= list_positives([[70, -20, 370, 220]] * 2)


@pytest.mark.parametrize("seed", range(5))
def test_assign_positives_adds_unique_anchors_that_can_reach_their_box(seed):
    scales = tuple(scale.model_copy(update={"scale_xy": NEIGHBOR_SCALE_XY}) for scale in SCALES)
    input_size = (320, 224)
    rng = np.random.default_rng(seed)
    boxes = from_centers(rng.uniform(0, input_size, (30, 2)), rng.uniform(1, 150, (30, 2)))
    box_indices, anchor_indices = assign_positives(boxes, scales, input_size, "ciou")
    assert anchor_indices[:30].tolist() == assign_anchors(boxes, scales, input_size).tolist()
    additional_indices = set(anchor_indices[30:]) - set(anchor_indices[:30])
    assert len(additional_indices) == len(anchor_indices) - 30 > 2 * len(boxes)
    priors = get_anchor_grid(scales, input_size).priors[anchor_indices]
    offsets = encode_boxes(boxes[box_indices], priors)[:, :2]
    assert 0 <= offsets.min() <= offsets.max() <= 1

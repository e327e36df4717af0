import numpy as np
import pytest

from yolomodel.ops.boxes import compute_box_area, compute_iou
from yolomodel.ops.tile_merging import merge_tile_boxes
from yolomodel.ops.tiling import compute_tile_regions

# The whole image, then three tiles in a row.
REGIONS = np.array([[0, 0, 260, 100], [0, 0, 100, 100], [80, 0, 180, 100], [160, 0, 260, 100]])


def merge_tiles(*detections, class_ids=None):
    """Each detection is a tile index and a box. All have the same score."""
    tile_indices = np.array([tile_index for tile_index, _ in detections], int)
    boxes = np.array([box for _, box in detections], float).reshape(-1, 4)
    class_ids = np.array(class_ids or [0] * len(boxes), int)
    _, merged = merge_tile_boxes(boxes, np.ones(len(boxes)), class_ids, tile_indices, REGIONS)
    return merged.tolist()


def test_merge_tile_boxes_accepts_no_boxes():
    assert merge_tiles() == []


def test_merge_tile_boxes_joins_object_across_three_tiles():
    parts = [(1, [20, 30, 100, 60]), (3, [160, 30, 240, 60]), (2, [80, 30, 180, 60])]
    assert merge_tiles(*parts) == [[20, 30, 240, 60]]


def test_merge_tile_boxes_takes_cut_edge_from_tile_that_sees_it():
    assert merge_tiles((1, [90, 30, 99, 60]), (2, [92, 30, 150, 60])) == [[91, 30, 150, 60]]


def test_merge_tile_boxes_keeps_small_object_in_front_of_large_one():
    detections = [(0, [10, 10, 200, 90]), (2, [110, 40, 130, 80])]
    assert merge_tiles(*detections) == [box for _, box in detections]


def test_merge_tile_boxes_drops_cut_part_of_large_object():
    assert merge_tiles((0, [10, 10, 200, 90]), (1, [60, 40, 100, 50])) == [[10, 10, 200, 90]]


def test_merge_tile_boxes_keeps_overlapping_objects_that_one_tile_tells_apart():
    boxes = [[84, 10, 96, 60], [84, 25, 96, 75]]
    assert merge_tiles((1, boxes[0]), (2, boxes[1]), (2, boxes[0]), (1, boxes[1])) == boxes


def test_merge_tile_boxes_keeps_classes_apart():
    box = [84, 10, 96, 60]
    assert merge_tiles((1, box), (2, box), class_ids=[0, 1]) == [box, box]


@pytest.mark.parametrize("seed", range(5))
def test_merge_tile_boxes_recovers_objects_from_exact_tile_boxes(seed):
    """One object of any size lies in each cell of a grid that is unrelated to the tiles."""
    rng = np.random.default_rng(seed)
    corners = 170 * np.indices((12, 7)).reshape(2, -1).T + rng.uniform(0, 10, (84, 2))
    expected = np.hstack([corners, corners + rng.uniform(10, 150, (84, 2))])
    whole = (0, 0, 2040, 1190)
    regions = np.array([whole, *compute_tile_regions(whole, 128, 0.2)])
    views = expected.clip(np.tile(regions[1:, None, :2], 2), np.tile(regions[1:, None, 2:], 2))
    tile_indices, object_indices = compute_box_area(views).nonzero()
    order = rng.permutation(len(tile_indices))
    boxes = views[tile_indices, object_indices][order]
    scores = np.linspace(1, 0.3, len(boxes))
    class_ids = np.zeros(len(boxes), int)
    indices, merged = merge_tile_boxes(boxes, scores, class_ids, tile_indices[order] + 1, regions)
    assert sorted(object_indices[order][indices]) == list(range(84))
    assert compute_iou(merged, expected).max(axis=1) == pytest.approx(1)

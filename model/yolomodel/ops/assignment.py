"""The assignment of ground-truth boxes to anchors. Coordinates are in pixels of the model input."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from yolomodel.arrays import Floats, Ints, Size
from yolomodel.ops.anchors import Scale, get_anchor_sizes
from yolomodel.ops.boxes import compute_shape_iou, get_box_centers, get_box_sizes

LossName = Literal["ciou", "yolov3"]
"""A training loss. It determines the positive anchors of a box."""

NEIGHBOR_SCALE_XY = 2.0
"""The `scale_xy` at which a cell can predict a center in the nearer half of its neighbor."""

_MAX_SIZES_PER_BOX = 3
_MIN_SHAPE_IOU = 0.3
# The cell of the center itself, its horizontal neighbor, and its vertical neighbor.
_NEIGHBOR_AXES = np.array([[0, 0], [1, 0], [0, 1]])


def assign_anchors(boxes: Floats, scales: Sequence[Scale], input_size: Size) -> Ints:
    """Return the index (N,) of the anchor that is responsible for each box (N, 4).

    That is the anchor size with the highest shape IoU over all scales (the first, in a tie), in the
    cell that contains the box's center.
    """
    size_indices = compute_shape_iou(get_box_sizes(boxes), get_anchor_sizes(scales)).argmax(axis=1)
    candidates = _find_nearest_anchors(get_box_centers(boxes), size_indices, scales, input_size)
    return candidates[0, :]


def assign_positives(
    boxes: Floats, scales: Sequence[Scale], input_size: Size, loss: LossName
) -> tuple[Ints, Ints]:
    """Return the box index (P,) and the anchor index (P,) of each pair that `loss` trains.

    Both losses train the responsible anchor, even if several boxes share it. `ciou` also trains up
    to three anchor sizes that fit, each in the three cells nearest to the center. Each of those is
    trained for one box only: one whose center is in its cell, if any, and then the best fit.
    """
    responsible_indices = assign_anchors(boxes, scales, input_size)
    if loss == "yolov3":
        return np.arange(len(boxes)), responsible_indices
    shape_ious = compute_shape_iou(get_box_sizes(boxes), get_anchor_sizes(scales))
    ranks = (-shape_ious).argsort(axis=1, kind="stable").argsort(axis=1)
    is_match = (ranks == 0) | ((ranks < _MAX_SIZES_PER_BOX) & (shape_ious >= _MIN_SHAPE_IOU))
    sort_indices = (-shape_ious[is_match]).argsort(kind="stable")
    box_indices, size_indices = np.argwhere(is_match)[sort_indices].T
    centers = get_box_centers(boxes)[box_indices]
    candidates = _find_nearest_anchors(centers, size_indices, scales, input_size)
    anchor_indices, first_indices = np.unique(candidates, return_index=True)
    box_indices = np.tile(box_indices, len(candidates))[first_indices]
    is_additional = ~np.isin(anchor_indices, responsible_indices)
    return (
        np.concatenate([np.arange(len(boxes)), box_indices[is_additional]]),
        np.concatenate([responsible_indices, anchor_indices[is_additional]]),
    )


def _find_nearest_anchors(
    centers: Floats, size_indices: Ints, scales: Sequence[Scale], input_size: Size
) -> Ints:
    """Return anchor indices (3, N) by `_NEIGHBOR_AXES`. At a border, a cell is its own neighbor."""
    anchor_indices = np.empty((len(_NEIGHBOR_AXES), len(centers)), np.intp)
    first_anchor_index = 0
    for scale in scales:
        anchors_per_cell = len(scale.anchors)
        grid_size = np.array(scale.get_grid_size(input_size))
        mask = (size_indices >= 0) & (size_indices < anchors_per_cell)
        positions = centers[mask] / scale.stride
        cells = positions.astype(np.intp).clip(0, grid_size - 1)
        directions = np.where(positions - cells < 0.5, -1, 1)
        cells = (cells + directions * _NEIGHBOR_AXES[:, None]).clip(0, grid_size - 1)
        cell_offsets = (cells[..., 1] * grid_size[0] + cells[..., 0]) * anchors_per_cell
        anchor_indices[:, mask] = first_anchor_index + cell_offsets + size_indices[mask]
        first_anchor_index += scale.count_anchors(input_size)
        size_indices = size_indices - anchors_per_cell
    return anchor_indices

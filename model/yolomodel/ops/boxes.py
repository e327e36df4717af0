"""Box geometry. Boxes are in xyxy format, in any one unit, and a side is x2 - x1 with no +1."""

import numpy as np

from yolomodel.arrays import Array, Floats

# Lower bound of a union, so that two empty boxes have an IoU of 0 rather than NaN.
_MIN_UNION_AREA = 1e-30


def get_box_sizes(boxes: Array) -> Array:
    """Return the widths and heights (..., 2) of boxes (..., 4)."""
    sizes: Array = boxes[..., 2:] - boxes[..., :2]
    return sizes


def get_box_centers(boxes: Array) -> Array:
    """Return the centers (..., 2) of boxes (..., 4)."""
    centers: Array = (boxes[..., :2] + boxes[..., 2:]) / 2
    return centers


def compute_box_area(boxes: Array) -> Array:
    """Return the areas (...) of boxes (..., 4)."""
    areas: Array = (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
    return areas


def from_centers(centers: Floats, sizes: Floats) -> Floats:
    """Return boxes (..., 4) from centers (..., 2) and sizes (..., 2), which are broadcast."""
    return np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=-1)


def compute_intersection(boxes1: Array, boxes2: Array) -> Array:
    """Return the pairwise intersection areas (..., N, M) of (..., N, 4) and (..., M, 4)."""
    a = boxes1[..., :, None, :]
    b = boxes2[..., None, :, :]
    width = a[..., 2].clip(max=b[..., 2]) - a[..., 0].clip(min=b[..., 0])
    height = a[..., 3].clip(max=b[..., 3]) - a[..., 1].clip(min=b[..., 1])
    intersection: Array = width.clip(min=0) * height.clip(min=0)
    return intersection


def compute_iou(boxes1: Array, boxes2: Array) -> Array:
    """Return the pairwise IoU (..., N, M) of boxes (..., N, 4) and (..., M, 4)."""
    intersection = compute_intersection(boxes1, boxes2)
    area_sum = compute_box_area(boxes1)[..., :, None] + compute_box_area(boxes2)[..., None, :]
    iou: Array = intersection / (area_sum - intersection).clip(min=_MIN_UNION_AREA)
    return iou


def compute_diou_penalty(boxes1: Array, boxes2: Array) -> Array:
    """Return DIoU's penalty (...) of corresponding boxes (..., 4), which are broadcast.

    It is the squared distance of their centers, over the squared diagonal of the enclosing box.
    """
    enclosing_sizes = boxes1[..., 2:].clip(min=boxes2[..., 2:])
    enclosing_sizes = enclosing_sizes - boxes1[..., :2].clip(max=boxes2[..., :2])
    center_offsets = get_box_centers(boxes1) - get_box_centers(boxes2)
    squared_diagonals = (enclosing_sizes**2).sum(-1).clip(min=_MIN_UNION_AREA)
    distances: Array = (center_offsets**2).sum(-1) / squared_diagonals
    return distances


def compute_shape_iou(sizes1: Floats, sizes2: Floats) -> Floats:
    """Return the pairwise IoU (N, M) of sizes (N, 2) and (M, 2), as concentric boxes."""
    return compute_iou(
        np.hstack([np.zeros_like(sizes1), sizes1]), np.hstack([np.zeros_like(sizes2), sizes2])
    )

"""Anchor boxes for an image. Each function computes only the requested anchors."""

from collections.abc import Sequence

import numpy as np

from yolomodel.arrays import Floats, Ints, Size
from yolomodel.ops.anchors import Scale, get_anchor_grid
from yolomodel.ops.boxes import from_centers
from yolomodel.ops.resize import ResizeTransform


def compute_pixel_anchor_sizes(
    image_size: Size, sizes: Sequence[float], ratios: Sequence[float]
) -> Floats:
    """Return the normalized widths and heights (n + m - 1, 2) for n sizes and m ratios.

    They are every size with the first ratio, then the first size with the other ratios, as in
    Dive into Deep Learning's `multibox_prior`. A size is a fraction of the image's height.
    """
    pairs = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    size, ratio = np.array(pairs).T
    widths = size * np.sqrt(ratio) * image_size[1] / image_size[0]
    return np.stack([widths, size / np.sqrt(ratio)], axis=1)


def generate_pixel_anchors(image_size: Size, anchor_sizes: Floats, anchor_indices: Ints) -> Floats:
    """Return per-pixel anchors (N, 4), normalized and unclipped. Indices are row-major."""
    pixel_indices, size_indices = np.divmod(anchor_indices, len(anchor_sizes))
    y, x = np.divmod(pixel_indices, image_size[0])
    return from_centers((np.stack([x, y], axis=1) + 0.5) / image_size, anchor_sizes[size_indices])


def generate_model_anchors(
    scales: tuple[Scale, ...], transform: ResizeTransform, anchor_indices: Ints
) -> Floats:
    """Return a model's anchor boxes (N, 4), in image pixels and unclipped."""
    grid = get_anchor_grid(scales, transform.input_size)
    return transform.to_image(grid.get_boxes(anchor_indices))


def find_anchors_at_pixel(
    scales: tuple[Scale, ...], transform: ResizeTransform, pixel: tuple[int, int]
) -> Ints:
    """Return the anchor indices of the cell that contains an image pixel, at each scale."""
    center = transform.to_input(np.array(pixel * 2) + 0.5)[:2]
    priors = get_anchor_grid(scales, transform.input_size).priors
    return np.flatnonzero((priors[:, :2] == center // priors[:, 4:5]).all(axis=1))

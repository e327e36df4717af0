"""Splitting a large image into overlapping tiles."""

import math
from bisect import bisect_left
from typing import cast

import cv2
import numpy as np

from yolomodel.arrays import Pixels, Region, Size
from yolomodel.ops.resize import compute_reduction_factor


def count_tiles(image_size: Size, tile_size: int, overlap: float) -> int:
    """Return the length of `compute_tile_regions`' result, without building it."""
    return math.prod(_count_steps(length, tile_size, overlap) for length in image_size)


def fit_tile_size(image_size: Size, min_tile_size: int, overlap: float, max_count: int) -> int:
    """Return the smallest tile size from `min_tile_size` that gives at most `max_count` tiles."""
    return min_tile_size + bisect_left(
        range(min_tile_size, max(image_size)),
        True,
        key=lambda tile_size: count_tiles(image_size, tile_size, overlap) <= max_count,
    )


def compute_tile_regions(
    region: Region, tile_size: int, overlap: float, *, trim: bool = False
) -> list[Region]:
    """Cover `region` with evenly spaced tiles of at most `tile_size` pixels a side, row by row.

    Adjacent tiles overlap by at least the fraction `overlap` of their side. With `trim`, the side
    with the larger excess of overlap is shortened to the minimum. The other side, which determines
    the scale factor of a letterbox, and the number of tiles are unchanged.
    """
    size = np.subtract(region[2:], region[:2])
    counts = np.array([_count_steps(length, tile_size, overlap) for length in size.tolist()])
    sides = np.minimum(size, tile_size)
    if trim:
        min_sides = np.ceil(size / (1 + (counts - 1) * (1 - overlap)))
        sides[min_sides.argmin()] = min_sides.min()
    columns, rows = map(
        _split_interval, region[:2], region[2:], sides.tolist(), counts.tolist(), strict=True
    )
    return [(x1, y1, x2, y2) for y1, y2 in rows for x1, x2 in columns]


def crop_pixels(
    pixels: Pixels, image_size: Size, region: Region, min_size: Size | None = None
) -> Pixels:
    """Return `region` of an image whose `pixels` may be reduced by a power of two, as a JPEG's are.

    The result is a view if the region starts and ends on pixel boundaries. Otherwise it is
    interpolated, to `min_size` times a power of two so that no second interpolation blurs it.
    """
    height, width, _ = pixels.shape
    reduction_factor = 1 << round(math.log2(max(image_size) / max(width, height)))
    if region == (0, 0, *image_size):
        return pixels
    if not any(value % reduction_factor for value in region):
        x1, y1, x2, y2 = (value // reduction_factor for value in region)
        return pixels[y1:y2, x1:x2]

    start, end = np.reshape(region, (2, 2)) / reduction_factor
    crop_width, crop_height = np.ceil(end - start).astype(int).tolist()
    min_size = min_size or (crop_width, crop_height)
    size = np.multiply(min_size, compute_reduction_factor((crop_width, crop_height), min_size))
    step = (end - start) / size
    # OpenCV's coordinates refer to pixel centers, and ours to pixel corners.
    matrix = np.column_stack([np.diag(step), start + step / 2 - 0.5])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    crop = cv2.warpAffine(pixels, matrix, size.tolist(), None, flags, cv2.BORDER_REPLICATE)
    return cast(Pixels, crop)


def _count_steps(length: int, tile_size: int, overlap: float) -> int:
    if length <= tile_size:
        return 1
    return 1 + math.ceil((length - tile_size) / (tile_size * (1 - overlap)))


def _split_interval(start: int, end: int, length: int, count: int) -> list[tuple[int, int]]:
    step = (end - start - length) / max(count - 1, 1)
    positions = (start + round(index * step) for index in range(count))
    return [(position, position + length) for position in positions]

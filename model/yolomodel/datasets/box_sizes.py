"""The sizes of a dataset's boxes at a model's input size."""

from collections.abc import Sequence

import numpy as np

from yolomodel.arrays import Floats, Size
from yolomodel.datasets.sample import Sample
from yolomodel.ops.boxes import compute_box_area

DEFAULT_INPUT_SIZE: Size = (416, 416)
DEFAULT_CELL_SIZE = 8
"""The stride of YOLOv3's finest grid, in input pixels."""

_TARGET_CELLS_PER_BOX = 3
_TILE_SIZE_STEP = 32


def compute_box_sides(samples: Sequence[Sample], input_size: Size | None = None) -> Floats:
    """Return the square root of the area (N,) of every box that is not a crowd.

    The unit is pixels of the image, or of the input after letterboxing to `input_size`.
    """
    sides: list[Floats] = [np.empty(0)]
    for sample in samples:
        width, height = sample.size
        scale_factor = min(input_size[0] / width, input_size[1] / height) if input_size else 1
        sides.append(np.sqrt(compute_box_area(sample.boxes[~sample.crowd])) * scale_factor)
    return np.concatenate(sides)


def suggest_tile_size(
    samples: Sequence[Sample],
    input_size: Size = DEFAULT_INPUT_SIZE,
    cell_size: int = DEFAULT_CELL_SIZE,
) -> int:
    """Return the tile size, in image pixels, at which the median box spans about three cells.

    A tile is enlarged at most twofold, since enlarging adds no detail.
    """
    median_side = float(np.median(compute_box_sides(samples)))
    tile_size = min(input_size) * max(median_side / (_TARGET_CELLS_PER_BOX * cell_size), 0.5)
    return max(1, round(tile_size / _TILE_SIZE_STEP)) * _TILE_SIZE_STEP


def describe_small_boxes(
    samples: Sequence[Sample],
    input_size: Size = DEFAULT_INPUT_SIZE,
    cell_size: int = DEFAULT_CELL_SIZE,
) -> str | None:
    """Return a warning if most boxes are smaller than one grid cell at `input_size`."""
    is_small = compute_box_sides(samples, input_size) < cell_size
    if 2 * is_small.sum() <= len(is_small):
        return None
    return (
        f"{is_small.mean():.0%} of the boxes are under one cell ({cell_size} pixels) at input size "
        f"{input_size[0]}x{input_size[1]}: "
        f"use `train --tile {suggest_tile_size(samples, input_size, cell_size)}`"
    )

"""The anchor grid of a model input.

An anchor is one anchor size in one cell of one scale. Anchors are indexed by scale (coarsest
first), then row, column and size; a network returns one row of logits per anchor in that order.
All coordinates are in pixels of the model input.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from yolomodel.arrays import Floats, Ints, Size
from yolomodel.ops.boxes import from_centers


class Scale(BaseModel, frozen=True):
    """One detection head."""

    stride: PositiveInt
    anchors: tuple[tuple[PositiveFloat, PositiveFloat], ...] = Field(min_length=1)
    scale_xy: PositiveFloat = 1.0
    """Darknet's `scale_x_y`: the range, in cells, of the box centers that a cell can predict."""

    def get_grid_size(self, input_size: Size) -> Size:
        """Return the column count and the row count."""
        return input_size[0] // self.stride, input_size[1] // self.stride

    def count_anchors(self, input_size: Size) -> int:
        column_count, row_count = self.get_grid_size(input_size)
        return column_count * row_count * len(self.anchors)


def get_anchor_sizes(scales: Sequence[Scale]) -> Floats:
    """Return the widths and heights (K, 2) of all scales' anchors, in order."""
    return np.array([anchor for scale in scales for anchor in scale.anchors])


@dataclass(frozen=True, kw_only=True)
class AnchorGrid:
    """The A anchors of one input size, as returned by `get_anchor_grid`."""

    scale_indices: Ints
    """(A,)"""
    size_indices: Ints
    """(A,) indices into `get_anchor_sizes`."""
    priors: Floats
    """(A, 6): cell column, cell row, anchor width, anchor height, stride and scale_xy."""

    def __len__(self) -> int:
        return len(self.priors)

    def get_boxes(self, anchor_indices: Ints) -> Floats:
        """Return the anchor boxes (N, 4), each centered on its cell."""
        priors = self.priors[anchor_indices]
        return from_centers((priors[:, :2] + 0.5) * priors[:, 4:5], priors[:, 2:4])


@lru_cache(maxsize=128)
def get_anchor_grid(scales: tuple[Scale, ...], input_size: Size) -> AnchorGrid:
    """Return the anchors of an input size. The result is cached, and its arrays are read-only."""
    tables = []
    first_size_index = 0
    for scale_index, scale in enumerate(scales):
        column_count, row_count = scale.get_grid_size(input_size)
        y, x, size_index = np.indices((row_count, column_count, len(scale.anchors))).reshape(3, -1)
        width, height = np.array(scale.anchors)[size_index].T
        prior = (x, y, width, height, scale.stride, scale.scale_xy)
        columns = np.broadcast_arrays(scale_index, first_size_index + size_index, *prior)
        tables.append(np.stack(columns, axis=1))
        first_size_index += len(scale.anchors)
    table = np.concatenate(tables)
    indices = table[:, :2].astype(np.intp)
    priors = table[:, 2:].astype(np.float32)
    indices.flags.writeable = False
    priors.flags.writeable = False
    return AnchorGrid(scale_indices=indices[:, 0], size_indices=indices[:, 1], priors=priors)

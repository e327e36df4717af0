from pathlib import Path

import numpy as np

from yolomodel.datasets import Sample
from yolomodel.datasets.box_sizes import describe_small_boxes


def make_sample(*box_sides):
    """Return an image that letterboxing to 416 shrinks tenfold, with square boxes."""
    flags = np.zeros(len(box_sides), bool)
    return Sample(
        path=Path(),
        size=(4160, 2000),
        boxes=np.float32([[0, 0, side, side] for side in box_sides]).reshape(-1, 4),
        class_ids=flags.astype(int),
        difficult=flags,
        crowd=flags,
    )


def test_describe_small_boxes_names_tile_size_when_most_are_under_one_cell():
    assert describe_small_boxes([make_sample(24, 48), make_sample(500)]) == (
        "67% of the boxes are under one cell (8 pixels) at input size 416x416: "
        "use `train --tile 832`"
    )


def test_describe_small_boxes_is_silent_otherwise():
    assert describe_small_boxes([make_sample(79, 81)]) is None
    assert describe_small_boxes([make_sample(48)], input_size=(832, 832)) is None
    assert describe_small_boxes([make_sample()]) is None

"""TIFF sample layouts."""

import imagecodecs
import numpy as np
import pytest

from helpers.image_files import (
    PIXELS,
    compute_decode_error,
)


@pytest.mark.parametrize("options", [{"bigtiff": True}, {"byteorder": ">"}, {"tile": (32, 32)}])
def test_decode_accepts_file_layout(options):
    data = imagecodecs.tiff_encode(PIXELS.astype(np.uint16) << 8, photometric="rgb", **options)
    assert compute_decode_error(data) == 0


def test_decode_interleaves_planar_samples():
    planes = np.ascontiguousarray(np.moveaxis(PIXELS, -1, 0))
    data = imagecodecs.tiff_encode(planes, photometric="rgb", planarconfig="separate")
    assert compute_decode_error(data) == 0


@pytest.mark.parametrize(
    ("extra_sample", "expected"),
    [(0, 100), (1, 227), (2, 177)],
    ids=["unspecified", "premultiplied", "straight"],
)
def test_decode_interprets_extra_sample(extra_sample, expected):
    samples = np.full((8, 8, 4), (100, 100, 100, 128), np.uint8)
    data = imagecodecs.tiff_encode(samples, photometric="rgb", extrasample=extra_sample)
    assert compute_decode_error(data, np.full((8, 8, 3), expected)) == 0

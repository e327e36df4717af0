"""WebP bitstreams and frames."""

import io

import numpy as np
import pytest
from PIL import Image

from helpers.image_files import (
    PIXELS,
    compute_decode_error,
    encode_image,
)


@pytest.mark.parametrize("is_lossless", [False, True])
def test_decode_accepts_bitstream_that_ends_in_zeros(is_lossless):
    pixels = np.zeros((1024, 1024, 3), np.uint8)
    pixels[:72, :96] = PIXELS
    data = encode_image(pixels, "WEBP", lossless=is_lossless)
    assert is_lossless or data.endswith(bytes(16))
    assert compute_decode_error(data, np.asarray(Image.open(io.BytesIO(data)))) == 0


def test_decode_positions_first_frame_that_is_smaller_than_animation():
    first_frame = np.zeros((72, 96, 4), np.uint8)
    first_frame[20:40, 30:60] = (10, 20, 30, 255)
    options = {"save_all": True, "append_images": [Image.fromarray(PIXELS)], "lossless": True}
    expected = np.where(first_frame[..., 3:], first_frame[..., :3], 255)
    assert compute_decode_error(encode_image(first_frame, "WEBP", **options), expected) == 0

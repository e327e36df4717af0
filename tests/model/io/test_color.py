"""Bit depth and transparency."""

import cv2
import imagecodecs
import numpy as np
import pytest
from PIL import Image

from helpers.image_files import (
    PIXELS,
    compute_decode_error,
    encode_image,
)
from yolomodel.io.color import convert_to_rgb


@pytest.mark.parametrize("format", ["PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
def test_decode_makes_transparent_pixels_white(format):
    transparent = np.dstack([PIXELS, np.zeros_like(PIXELS[..., 0])])
    assert compute_decode_error(encode_image(transparent, format), np.full_like(PIXELS, 255)) == 0


@pytest.mark.parametrize("shape", [(300, 500), (2, 70_000)], ids=["rows", "parts of rows"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_convert_to_rgb_in_place_matches_pillow(shape, dtype):
    rgba = np.random.default_rng(0).integers(256, size=(*shape, 4), dtype=np.uint8)
    background = Image.new("RGBA", shape[::-1], "white")
    expected = np.asarray(Image.alpha_composite(background, Image.fromarray(rgba)))[..., :3]
    samples = rgba.astype(dtype) * (np.iinfo(dtype).max // 255)
    actual = convert_to_rgb(samples, overwrite=True)
    assert np.shares_memory(actual, samples)
    assert np.abs(actual.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("bit_depth", [10, 12, 16])
@pytest.mark.parametrize("is_gray", [False, True])
@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_decode_scales_from_bit_depth_in_use(suffix, is_gray, bit_depth):
    expected = PIXELS[..., [0, 0, 0]] if is_gray else PIXELS
    samples = (expected[..., 0] if is_gray else expected[..., ::-1]).astype(np.uint16)
    data = cv2.imencode(suffix, samples << (bit_depth - 8))[1].tobytes()
    assert compute_decode_error(data, expected) == 0


@pytest.mark.parametrize(("count", "value"), [(1, 65535), (12, 65535), (9000, 65535), (12, 40000)])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_decode_ignores_saturated_pixels_in_12_bit_image(channel_count, count, value):
    expected = np.tile(PIXELS[..., :1], (8, 8, 3))
    samples = expected[..., :channel_count].astype(np.uint16) << 4
    samples.reshape(-1, channel_count)[:count] = value
    expected.reshape(-1, 3)[:count] = 255
    assert compute_decode_error(cv2.imencode(".png", samples)[1].tobytes(), expected) == 0


def test_decode_does_not_brighten_dark_16_bit_image_with_highlights():
    expected = PIXELS // 16
    expected[:1] = 200
    data = imagecodecs.png_encode(expected.astype(np.uint16) * 257)
    assert compute_decode_error(bytes(data), expected) == 0


@pytest.mark.parametrize("max_value", [1, 255])
def test_decode_scales_float_samples_and_zeroes_nan(max_value):
    expected = PIXELS[..., [0, 0, 0]]
    samples = expected[..., 0].astype(np.float32) * (max_value / 255)
    samples[0] = np.nan
    expected[0] = 0
    assert compute_decode_error(encode_image(samples, "TIFF"), expected) < 1
    assert compute_decode_error(Image.fromarray(samples), expected) < 1

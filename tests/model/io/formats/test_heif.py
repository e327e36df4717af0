"""HEIC and AVIF."""

import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from helpers.image_files import (
    LOSSY_TOLERANCE,
    PIXELS,
    compute_decode_error,
    encode_image,
    make_exif,
)
from helpers.images import make_pixels
from yolomodel.errors import ImageError, ImageTooLargeError
from yolomodel.io.formats.av1 import read_frame_sizes
from yolomodel.io.formats.isobmff import HeifContainer
from yolomodel.io.image import LazyImage


@pytest.mark.parametrize("bit_depth", [10, 12])
def test_decode_scales_dark_avif_from_declared_bit_depth(bit_depth):
    expected = PIXELS // 8
    samples = expected.astype(np.uint16) << (bit_depth - 8)
    data = imagecodecs.avif_encode(samples, level=100, bitspersample=bit_depth, speed=10)
    assert compute_decode_error(bytes(data), expected) < 1


@pytest.mark.parametrize("format", ["AVIF", "HEIF"])
def test_decode_accepts_metadata_that_ends_in_zeros(format):
    data = encode_image(PIXELS, format, exif=make_exif(1) + bytes(200), quality=95)
    assert compute_decode_error(data) < LOSSY_TOLERANCE


@pytest.mark.parametrize("name", ["arrow", "pug"])
def test_lazy_image_rejects_tiled_heic_padded_with_zeros(data, name):
    content = (data / f"formats/heif/{name}.heic").read_bytes()
    with pytest.raises(ImageError, match="zero padding"):
        LazyImage(content[: len(content) // 2].ljust(len(content), b"\0"))


def declare_size(data, width, height):
    offset = data.index(b"ispe") + 8
    return data[:offset] + struct.pack(">II", width, height) + data[offset + 8 :]


@pytest.mark.parametrize("is_sequence", [False, True])
def test_estimate_decode_bytes_uses_av1_frame_size_over_declared_size(is_sequence):
    options = {"save_all": True, "append_images": [Image.new("RGB", (800, 600))] * is_sequence}
    data = encode_image(make_pixels(800, 600), "AVIF", speed=10, **options)
    (extents,) = HeifContainer(data).read_items(b"av01")
    assert read_frame_sizes(extents[0]) == [(800, 600)]
    small_image = LazyImage(encode_image(make_pixels(8, 6), "AVIF"))
    byte_count = LazyImage(declare_size(data, 8, 6)).estimate_decode_bytes()
    assert byte_count > small_image.estimate_decode_bytes() + 3 * 800 * 600


def test_decode_rejects_hevc_frame_larger_than_declared_size():
    data = encode_image(make_pixels(1600, 1200), "HEIF", enc_params={"preset": "ultrafast"})
    with pytest.raises(ImageError, match=r"(?i)security limit"):
        LazyImage(declare_size(data, 64, 64)).decode()


def test_lazy_image_rejects_large_metadata_for_many_images():
    options = {"save_all": True, "append_images": [Image.new("RGB", (8, 8))] * 9}
    data = encode_image(PIXELS, "HEIF", xmp=b" " * (7 << 20), **options)
    with pytest.raises(ImageTooLargeError, match="bytes of metadata"):
        LazyImage(data)

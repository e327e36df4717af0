"""Encoded test images in every supported format, and their comparison with expected pixels."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from helpers.images import make_pixels
from yolomodel.errors import ImageError
from yolomodel.io.image import LazyImage

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")
PIXELS = make_pixels(96, 72)
LOSSY_TOLERANCE = 8
"""The mean error of lossy compression, in levels. Unrelated images differ by about 85."""

# For Pillow as the encoder and the oracle. `test_process_settings.py` decodes without it.
pillow_heif.register_heif_opener()


def encode_image(pixels, format, mode=None, **options):
    output = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(output, format, **options)
    return output.getvalue()


def make_noise(width, height):
    return np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)


def make_exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags.tobytes()


def make_png_chunk(chunk_type, payload=b""):
    checksum = zlib.crc32(chunk_type + payload)
    return struct.pack(">I", len(payload)) + chunk_type + payload + struct.pack(">I", checksum)


def compute_decode_error(source, expected=PIXELS):
    """Return the mean absolute error of the decoded image, in levels."""
    image = LazyImage(source)
    actual = image.decode()
    assert (actual.shape, actual.dtype) == (expected.shape, np.uint8)
    assert image.size == expected.shape[1::-1]
    return np.abs(actual.astype(int) - expected).mean()


def decode_or_none(data):
    try:
        return LazyImage(data).decode()
    except ImageError:
        return None

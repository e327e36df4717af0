"""PNG chunks."""

import struct
import zlib

import numpy as np
import pytest

from helpers.image_files import (
    PIXELS,
    compute_decode_error,
    encode_image,
    make_png_chunk,
)
from yolomodel.errors import ImageError, ImageTooLargeError
from yolomodel.io.formats.png import MAX_CHUNKS, PNG_SIGNATURE
from yolomodel.io.image import LazyImage

DATA = encode_image(PIXELS, "PNG")
HEADER_BYTES = 33


@pytest.mark.parametrize(
    "chunk",
    [
        make_png_chunk(b"iCCP", b"name\0\0" + zlib.compress(b"not a profile")),
        make_png_chunk(b"gAMA", bytes(4)) * 2,
        make_png_chunk(b"tEXt", b" bad  keyword \0text"),
        make_png_chunk(b"zTXt", b"Comment\0\0" + zlib.compress(bytes(1 << 24))),
        make_png_chunk(b"sBIT", bytes(1)),
        make_png_chunk(b"prVt", b"private data"),
    ],
    ids=lambda chunk: chunk[4:8].decode(),
)
def test_decode_ignores_invalid_metadata(chunk):
    assert compute_decode_error(DATA[:HEADER_BYTES] + chunk + DATA[HEADER_BYTES:] + b"trailer") == 0


@pytest.mark.parametrize("mode", ["RGB", "L", "P"])
def test_decode_rejects_missing_rows(mode):
    header = encode_image(PIXELS, "PNG", mode)[:HEADER_BYTES]
    with pytest.raises(ImageError, match="truncated"):
        LazyImage(header + encode_image(PIXELS[:-9], "PNG", mode)[HEADER_BYTES:]).decode()


def test_decode_makes_transparent_16_bit_gray_white():
    samples = np.array([[0x1234, 0x8000]], np.uint16)
    expected = np.array([[[255] * 3, [128] * 3]])
    assert compute_decode_error(encode_image(samples, "PNG", transparency=0x1234), expected) == 0


@pytest.mark.parametrize("side", [15_000, 30_000])
def test_lazy_image_rejects_huge_png_from_its_header(side):
    header = make_png_chunk(b"IHDR", struct.pack(">II5B", side, side, 8, 2, 0, 0, 0))
    with pytest.raises(ImageTooLargeError, match="limit is 210,000,000"):
        LazyImage(PNG_SIGNATURE + header + make_png_chunk(b"IDAT"))


def test_lazy_image_rejects_too_many_chunks():
    with pytest.raises(ImageTooLargeError, match="chunks"):
        LazyImage(DATA[:HEADER_BYTES] + make_png_chunk(b"prVt") * MAX_CHUNKS + DATA[HEADER_BYTES:])

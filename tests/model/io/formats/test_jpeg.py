"""JPEG decoding: reduction, and deviations from the standard."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image

from helpers.image_files import (
    LOSSY_TOLERANCE,
    PIXELS,
    compute_decode_error,
    decode_or_none,
    encode_image,
    make_exif,
)
from helpers.images import make_pixels
from yolomodel.errors import ImageError
from yolomodel.io.formats.jpeg_header import END_OF_IMAGE
from yolomodel.io.image import LazyImage


@pytest.mark.parametrize(("min_size", "size"), [((100, 75), (100, 75)), ((101, 75), (200, 150))])
def test_decode_reduces_to_smallest_size_that_covers_min_size(min_size, size):
    data = encode_image(np.rot90(make_pixels(800, 600)), "JPEG", exif=make_exif(6))
    assert LazyImage(data).decode(min_size).shape[1::-1] == size


def test_decode_does_not_open_jpeg_with_pillow(monkeypatch):
    data = encode_image(PIXELS, "JPEG", quality=95)
    monkeypatch.delattr(Image, "open")
    monkeypatch.delattr(Image, "frombytes")
    assert compute_decode_error(data) < LOSSY_TOLERANCE


@pytest.mark.parametrize("is_progressive", [False, True])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"\xff\xc4", bytes(40) + b"\xff\xc4"),
        (END_OF_IMAGE, bytes(40) + END_OF_IMAGE),
        (END_OF_IMAGE, b""),
        (END_OF_IMAGE, bytes(400)),
        (b"JFIF\0\1", b"JFIF\0\2"),
    ],
    ids=["padded header", "padded scan", "no end marker", "zeros for end marker", "JFIF version"],
)
def test_decode_accepts_deviation_that_loses_no_pixels(old, new, is_progressive):
    pixels = PIXELS.copy()
    pixels[-24:] = 128  # libjpeg fills missing blocks with this value.
    data = encode_image(pixels, "JPEG", progressive=is_progressive)
    assert compute_decode_error(data.replace(old, new, 1), LazyImage(data).decode()) == 0


def test_decode_accepts_padding_before_restart_marker():
    data = encode_image(PIXELS, "JPEG", restart_marker_rows=1)
    padded = data.replace(b"\xff\xd0", bytes(40) + b"\xff\xd0")
    assert compute_decode_error(padded, LazyImage(data).decode()) == 0
    assert decode_or_none(padded[: padded.index(b"\xff\xd2") + 9] + END_OF_IMAGE) is None


@pytest.mark.parametrize("name", ["missing-end-marker", "nonstandard-scan-header"])
def test_decode_matches_opencv_on_nonconforming_file(data, name):
    content = (data.parent / f"cases/images/{name}.jpg").read_bytes()
    expected = cv2.imdecode(np.frombuffer(content + END_OF_IMAGE, np.uint8), cv2.IMREAD_COLOR_RGB)
    assert compute_decode_error(content, expected) == 0


def test_decode_accepts_unusual_sampling_factors():
    # All components share their tables, so the six blocks also form one unit of 1 + 4 + 1.
    data = encode_image(np.full((8, 16, 3), 60, np.uint8), "JPEG", keep_rgb=True)
    data = data.replace(b"R\x11\x00G\x11\x00B\x11\x00", b"R\x11\x00G\x22\x00B\x11\x00")
    assert b"G\x22" in data
    expected = np.asarray(Image.open(io.BytesIO(data)))
    assert compute_decode_error(data, expected) == 0


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("padding_bytes", [0, 40])
def test_decode_rejects_truncated_scan_with_end_marker(mode, padding_bytes):
    data = encode_image(PIXELS, "JPEG", mode)
    data = data.replace(b"\xff\xda", bytes(padding_bytes) + b"\xff\xda", 1)
    with pytest.raises(ImageError, match="truncated"):
        LazyImage(data[: 3 * len(data) // 4] + END_OF_IMAGE).decode()


def test_decode_rejects_progressive_file_without_last_scan():
    data = encode_image(PIXELS, "JPEG", progressive=True)
    with pytest.raises(ImageError, match="before its last scan"):
        LazyImage(data[: data.rindex(b"\xff\xc4")]).decode()


@pytest.mark.parametrize("size", [(1, 1), (8, 8), (9, 17), (15, 3), (17, 1000), (1001, 333)])
def test_decode_rounds_reduced_size_up(size):
    image = LazyImage(encode_image(make_pixels(*size), "JPEG"))
    for reduction in (1, 2, 4, 8):
        if min(size) >= reduction:
            pixels = image.decode((size[0] // reduction, size[1] // reduction))
            assert pixels.shape[1::-1] == tuple(-(-side // reduction) for side in size)

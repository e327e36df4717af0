"""JPEG headers, with Pillow as the oracle."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from helpers.image_files import (
    PIXELS,
    decode_or_none,
    encode_image,
    make_exif,
)
from helpers.images import make_image
from yolomodel.errors import ImageTooLargeError
from yolomodel.io.formats.jpeg_header import (
    END_OF_IMAGE,
    JPEG_SIGNATURE,
    MAX_SCANS,
    MAX_SEGMENTS,
    read_jpeg_header,
)
from yolomodel.io.image import LazyImage, find_images, is_fast_to_decode


def assert_header_matches_pillow(data):
    header = read_jpeg_header(data)
    with Image.open(io.BytesIO(data)) as image:
        assert header.size == image.size
        assert header.has_single_scan == ("progressive" not in image.info)
        assert header.orientation == (image.getexif().get(ExifTags.Base.Orientation) or 1)
        assert header.sampling_factors == tuple(layer[1:3] for layer in image.layer)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"progressive": True},
        {"comment": b"\xff\xe1\xff\xc2\xff\xda"},
        {"icc_profile": bytes(100_000), "restart_marker_rows": 1},
        {"xmp": b"<x/>"},
        {"exif": make_exif(6)},
    ],
)
def test_read_jpeg_header_matches_pillow(mode, options):
    assert_header_matches_pillow(encode_image(PIXELS, "JPEG", mode, **options))


def test_read_jpeg_header_matches_pillow_on_public_samples(data):
    files = [path.read_bytes() for path in find_images([data / "formats", data / "photos"])]
    jpeg_files = [file for file in files if file.startswith(JPEG_SIGNATURE)]
    assert len(jpeg_files) > 15
    for file in jpeg_files:
        assert_header_matches_pillow(file)


def test_read_jpeg_header_rejects_truncated_header():
    data = make_image()
    for length in range(data.index(b"\xff\xda")):
        with pytest.raises(ValueError, match="before its first scan"):
            read_jpeg_header(data[:length])


def test_mutated_header_has_size_that_is_decoded():
    data = make_image()
    rng = np.random.default_rng(0)
    for offset in range(data.index(b"\xff\xda")):
        mutated = data[:offset] + rng.bytes(1) + data[offset + 1 :]
        if (pixels := decode_or_none(mutated)) is not None:
            assert read_jpeg_header(mutated).size == pixels.shape[1::-1]


@pytest.mark.parametrize("is_progressive", [False, True])
def test_lazy_image_rejects_too_many_scans(is_progressive):
    head = encode_image(PIXELS, "JPEG", progressive=is_progressive).partition(b"\xff\xda")[0]
    data = head + b"\xff\xda\x00\x08\x01\x01\x00\x00\x3f\x00" * (MAX_SCANS + 1) + END_OF_IMAGE
    assert not is_fast_to_decode(data)
    with pytest.raises(ImageTooLargeError, match="limit of 100 scans"):
        LazyImage(data)


def test_lazy_image_rejects_too_many_segments():
    data = b"\xff\xd8" + b"\xff\xfe\x00\x02" * MAX_SEGMENTS + make_image()[2:]
    assert not is_fast_to_decode(data)
    with pytest.raises(ImageTooLargeError, match="limit of 10,000 segments"):
        LazyImage(data)


def test_scan_count_includes_scans_after_end_marker_in_comment():
    data = encode_image(PIXELS, "JPEG", progressive=True)
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    comment = b"\xff\xfe\x00\x04" + END_OF_IMAGE
    with pytest.raises(ImageTooLargeError, match="scans"):
        LazyImage(data[:-2] + comment + last_scan * MAX_SCANS + END_OF_IMAGE)


def test_scan_count_excludes_later_frames():
    frame = encode_image(PIXELS, "JPEG", progressive=True)
    assert np.array_equal(LazyImage(frame * 30).decode(), LazyImage(frame).decode())

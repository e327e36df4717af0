"""The orientation, in each location where a format stores it."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from helpers.image_files import (
    FORMATS,
    LOSSY_TOLERANCE,
    PIXELS,
    compute_decode_error,
    encode_image,
    make_exif,
    make_png_chunk,
)
from yolomodel import Detector

# How a camera stores an upright image under each EXIF orientation.
TO_STORED = {
    1: np.asarray,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}
ROTATED = TO_STORED[6](PIXELS)
XMP = b'<rdf:Description tiff:Orientation="6"/>'
HEXADECIMAL_EXIF = b"\nexif\n32\n" + make_exif(6).hex().encode() + b"\n"


@pytest.mark.parametrize("orientation", TO_STORED)
@pytest.mark.parametrize(
    ("format", "mode"),
    [*((format, "RGB") for format in FORMATS[:6]), ("TIFF", "CMYK"), ("PNG", "RGBA")],
)
def test_decode_applies_orientation(format, mode, orientation):
    stored = TO_STORED[orientation](PIXELS)
    data = encode_image(stored, format, mode, exif=make_exif(orientation), quality=95)
    assert compute_decode_error(data) < LOSSY_TOLERANCE
    assert compute_decode_error(Image.open(io.BytesIO(data))) < LOSSY_TOLERANCE


@pytest.mark.parametrize(
    "chunk",
    [
        make_png_chunk(b"eXIf", make_exif(6)[6:]),
        make_png_chunk(b"tEXt", b"Raw profile type exif\0" + HEXADECIMAL_EXIF),
        make_png_chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(HEXADECIMAL_EXIF)),
        make_png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + XMP),
        make_png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(XMP)),
    ],
    ids=["exif", "text", "compressed text", "xmp", "compressed xmp"],
)
def test_decode_applies_orientation_after_png_pixels(chunk):
    data = encode_image(ROTATED, "PNG")
    assert compute_decode_error(data[:-12] + chunk + data[-12:]) == 0


def test_decode_applies_orientation_after_jpeg_tables():
    head, marker, tail = encode_image(ROTATED, "JPEG", quality=95).partition(b"\xff\xc0")
    segment = b"\xff\xe1" + struct.pack(">H", len(make_exif(6)) + 2) + make_exif(6)
    assert compute_decode_error(head + segment + marker + tail) < LOSSY_TOLERANCE


@pytest.mark.parametrize("format", ["JPEG", "WEBP"])
def test_decode_applies_xmp_orientation(format):
    assert (
        compute_decode_error(encode_image(ROTATED, format, xmp=XMP, quality=95)) < LOSSY_TOLERANCE
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("exif", [b"Exif\0\0not a TIFF block", b"Exif\0\0II*\0"])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_decode_ignores_corrupt_exif(format, exif):
    assert (
        compute_decode_error(encode_image(PIXELS, format, exif=exif, quality=95)) < LOSSY_TOLERANCE
    )


def test_detections_are_independent_of_orientation(data, tiny):
    photo = np.asarray(Image.open(data / "parity/dog.png"))[40:-40]
    with Detector(tiny, "cpu", "fp32") as detector:
        expected = detector.detect(photo).to_dict()
        for orientation, to_stored in TO_STORED.items():
            content = encode_image(to_stored(photo), "PNG", exif=make_exif(orientation))
            assert detector.detect(content).to_dict() == expected
    assert expected["detections"]

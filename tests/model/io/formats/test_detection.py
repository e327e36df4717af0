"""Identification of formats by content."""

import io

import pytest

from helpers.image_files import (
    PIXELS,
    encode_image,
)
from yolomodel.errors import UnsupportedImageError
from yolomodel.io.image import LazyImage


@pytest.mark.parametrize("format", ["PPM", "PCX", "TGA", "ICO", "EPS", "JPEG2000", "DDS", "SGI"])
def test_lazy_image_rejects_other_image_formats(format):
    with pytest.raises(UnsupportedImageError, match="JPEG, PNG"):
        LazyImage(encode_image(PIXELS, format))


@pytest.mark.parametrize(
    ("container_format", "codec"),
    [
        *((name, "mpeg4") for name in ("mp4", "mov", "matroska", "avi", "mpegts", "asf")),
        ("mpeg", "mpeg2video"),
        ("flv", "flv"),
        ("ogg", "libvpx"),
        ("webm", "libvpx"),
    ],
)
def test_lazy_image_error_for_video_names_detect_command(container_format, codec):
    av = pytest.importorskip("av")
    output = io.BytesIO()
    with av.open(output, "w", container_format) as container:
        stream = container.add_stream(codec, rate=25, width=96, height=72)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(PIXELS)) + stream.encode())
    with pytest.raises(UnsupportedImageError, match=r"a video.*`yoloserve detect "):
        LazyImage(output.getvalue())

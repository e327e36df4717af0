"""Identification of an image's format by its content."""

import re

from yolomodel.errors import UnsupportedImageError
from yolomodel.io.exif import TIFF_SIGNATURES
from yolomodel.io.formats.base import ImageDecoder
from yolomodel.io.formats.bitmap import BmpDecoder, GifDecoder
from yolomodel.io.formats.heif import AvifDecoder, HeicDecoder
from yolomodel.io.formats.isobmff import read_brands
from yolomodel.io.formats.jpeg import JpegDecoder
from yolomodel.io.formats.jpeg_header import JPEG_SIGNATURE
from yolomodel.io.formats.png import PNG_SIGNATURE, PngDecoder
from yolomodel.io.formats.tiff import TiffDecoder
from yolomodel.io.formats.webp import WebpDecoder

FORMAT_NAMES = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")

_AVIF_BRANDS = frozenset({b"avif", b"avis"})
_HEIF_BRANDS = frozenset(b"heic heix heim heis hevc hevx hevm hevs mif1 msf1".split())
_VIDEO_SIGNATURE = re.compile(
    b"|".join(
        [
            rb"....(ftyp(?!crx |M4A )|moov|mdat|wide)",  # MP4 and MOV, but not Canon RAW or audio
            rb"\x1a\x45\xdf\xa3",  # Matroska and WebM
            rb"RIFF....AVI ",
            rb"(\x47.{187}){3}|(....\x47.{187}){3}",  # MPEG-TS and M2TS
            rb"\x00\x00\x01[\xb3\xba]",  # MPEG elementary and program streams
            rb"FLV\x01",
            rb"OggS",
            rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",  # ASF
        ]
    ),
    re.DOTALL,
)


def create_decoder(data: bytes) -> ImageDecoder:
    """Return the decoder for the content of `data`. No other parser sees the data."""
    if data.startswith(JPEG_SIGNATURE):
        return JpegDecoder(data)
    if data.startswith(PNG_SIGNATURE):
        return PngDecoder(data)
    if data.startswith(b"RIFF") and data.startswith(b"WEBP", 8):
        return WebpDecoder(data)
    if data.startswith(TIFF_SIGNATURES):
        return TiffDecoder(data)
    if data.startswith((b"GIF87a", b"GIF89a")):
        return GifDecoder(data)
    if data.startswith(b"BM"):
        return BmpDecoder(data)
    brands = read_brands(data)
    if brands & _AVIF_BRANDS:
        return AvifDecoder(data)
    if brands & _HEIF_BRANDS:
        return HeicDecoder(data)
    if _VIDEO_SIGNATURE.match(data):
        raise UnsupportedImageError(
            "the data is a video, not an image: "
            "run `yoloserve detect SERVER_URL VIDEO` to detect objects in its frames"
        )
    raise UnsupportedImageError(
        f"not a supported image ({', '.join(FORMAT_NAMES)}): "
        f"the {len(data):,} bytes start with {data[:8]!r}"
    )

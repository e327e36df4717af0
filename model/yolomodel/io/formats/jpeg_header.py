"""The segments of a JPEG, parsed in a fraction of the time that Pillow takes to open one."""

import functools
import itertools
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from yolomodel.arrays import Size
from yolomodel.errors import ImageTooLargeError, UnsupportedImageError
from yolomodel.io.exif import EXIF_PREFIX, read_orientation

JPEG_SIGNATURE = b"\xff\xd8\xff"
END_OF_IMAGE = b"\xff\xd9"
MAX_SCANS = 100
"""Encoders write about ten. Each costs a pass over the image, and may take only ten bytes."""
MAX_SEGMENTS = 10_000
"""Enough for 600 MB of metadata."""

APP0 = 0xE0
START_OF_SCAN = 0xDA
_APP1 = 0xE1
END_MARKER = 0xD9
_FIRST_ARITHMETIC_FRAME = 0xC9
_SEQUENTIAL_FRAMES = (0xC0, 0xC1, _FIRST_ARITHMETIC_FRAME)
_LOSSLESS_FRAME = 0xC3
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"

# The end of the image, or a marker that a length follows.
_MARKERS = frozenset(range(0x02, 0xFF)) - frozenset(range(0xD0, END_MARKER))
_MARKER_PATTERN = re.compile(rb"\xff[%b]" % re.escape(bytes(_MARKERS)))
# A search holds the GIL, so a large file is searched in windows.
_SEARCH_WINDOW_BYTES = 1 << 20
_FRAME_FIELDS = struct.Struct(">BHHB")
_MAX_CACHED_HEADER_BYTES = 1024
_SCAN_HEADER_BYTES = 14  # With three components.


@dataclass(frozen=True, slots=True, kw_only=True)
class JpegHeader:
    """What the segments up to the first scan state."""

    size: Size
    orientation: int
    sampling_factors: tuple[tuple[int, int], ...]
    """The horizontal and vertical factor of each component."""
    is_sequential: bool
    is_lossless: bool
    is_arithmetic: bool
    has_single_scan: bool
    """Whether the first scan holds the whole image. A decoder then accepts no other."""


def iterate_segments(data: bytes, max_count: int = MAX_SEGMENTS) -> Iterator[tuple[int, int, int]]:
    """Yield the marker, payload start and payload end of each segment of the first image.

    As in libjpeg, bytes between segments are skipped. The end marker is the last one yielded.
    """
    size = len(data)
    offset = 2
    for _ in range(max_count):
        if offset + 2 > size or data[offset] != 0xFF or data[offset + 1] not in _MARKERS:
            offset = _find_marker(data, offset)
            if offset == size:
                return
        marker = data[offset + 1]
        length_offset = offset + 2
        if marker == END_MARKER:
            yield marker, length_offset, length_offset
            return
        if length_offset + 2 > size:
            return
        length = data[length_offset] << 8 | data[length_offset + 1]
        offset = length_offset + (length if length > 2 else 2)
        if offset > size:
            return
        yield marker, length_offset + 2, offset
    raise ImageTooLargeError(f"the JPEG has more than the limit of {max_count:,} segments")


def read_jpeg_header(data: bytes, max_segments: int = MAX_SEGMENTS) -> JpegHeader:
    """Return the header, or raise `ValueError` or `struct.error` if it is corrupt."""
    # The pipeline reads each header twice, and a camera sends the same one with every frame.
    scan_offset = data.find(b"\xff\xda", 0, _MAX_CACHED_HEADER_BYTES)
    if scan_offset > 0 and (header := _parse_cached(data[: scan_offset + _SCAN_HEADER_BYTES])):
        return header
    if header := _parse_header(data, max_segments):
        return header
    raise ValueError("the JPEG ends before its first scan")


def check_scan_count(data: bytes) -> None:
    """Raise if the first image has more than `MAX_SCANS` scans."""
    if sum(marker == START_OF_SCAN for marker, _, _ in iterate_segments(data)) > MAX_SCANS:
        raise ImageTooLargeError(f"the JPEG has more than the limit of {MAX_SCANS} scans")


def _find_marker(data: bytes, offset: int) -> int:
    """Return the offset of the next marker, or the length of `data` if there is none."""
    for start in range(offset, len(data), _SEARCH_WINDOW_BYTES):
        if match := _MARKER_PATTERN.search(data, start, start + _SEARCH_WINDOW_BYTES + 1):
            return match.start()
    return len(data)


def _parse_header(data: bytes, max_segments: int = MAX_SEGMENTS) -> JpegHeader | None:
    frame_marker = None
    frame = b""
    exif = b""
    xmp = b""
    for marker, start, end in iterate_segments(data, max_segments):
        if marker == _APP1:
            if not exif and data.startswith(EXIF_PREFIX, start):
                exif = data[start:end]
            elif not xmp and data.startswith(_XMP_PREFIX, start):
                xmp = data[start:end]
        elif marker in _FRAMES and not frame_marker:
            frame_marker = marker
            frame = data[start:end]
        elif marker == START_OF_SCAN and frame_marker and start < end:
            bit_depth, height, width, component_count = _FRAME_FIELDS.unpack_from(frame)
            if bit_depth != 8:
                raise UnsupportedImageError(f"the JPEG has {bit_depth}-bit samples: expected 8")
            factors = tuple(map(divmod, frame[7:19:3], itertools.repeat(16)))
            if not 0 < component_count == len(factors) or not all(map(all, factors)):
                raise ValueError("the JPEG's frame header has invalid components")
            is_sequential = frame_marker in _SEQUENTIAL_FRAMES
            return JpegHeader(
                size=(width, height),
                orientation=read_orientation(exif, xmp),
                sampling_factors=factors,
                is_sequential=is_sequential,
                is_lossless=frame_marker == _LOSSLESS_FRAME,
                is_arithmetic=frame_marker >= _FIRST_ARITHMETIC_FRAME,
                has_single_scan=is_sequential and data[start] == component_count,
            )
    return None


_parse_cached = functools.lru_cache(maxsize=256)(_parse_header)

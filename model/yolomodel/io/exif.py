"""TIFF tags and the EXIF orientation, read in bounded time and memory."""

import re
import struct
from collections.abc import Collection
from typing import cast

import cv2
from PIL.ExifTags import Base as Tag

from yolomodel.arrays import Pixels, Size

EXIF_PREFIX = b"Exif\0\0"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
UPRIGHT = 1
MAX_ARRAY_LENGTH = 1 << 17
"""The limit of the numbers in one tag, and so of the strips or tiles of a TIFF."""

_BIGTIFF_VERSION = 43
_MAX_TAG_COUNT = 512
_BYTE_STRING_TYPES = (1, 2, 7)
_MAX_VALUE_COUNT = 8
_INTEGER_FORMATS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i", 16: "Q"}
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)([1-8])')
_MAX_XMP_BYTES = 1 << 20
_FIRST_TRANSPOSED_ORIENTATION = 5
# The `flipCode` of `cv2.flip` for each orientation, applied after any transposition.
_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}


def read_tiff_tags(data: bytes, tags: Collection[int]) -> dict[int, tuple[int, ...]]:
    """Return the first few values of each of `tags` that the first directory has as integers.

    Raises `ValueError` or `struct.error` if the data is corrupt.
    """
    if not data.startswith(TIFF_SIGNATURES):
        raise ValueError("invalid TIFF signature")
    byte_order = "<" if data.startswith(b"II") else ">"
    is_bigtiff = _BIGTIFF_VERSION in data[2:4]
    offset_field = struct.Struct(byte_order + ("Q" if is_bigtiff else "I"))
    count_field = struct.Struct(byte_order + ("Q" if is_bigtiff else "H"))
    entry = struct.Struct(byte_order + ("HHQQ" if is_bigtiff else "HHII"))
    (offset,) = offset_field.unpack_from(data, offset_field.size)
    (tag_count,) = count_field.unpack_from(data, offset)
    if tag_count > _MAX_TAG_COUNT:
        raise ValueError(f"the TIFF directory has {tag_count} tags: the limit is {_MAX_TAG_COUNT}")
    offset += count_field.size
    values = {}
    for _ in range(min(tag_count, (len(data) - offset) // entry.size)):
        tag, field_type, value_count, value_offset = entry.unpack_from(data, offset)
        offset += entry.size
        is_array = field_type not in _BYTE_STRING_TYPES or tag in (
            Tag.StripOffsets,
            Tag.TileOffsets,
        )
        if is_array and MAX_ARRAY_LENGTH < value_count <= len(data):
            raise ValueError(f"TIFF tag {tag} has more than {MAX_ARRAY_LENGTH:,} values")
        if tag in tags and value_count and (code := _INTEGER_FORMATS.get(field_type)):
            if tag in values:
                raise ValueError(f"duplicate TIFF tag {tag}")
            if value_count * struct.calcsize(code) <= offset_field.size:
                value_offset = offset - offset_field.size
            value_format = f"{byte_order}{min(value_count, _MAX_VALUE_COUNT)}{code}"
            values[tag] = struct.unpack_from(value_format, data, value_offset)
    return values


def read_orientation(exif: bytes, xmp: bytes = b"") -> int:
    """Return the orientation, from 1 to 8. Corrupt metadata is ignored, as viewers ignore it."""
    if exif:
        try:
            tags = read_tiff_tags(exif.removeprefix(EXIF_PREFIX), [Tag.Orientation])
        except ValueError, OverflowError, struct.error:
            tags = {}
        if values := tags.get(Tag.Orientation):
            return values[0] if 1 <= values[0] <= 8 else UPRIGHT
    match = _XMP_ORIENTATION.search(xmp, 0, _MAX_XMP_BYTES)
    return int(match[1]) if match else UPRIGHT


def is_transposed(orientation: int) -> bool:
    """Return whether `orientation` swaps the width and the height."""
    return orientation >= _FIRST_TRANSPOSED_ORIENTATION


def orient_size(size: Size, orientation: int) -> Size:
    """Return the upright size of an image of the stored `size`."""
    return (size[1], size[0]) if is_transposed(orientation) else size


def orient_pixels(pixels: Pixels, orientation: int) -> Pixels:
    """Return the upright image. `pixels` may be overwritten."""
    if is_transposed(orientation):
        pixels = cast(Pixels, cv2.transpose(pixels))
    if orientation in _FLIP_CODES:
        cv2.flip(pixels, _FLIP_CODES[orientation], pixels)
    return pixels

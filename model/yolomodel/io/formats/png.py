"""PNG and APNG, decoded by libspng."""

import struct
import zlib
from contextlib import suppress

import imagecodecs

from yolomodel.arrays import Pixels
from yolomodel.errors import ImageTooLargeError
from yolomodel.io.color import convert_to_rgb
from yolomodel.io.exif import read_orientation
from yolomodel.io.formats.base import ImageDecoder

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
MAX_CHUNKS = 200_000
"""Encoders write at most one for each row, or for each 8 KiB."""

_CHUNK_HEADER = struct.Struct(">I4s")
_CHECKSUM_BYTES = 4
_IMAGE_HEADER = struct.Struct(">4sIIBB")
_END_CHUNK = b"\0\0\0\0IEND\xaeB`\x82"
_GRAY = 0
_CHANNEL_COUNTS = {_GRAY: 1, 2: 3, 3: 3, 4: 2, 6: 4}
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_XMP_KEYWORD = b"XML:com.adobe.xmp\0"
# ImageMagick stores EXIF as hexadecimal text under this keyword.
_EXIF_KEYWORD = b"Raw profile type exif\0"
_MAX_TEXT_BYTES = 1 << 18


class PngDecoder(ImageDecoder):
    """Passes only the chunks that define pixels, since others can inflate to any size."""

    def __init__(self, data: bytes) -> None:
        chunk_type, width, height, bit_depth, color_type = _IMAGE_HEADER.unpack_from(data, 12)
        if chunk_type != b"IHDR" or color_type not in _CHANNEL_COUNTS:
            raise ValueError("the PNG has no valid IHDR chunk")
        self.size = (width, height)
        self._chunks = _index_chunks(data)
        self._is_16_bit_gray = color_type == _GRAY and bit_depth == 16
        channel_count = _CHANNEL_COUNTS[color_type]
        if b"tRNS" in self._chunks and channel_count % 2 and not self._is_16_bit_gray:
            channel_count += 1
        self._bytes_per_pixel = channel_count * (2 if bit_depth == 16 else 1)
        self.orientation = read_orientation(self._read_exif(), self._read_text(_XMP_KEYWORD))

    def decode(self, reduction: int) -> Pixels:
        if b"IEND" not in self._chunks:  # Zero padding could decode as the last rows.
            raise ValueError("the PNG has no IEND chunk")
        chunks = (self._chunks.get(key, b"") for key in (b"IHDR", b"PLTE", b"tRNS", b"IDAT"))
        samples = imagecodecs.spng_decode(b"".join([PNG_SIGNATURE, *chunks, _END_CHUNK]))
        transparent_value = None
        if self._is_16_bit_gray and b"tRNS" in self._chunks:  # libspng adds no alpha for it.
            transparent_value = int.from_bytes(self._get_payload(b"tRNS")[:2])
        return convert_to_rgb(samples, transparent_value=transparent_value, overwrite=True)

    def estimate_bytes(self, reduction: int) -> int:
        result_bytes = 3 if self._bytes_per_pixel < 3 else 0  # Else it overwrites the samples.
        file_bytes = sum(map(len, self._chunks.values()))
        return (self._bytes_per_pixel + result_bytes) * self.pixel_count + file_bytes

    def has_end_marker(self) -> bool:
        return b"IEND" in self._chunks

    def _get_payload(self, key: bytes) -> bytes:
        chunk = self._chunks.get(key, b"")
        return bytes(chunk[_CHUNK_HEADER.size : -_CHECKSUM_BYTES][:_MAX_TEXT_BYTES])

    def _read_text(self, keyword: bytes) -> bytes:
        text = self._get_payload(keyword).removeprefix(keyword)
        with suppress(zlib.error):
            if text.startswith(b"\0x"):  # zTXt: the compression method, then a zlib stream.
                return zlib.decompressobj().decompress(text[1:], _MAX_TEXT_BYTES)
            if text.startswith(b"\1\0"):  # Compressed iTXt: a language and a translation precede.
                stream = text[2:].split(b"\0", 2)[-1]
                return zlib.decompressobj().decompress(stream, _MAX_TEXT_BYTES)
        return text

    def _read_exif(self) -> bytes:
        try:
            hexadecimal = self._read_text(_EXIF_KEYWORD).split(b"\n", 3)[-1]
            return self._get_payload(b"eXIf") or bytes.fromhex(hexadecimal.decode())
        except ValueError:
            return b""


def _index_chunks(data: bytes) -> dict[bytes, memoryview]:
    """Return the first chunk of each relevant type or text keyword. All IDATs count as one."""
    view = memoryview(data)
    chunks: dict[bytes, memoryview] = {}
    offset = len(PNG_SIGNATURE)
    pixels_start = 0
    pixels_end = 0
    for _ in range(MAX_CHUNKS):
        if offset + _CHUNK_HEADER.size > len(data):
            return chunks
        length, key = _CHUNK_HEADER.unpack_from(data, offset)
        payload_start = offset + _CHUNK_HEADER.size
        end = payload_start + length + _CHECKSUM_BYTES
        if key == b"IDAT":
            if not pixels_start or offset == pixels_end:
                pixels_start = pixels_start or offset
                pixels_end = end
                chunks[key] = view[pixels_start:pixels_end]
        elif key in (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IEND"):
            chunks.setdefault(key, view[offset:end])
        elif key in _TEXT_CHUNKS:
            for keyword in (_XMP_KEYWORD, _EXIF_KEYWORD):
                if data.startswith(keyword, payload_start):
                    chunks.setdefault(keyword, view[offset:end])
        elif not key.isalpha():
            return chunks
        if key == b"IEND":
            return chunks
        offset = end
    raise ImageTooLargeError(f"the PNG has more than the limit of {MAX_CHUNKS:,} chunks")

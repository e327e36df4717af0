"""WebP, decoded by libwebp."""

import struct

import imagecodecs

from yolomodel.arrays import Pixels, Size
from yolomodel.errors import ImageTooLargeError
from yolomodel.io.color import convert_to_rgb
from yolomodel.io.exif import read_orientation
from yolomodel.io.formats.base import ImageDecoder

MAX_CHUNKS = 100_000

_CHUNK_HEADER = struct.Struct("<4sI")
_FILE_HEADER_BYTES = 12
_FRAME_HEADER_BYTES = 16
_LOSSY = b"VP8 "
_LOSSLESS = b"VP8L"
_CHUNK_TYPES = (_LOSSY, _LOSSLESS, b"VP8X", b"ALPH", b"ANMF", b"EXIF", b"XMP ")
_MAX_METADATA_BYTES = 1 << 18
# A complete bitstream does not decode without this many of its last bytes.
_PADDING_PROBE_BYTES = 16


class WebpDecoder(ImageDecoder):
    """Decodes a still image, or the first frame of an animation."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        file_size = int.from_bytes(data[4:8], "little") + _CHUNK_HEADER.size
        chunks = _index_chunks(memoryview(data)[_FILE_HEADER_BYTES:file_size])
        self._is_animated = b"ANMF" in chunks
        frame_chunks = chunks
        if self._is_animated:
            frame_chunks = _index_chunks(chunks[b"ANMF"][_FRAME_HEADER_BYTES:])
        bitstream_types = [key for key in frame_chunks if key in (_LOSSY, _LOSSLESS)]
        if len(bitstream_types) != 1:
            raise ValueError(f"the WebP has {len(bitstream_types)} bitstreams: expected 1")
        self._bitstream_type = bitstream_types[0]
        self._bitstream = frame_chunks[self._bitstream_type]
        self._has_alpha_chunk = b"ALPH" in frame_chunks
        frame_size = self._read_frame_size()
        self.size = frame_size
        if canvas_header := chunks.get(b"VP8X"):
            self.size = (_read_uint24(canvas_header, 4) + 1, _read_uint24(canvas_header, 7) + 1)
        if frame_size[0] > self.size[0] or frame_size[1] > self.size[1]:
            raise ValueError("the WebP's first frame exceeds the image")
        exif, xmp = (
            bytes(chunks.get(key, b"")[:_MAX_METADATA_BYTES]) for key in (b"EXIF", b"XMP ")
        )
        self.orientation = read_orientation(exif, xmp)

    def decode(self, reduction: int) -> Pixels:
        if self._is_zero_padded():
            raise ValueError("the WebP's bitstream ends in zero padding")
        # An opaque first frame may cover only a part of an animation. The rest is transparent.
        samples = imagecodecs.webp_decode(self._data, index=0, hasalpha=self._is_animated or None)
        return convert_to_rgb(samples, overwrite=True)

    def estimate_bytes(self, reduction: int) -> int:
        bytes_per_pixel = 3
        if self._bitstream_type == _LOSSLESS or self._has_alpha_chunk:
            bytes_per_pixel = 10  # RGBA, libwebp's ARGB buffer, an alpha plane and transform data.
        if self._is_animated:
            bytes_per_pixel = max(bytes_per_pixel, 4) + 8  # The current and the previous frame.
        return bytes_per_pixel * self.pixel_count + len(self._bitstream)

    def _read_frame_size(self) -> Size:
        if self._bitstream_type == _LOSSY:
            width, height = struct.unpack_from("<HH", self._bitstream, 6)
            return width & 0x3FFF, height & 0x3FFF
        (bits,) = struct.unpack_from("<I", self._bitstream, 1)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1

    def _is_zero_padded(self) -> bool:
        """A flat region also encodes as zeros, but then the decoder needs all of them."""
        if any(self._bitstream[-_PADDING_PROBE_BYTES:]):
            return False
        length = max(len(self._bitstream) - _PADDING_PROBE_BYTES, 0) // 2 * 2
        chunk_header = _CHUNK_HEADER.pack(self._bitstream_type, length)
        file_header = _CHUNK_HEADER.pack(b"RIFF", _FILE_HEADER_BYTES + length) + b"WEBP"
        try:
            imagecodecs.webp_decode(file_header + chunk_header + self._bitstream[:length], index=0)
        except imagecodecs.WebpError:
            return False
        return True


def _read_uint24(data: memoryview, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 3], "little")


def _index_chunks(data: memoryview) -> dict[bytes, memoryview]:
    """Return the payload of the first chunk of each relevant type."""
    chunks: dict[bytes, memoryview] = {}
    offset = 0
    for _ in range(MAX_CHUNKS):
        if offset + _CHUNK_HEADER.size > len(data):
            return chunks
        chunk_type, length = _CHUNK_HEADER.unpack_from(data, offset)
        if not any(chunk_type):
            raise ValueError("the WebP ends in zero padding")
        offset += _CHUNK_HEADER.size
        if chunk_type in _CHUNK_TYPES:
            chunks.setdefault(chunk_type, data[offset : offset + length])
        offset += length + length % 2
    raise ImageTooLargeError(f"the WebP has more than the limit of {MAX_CHUNKS:,} chunks")

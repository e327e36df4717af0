"""Decompresses a request body, one bounded chunk at a time."""

import zlib
from collections.abc import Iterator

from yolomodel.errors import MAX_QUOTED_LENGTH
from yoloserve.errors import BadRequestError, UnsupportedEncodingError

_ENCODINGS = (b"gzip", b"x-gzip", b"deflate")
_MAX_CHUNK_BYTES = 256 << 10
_GZIP_FIRST_BYTE = 0x1F
_ZLIB_DEFLATE_METHOD = 8
_DETECT_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Decompressor:
    """Accepts gzip of any number of members, and deflate with or without its zlib header."""

    def __init__(self, encoding: bytes) -> None:
        self._name = encoding[:MAX_QUOTED_LENGTH].decode("latin-1")
        if encoding not in _ENCODINGS:
            raise UnsupportedEncodingError(
                f"unsupported Content-Encoding {self._name!r}: expected gzip or deflate"
            )
        self._stream: zlib._Decompress | None = None

    def decompress(self, data: bytes) -> Iterator[bytes]:
        """Yield the output for the next part of the body."""
        has_output = False
        while data or has_output:
            if not self._stream or self._stream.eof:
                self._stream = zlib.decompressobj(self._select_window_bits(data[0]))
            try:
                chunk = self._stream.decompress(data, _MAX_CHUNK_BYTES)
            except zlib.error as error:
                raise self._create_error(str(error)) from None
            data = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            has_output = len(chunk) == _MAX_CHUNK_BYTES and not self._stream.eof
            yield chunk

    def check_complete(self) -> None:
        if not (self._stream and self._stream.eof):
            raise self._create_error("the data is truncated")

    def _select_window_bits(self, first_byte: int) -> int:
        has_header = first_byte == _GZIP_FIRST_BYTE or first_byte & 0x0F == _ZLIB_DEFLATE_METHOD
        return _DETECT_GZIP_OR_ZLIB if has_header or self._name != "deflate" else -zlib.MAX_WBITS

    def _create_error(self, reason: str) -> BadRequestError:
        return BadRequestError(f"the body does not match Content-Encoding {self._name}: {reason}")

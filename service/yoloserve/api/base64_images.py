"""Decodes base64 images in chunks, so that no step holds the GIL or copies the whole text."""

import binascii
import io
from collections.abc import Buffer, Iterable, Iterator

import orjson

from yolomodel.errors import ImageError

_CHUNK_LENGTH = 64 << 10
_MAX_ESCAPE_LENGTH = len(r"\u0000")
_TO_STANDARD_ALPHABET = bytes.maketrans(b"-_", b"+/")
_IGNORED_CHARACTERS = b" \t\r\n="


def decode_base64(text: str) -> bytes | ImageError:
    """Decode either alphabet, with optional padding, line breaks and `data:` prefix."""
    starts = range(0, len(text), _CHUNK_LENGTH)
    return _decode_chunks(text[start : start + _CHUNK_LENGTH] for start in starts)


def decode_json_base64(literal: Buffer) -> bytes | ImageError:
    """Like `decode_base64`, for an unparsed JSON string with its quotes, such as `msgspec.Raw`."""
    return _decode_chunks(_unescape_chunks(memoryview(literal)[1:-1]))


def _unescape_chunks(content: memoryview) -> Iterator[str]:
    start = 0
    while start < len(content):
        chunk = bytes(content[start : start + _CHUNK_LENGTH])
        is_last = start + len(chunk) == len(content)
        if not is_last and (index := chunk.rfind(b"\\", -_MAX_ESCAPE_LENGTH)) >= 0:
            chunk = chunk[:index]
        start += len(chunk)
        yield orjson.loads(b'"%b"' % chunk) if b"\\" in chunk else chunk.decode("latin-1")


def _decode_chunks(chunks: Iterable[str]) -> bytes | ImageError:
    output = io.BytesIO()
    remainder = b""
    try:
        for index, text in enumerate(chunks):
            if index == 0 and text.startswith(("http://", "https://")):
                return ImageError("the server does not fetch URLs: send the image as base64")
            encoded = text.rpartition(",")[2] if index == 0 and text.startswith("data:") else text
            data = encoded.encode("ascii").translate(_TO_STANDARD_ALPHABET, _IGNORED_CHARACTERS)
            data = remainder + data
            end = len(data) - len(data) % 4
            output.write(binascii.a2b_base64(data[:end], strict_mode=True))
            remainder = data[end:]
        padding = b"=" * (-len(remainder) % 4)
        output.write(binascii.a2b_base64(remainder + padding, strict_mode=True))
    except UnicodeEncodeError, orjson.JSONDecodeError:
        return ImageError("the image is not valid base64: it has characters outside ASCII")
    except binascii.Error as error:
        return ImageError(f"the image is not valid base64: {error}")
    return output.getvalue()

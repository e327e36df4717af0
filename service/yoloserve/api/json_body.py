"""Parses JSON bodies, after reserving the memory that parsing can take."""

import codecs
from collections.abc import Callable, Collection
from functools import partial

import msgspec
import numpy as np
from pydantic import BaseModel

from yolomodel.errors import MAX_QUOTED_LENGTH, OptionError
from yoloserve.api.base64_images import decode_json_base64
from yoloserve.api.body import read_body
from yoloserve.api.context import RequestContext
from yoloserve.api.query import create_unknown_parameter_error
from yoloserve.api.uploads import MAX_FIELD_BYTES, Form, Upload, check_image_count
from yoloserve.api.validation import validate_input
from yoloserve.errors import TooLargeError

MAX_JSON_BYTES = 1 << 20

# Upper bounds for Pydantic, whose worst case is an error for each value.
_PARSED_BYTES_PER_BYTE = 100
_PARSED_BYTES_PER_STRING_BYTE = 8
_PARSED_BYTES_PER_VALUE = 1000
# Parsing up to this much takes less time than switching to a thread.
MAX_INLINE_PARSE_BYTES = 256 << 10
_MAX_INLINE_VALUES = 256
_MAX_PARAMETER_VALUES = 4096
_COUNT_CHUNK_BYTES = 2 << 20


async def read_json[M: BaseModel](
    context: RequestContext,
    schema: type[M],
    max_bytes: int | None = MAX_JSON_BYTES,
    max_values: int | None = None,
) -> M:
    """Read and validate the body. Without `max_bytes`, only `max_body` limits its size."""
    body = await read_body(context, max_bytes)
    value_count = await count_json_values(context, body, max_values)
    parsed_bytes = _PARSED_BYTES_PER_STRING_BYTE * len(body) + _PARSED_BYTES_PER_VALUE * value_count
    await context.reserve_memory(min(parsed_bytes, _PARSED_BYTES_PER_BYTE * len(body)))
    is_small = len(body) <= MAX_INLINE_PARSE_BYTES and value_count <= _MAX_INLINE_VALUES
    return await _run_parser(context, partial(validate_input, schema, body), is_small=is_small)


async def read_json_images(
    context: RequestContext, body: bytes, parameter_names: Collection[str]
) -> Form:
    """Parse `{"images": [...]}`. Its other keys must be in `parameter_names`, and become fields."""
    max_images = context.service.settings.max_images
    await count_json_values(context, body, 2 * max_images + _MAX_PARAMETER_VALUES)
    await context.reserve_memory(estimate_image_parse_bytes(body))
    parse_body = partial(_parse_images, body, max_images, parameter_names)
    return await _run_parser(context, parse_body, is_small=len(body) <= MAX_INLINE_PARSE_BYTES)


def estimate_image_parse_bytes(body: bytes) -> int:
    """The images take 3/4 of their base64. msgspec's buffer for an escaped key takes up to 3/2."""
    return 3 * len(body) // 2 + _PARSED_BYTES_PER_STRING_BYTE * min(len(body), MAX_FIELD_BYTES)


async def count_json_values(context: RequestContext, body: bytes, max_values: int | None) -> int:
    """Return an upper bound of the number of values, which take far more memory than their text."""

    def count_values() -> int:
        characters = np.frombuffer(body, np.uint8)  # Unlike NumPy, `bytes.count` holds the GIL.
        count = 1
        for start in range(0, len(body), _COUNT_CHUNK_BYTES):
            chunk = characters[start : start + _COUNT_CHUNK_BYTES]
            count += sum(int(np.count_nonzero(chunk == mark)) for mark in b",[{")
            if max_values and count > max_values:
                raise TooLargeError(
                    f"the JSON has more than {max_values:,} values; a request may have "
                    f"{context.service.settings.max_images} images"
                )
        return count

    return await _run_parser(context, count_values, is_small=len(body) <= MAX_INLINE_PARSE_BYTES)


async def _run_parser[T](context: RequestContext, parse: Callable[[], T], *, is_small: bool) -> T:
    return parse() if is_small else await context.run_in_thread(parse)


class _ImageList(msgspec.Struct):
    """`Raw` refers to the body. As a `str`, a text with one emoji takes 4 bytes per character."""

    images: list[msgspec.Raw] | None = None


def _parse_images(body: bytes, max_images: int, parameter_names: Collection[str]) -> Form:
    text = memoryview(body)[len(codecs.BOM_UTF8) * body.startswith(codecs.BOM_UTF8) :]
    try:
        images = msgspec.json.decode(text, type=_ImageList).images
        if images is None and len(body) > MAX_FIELD_BYTES:
            raise _create_missing_images_error()
        check_image_count(len(images or ()), max_images)
        if len(body) - sum(map(len, images or ())) > MAX_FIELD_BYTES:
            raise TooLargeError(f"the JSON has over {MAX_FIELD_BYTES:,} bytes outside `images`")
        values = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        if images is None:
            raise _create_missing_images_error()
        del values["images"]
        if unknown_names := values.keys() - parameter_names:
            raise create_unknown_parameter_error(min(unknown_names), ["images", *parameter_names])
        parameters = {name: msgspec.json.decode(value) for name, value in values.items()}
        fields = {
            name: _format_value(item) for name, item in parameters.items() if item is not None
        }
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise OptionError(f"invalid JSON: {str(error)[: 2 * MAX_QUOTED_LENGTH]}") from None
    for index, image in enumerate(images):
        if memoryview(image)[0] != ord('"'):
            raise OptionError(f"images[{index}]: expected a string of base64")
    uploads = [Upload(content=decode_json_base64(image)) for image in images]
    return Form(uploads=uploads, fields=fields)


def _create_missing_images_error() -> OptionError:
    return OptionError('images: required, as in {"images": ["BASE64"]}')


def _format_value(value: object) -> str:
    """Return a JSON value in the syntax of a query parameter."""
    if isinstance(value, dict):
        return ",".join(f"{name}:{item}" for name, item in value.items())
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)

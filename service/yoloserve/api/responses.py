"""JSON responses."""

from collections.abc import Mapping

import orjson
from starlette.responses import Response

_CONTENT_TYPE_HEADER = (b"content-type", b"application/json")


class _JsonResponse(Response):
    """Skips the general header logic of `Response`, which costs more than the serialization."""

    background = None

    def __init__(self, body: bytes, status_code: int) -> None:
        self.body = body
        self.status_code = status_code
        self.raw_headers = [(b"content-length", b"%d" % len(body)), _CONTENT_TYPE_HEADER]


def serialize_json(content: object) -> bytes:
    """`content` may contain NumPy arrays."""
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


def create_json_response(
    content: object, status_code: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    response = _JsonResponse(serialize_json(content), status_code)
    if headers:
        response.headers.update(headers)
    return response

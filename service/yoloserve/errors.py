"""The errors of the HTTP API. Each class owns a status code and an error code."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, ClassVar

from yolomodel import errors
from yolomodel.errors import MAX_QUOTED_LENGTH, YoloError

_MAX_VALIDATION_ERRORS = 3


class HttpError(YoloError):
    """Base class. A subclass inherits any attribute that it does not set."""

    status_code: ClassVar[int] = 500
    code: ClassVar[str] = "internal_error"
    headers: Mapping[str, str] = {}
    log_message: str | None = None
    """Replaces the message in the log, if that contains a filename."""


class BadRequestError(HttpError):
    """The body is not in a format that the route accepts."""

    status_code = 400
    code = "bad_request"


class InvalidImageError(BadRequestError):
    code = "invalid_image"


class UnauthorizedError(HttpError):
    """The API key is missing or incorrect."""

    status_code = 401
    code = "unauthorized"
    headers: Mapping[str, str] = {"WWW-Authenticate": "Bearer"}


class NotFoundError(HttpError):
    """No route matches the path."""

    status_code = 404
    code = "not_found"


class ModelNotFoundError(NotFoundError):
    code = "model_not_found"


class MethodNotAllowedError(HttpError):
    status_code = 405
    code = "method_not_allowed"

    def __init__(self, allowed_methods: str) -> None:
        super().__init__(f"method not allowed: this route accepts {allowed_methods}")
        self.headers = {"Allow": allowed_methods}


class UploadTimeoutError(HttpError):
    status_code = 408
    code = "upload_timeout"
    headers: Mapping[str, str] = {"Connection": "close"}


class TooLargeError(HttpError):
    """The request exceeds a configured limit."""

    status_code = 413
    code = "too_large"


class PixelLimitError(TooLargeError):
    code = "image_too_large"


class UnsupportedMediaTypeError(HttpError):
    status_code = 415
    code = "unsupported_image"


class UnsupportedEncodingError(UnsupportedMediaTypeError):
    code = "unsupported_encoding"
    headers: Mapping[str, str] = {"Accept-Encoding": "gzip, deflate"}


class InvalidParameterError(HttpError):
    status_code = 422
    code = "invalid_parameter"


class HeadersTooLargeError(HttpError):
    status_code = 431
    code = "headers_too_large"


class ClientDisconnectedError(HttpError):
    """Only logs and metrics see this status, which is nginx's."""

    status_code = 499
    code = "client_gone"


class InferenceFailedError(HttpError):
    code = "engine_error"


class UnavailableError(HttpError):
    """The server is shutting down, or its engine has failed."""

    status_code = 503
    code = "unavailable"
    headers: Mapping[str, str] = {"Retry-After": "1"}


class OverloadedError(UnavailableError):
    """The request queue is full."""

    code = "overloaded"


class ConnectionLimitError(UnavailableError):
    code = "connection_limit"


class QueueTimeoutError(UnavailableError):
    code = "deadline_exceeded"


# `yolomodel` has no HTTP dependency, so its errors are translated here.
_HTTP_ERROR_TYPES: dict[type, type[HttpError]] = {
    errors.ImageError: InvalidImageError,
    errors.ImageTooLargeError: PixelLimitError,
    errors.UnsupportedImageError: UnsupportedMediaTypeError,
    errors.OptionError: InvalidParameterError,
    errors.EngineError: InferenceFailedError,
    errors.DeadlineExceededError: QueueTimeoutError,
}


def to_http_error(error: Exception) -> HttpError:
    """Translate any exception. The message of an unexpected one is not disclosed."""
    if isinstance(error, HttpError):
        return error
    for error_type in type(error).__mro__:
        if error_type in _HTTP_ERROR_TYPES:
            return _HTTP_ERROR_TYPES[error_type](str(error))
    return HttpError(f"the server failed with {type(error).__name__}")


def is_unexpected(error: Exception) -> bool:
    """Whether `error` indicates a bug in the server."""
    return not isinstance(error, (HttpError, *_HTTP_ERROR_TYPES))


def release_frames(error: BaseException) -> None:
    """Drop the tracebacks, whose frames would keep a request's images alive."""
    error.__traceback__ = None
    error.__context__ = None
    error.__cause__ = None


def serialize_error(error: Exception) -> dict[str, str]:
    """Return the JSON form of an error: its code and its message."""
    http_error = to_http_error(error)
    return {"code": http_error.code, "message": str(http_error)}


def format_validation_errors(validation_errors: Iterable[Mapping[str, Any]]) -> str:
    """Format the first few Pydantic errors as one line, with field names and without values."""
    lines = []
    for error in islice(validation_errors, _MAX_VALIDATION_ERRORS):
        field_path = "".join(
            f"[{key}]" if isinstance(key, int) else f".{key[:MAX_QUOTED_LENGTH]}"
            for key in error["loc"]
        ).removeprefix(".")
        message = error["msg"].removeprefix("Value error, ")
        lines.append(f"{field_path}: {message}" if field_path else message)
    return "; ".join(lines)

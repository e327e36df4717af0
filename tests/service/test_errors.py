import pytest

from yolomodel import errors as model_errors
from yoloserve import errors


@pytest.mark.parametrize(
    ("base", "status_code", "code"),
    [
        (model_errors.ImageError, 400, "invalid_image"),
        (model_errors.ImageTooLargeError, 413, "image_too_large"),
        (model_errors.UnsupportedImageError, 415, "unsupported_image"),
        (model_errors.OptionError, 422, "invalid_parameter"),
        (model_errors.EngineError, 500, "engine_error"),
        (model_errors.DeadlineExceededError, 503, "deadline_exceeded"),
        (errors.TooLargeError, 413, "too_large"),
        (errors.OverloadedError, 503, "overloaded"),
    ],
)
def test_to_http_error_gives_subclass_status_of_its_parent(base, status_code, code):
    for error_type in (base, type("Subclass", (base,), {})):
        error = errors.to_http_error(error_type("cause"))
        assert (error.status_code, error.code, str(error)) == (status_code, code, "cause")
        assert ("Retry-After" in error.headers) == (status_code == 503)


def test_to_http_error_hides_message_of_unexpected_exception():
    error = errors.to_http_error(ValueError("secret"))
    assert (error.status_code, error.code) == (500, "internal_error")
    assert "secret" not in str(error)

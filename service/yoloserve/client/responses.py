"""Parses responses into typed results and errors."""

import random
from typing import TYPE_CHECKING

import httpx
from pydantic import BaseModel, ValidationError

from yoloserve.schemas.detection import DetectResponse, Failure, Result
from yoloserve.schemas.errors import ErrorResponse, Problem
from yoloserve.schemas.health import Health

if TYPE_CHECKING:
    from yoloserve.schemas.anchors import DiagnoseResponse
    from yoloserve.schemas.model import ModelDescription

_MAX_RETRY_JITTER = 1.5


class ServerError(Exception):
    """The server rejected a request, or failed to complete it."""

    def __init__(self, status: int, problem: Problem) -> None:
        super().__init__(status, problem)
        self.status = status
        self.code = problem.code
        self.message = problem.message

    def __str__(self) -> str:
        return f"{self.status} {self.code}: {self.message}"


def get_retry_delay(response: httpx.Response, retries_left: int) -> float:
    """Return the seconds to wait, or raise `ServerError` if the request must not be retried."""
    if response.status_code != 503 or retries_left <= 0:
        raise _parse_error(response)
    retry_after = response.headers.get("Retry-After", "")
    seconds = int(retry_after) if retry_after.isdecimal() else 1
    return seconds * random.uniform(1, _MAX_RETRY_JITTER)


def _parse_error(response: httpx.Response) -> ServerError:
    try:
        problem = ErrorResponse.model_validate_json(response.content).error
    except ValidationError:  # For example, a proxy's HTML page.
        problem = Problem(code="http_error", message=response.reason_phrase)
    return ServerError(response.status_code, problem)


def parse_results(response: httpx.Response) -> list[Result | Failure]:
    return DetectResponse.model_validate_json(response.content).results


def get_single_result(results: list[Result | Failure]) -> Result:
    [result] = results
    assert isinstance(result, Result)  # If the only image fails, the whole request fails.
    return result


def parse_model(response: httpx.Response) -> ModelDescription:
    from yoloserve.schemas.model import ModelDescription  # It imports `yolomodel`, which is slow.

    return parse_response(response, ModelDescription)


def parse_diagnosis(response: httpx.Response) -> DiagnoseResponse:
    from yoloserve.schemas.anchors import DiagnoseResponse  # It imports `yolomodel` too.

    return parse_response(response, DiagnoseResponse)


def parse_response[M: BaseModel](response: httpx.Response, schema: type[M]) -> M:
    """Return the body of a successful response, or raise `ServerError`."""
    if not response.is_success:
        raise _parse_error(response)
    return schema.model_validate_json(response.content)


def parse_health(response: httpx.Response) -> Health:
    try:
        return Health.model_validate_json(response.content)
    except ValidationError:
        raise _parse_error(response) from None

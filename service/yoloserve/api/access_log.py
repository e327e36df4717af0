"""The access log entry of a request."""

from typing import Any

from yoloserve.api.context import RequestContext
from yoloserve.observability import logs

# An operator needs the client's own text to trace these.
_TRACED_STATUS_CODES = (404, 422)
_MAX_TEXT_LENGTH = 200


def log_request(context: RequestContext, seconds: float) -> None:
    """Only a 404 or a 422 logs text from the client. No entry has a filename or the API key."""
    fields: dict[str, Any] = {
        "request_id": context.request_id.decode(),
        "method": context.scope["method"],
        "route": context.route.label,
        "status": context.status_code,
        "ms": round(1000 * seconds, 2),
    }
    if context.model_name:
        fields["model"] = context.model_name
    is_failure = context.status_code == 500
    if error := context.error:
        fields["error"] = str(error) if is_failure else error.code
        fields |= context.exception_fields
        if context.status_code in _TRACED_STATUS_CODES:
            client = context.scope.get("client")
            fields["client"] = client[0] if client else None
            fields["path"] = _truncate_text(context.path)
            fields["detail"] = _truncate_text(error.log_message or str(error))
    logs.handler.log_request(fields, is_failure=is_failure)


def _truncate_text(text: str) -> str:
    """JSON cannot encode a lone surrogate."""
    return text[:_MAX_TEXT_LENGTH].encode(errors="replace").decode()

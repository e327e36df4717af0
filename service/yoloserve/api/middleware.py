"""The steps that every request passes through, around its route.

They are one ASGI layer, because each further layer costs a measurable part of a small request.
"""

from collections.abc import Awaitable
from dataclasses import dataclass
from functools import partial

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from yoloserve.api.access_log import log_request
from yoloserve.api.auth import authenticate_request, is_authenticated
from yoloserve.api.context import SCOPE_KEY, RequestContext
from yoloserve.api.responses import create_json_response
from yoloserve.api.route_table import RouteTable
from yoloserve.core.service import Service
from yoloserve.errors import is_unexpected, release_frames, to_http_error
from yoloserve.observability.log_formats import describe_exception
from yoloserve.observability.metrics import STAGES

_TOTAL_TIMING_TEMPLATE = b"total;dur=%.2f"
_STAGE_TIMING_TEMPLATE = "".join(f"{stage};dur=%.2f, " for stage in STAGES).encode()
_POLICY_VIOLATION_CODE = 1008


@dataclass
class RequestMiddleware:
    """Authenticates, runs the route, converts errors, adds headers, and records the request."""

    app: ASGIApp
    service: Service
    routes: RouteTable

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        context = RequestContext(self.service, self.routes, scope, receive)
        if scope["type"] != "http":
            if is_authenticated(context):
                return await self.app(scope, receive, send)
            return await send({"type": "websocket.close", "code": _POLICY_VIOLATION_CODE})

        response = None
        try:
            route = context.route
            if route.requires_header_key:
                authenticate_request(context)
            if route.direct_endpoint and scope["method"] == "POST":
                response = await route.direct_endpoint(context)
            else:
                routed_scope = {**scope, SCOPE_KEY: context}
                await self.app(routed_scope, receive, partial(_send_with_headers, context, send))
        except Exception as error:
            response = _handle_error(context, error)
        finally:
            context.reservation.release()
        if response:
            start = {"type": "http.response.start", "status": response.status_code}
            await _send_with_headers(context, send, start | {"headers": response.raw_headers})
            await send({"type": "http.response.body", "body": response.body})
        return _record_request(context)


def _send_with_headers(context: RequestContext, send: Send, message: Message) -> Awaitable[None]:
    """Add `X-Request-ID` and `Server-Timing` as the response starts, and record its status."""
    if message["type"] == "http.response.start":
        context.status_code = message["status"]
        timing = _TOTAL_TIMING_TEMPLATE % (1000 * context.elapsed_seconds)
        if context.stage_seconds:
            milliseconds = tuple([1000 * seconds for seconds in context.stage_seconds])
            timing = _STAGE_TIMING_TEMPLATE % milliseconds + timing
        message["headers"] = [
            *message["headers"],
            (b"x-request-id", context.request_id),
            (b"server-timing", timing),
        ]
    return send(message)


def _handle_error(context: RequestContext, error: Exception) -> Response | None:
    """Return the error's response, or None if another has started."""
    context.error = to_http_error(error)
    if is_unexpected(error):
        context.exception_fields = describe_exception(error)
    release_frames(error)
    if context.status_code:
        return None
    body = context.route.format_error(context.error)
    return create_json_response(body, context.error.status_code, context.error.headers)


def _record_request(context: RequestContext) -> None:
    seconds = context.elapsed_seconds
    metrics = context.service.metrics
    metrics.record_request(context.route.label, context.status_code, seconds)
    if context.error:
        metrics.record_rejection(context.error.code)
    if context.route.is_logged:
        log_request(context, seconds)

"""Health probes and metrics."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request, Response

from yoloserve.api.context import RequestContext
from yoloserve.api.responses import create_json_response
from yoloserve.api.route_table import RouteGroup
from yoloserve.observability import metrics
from yoloserve.schemas.health import Health, State

PROBE_PATHS = frozenset({"/health", "/health/live", "/health/ready"})

_UNHEALTHY: dict[int | str, dict[str, Any]] = {503: {"model": State, "description": "Unhealthy."}}

# Each route's `name` determines its OpenAPI operation id, which generated clients depend on.
router = APIRouter(tags=["Status"])


@router.get(
    "/health",
    name="health",
    summary="Status, model and device",
    response_model=Health,
    responses=_UNHEALTHY,
)
async def get_health(request: Request) -> Response:
    """The device and the precision are the resolved ones, never `auto`."""
    context = RequestContext.from_request(request)
    engine = context.get_engine(allow_failed=True)
    health = Health(
        status=context.service.status,
        model=engine.metadata.name,
        device=engine.config.device,
        precision=engine.config.precision,
        runtime=engine.config.runtime,
        version=request.app.version,
    )
    return create_json_response(health.model_dump(), 200 if health.status == "ok" else 503)


@router.get(
    "/health/live",
    name="live",
    summary="Liveness probe",
    response_model=State,
    responses=_UNHEALTHY,
)
async def check_liveness(request: Request) -> Response:
    """503 once the engine has failed or is hung."""
    status = RequestContext.from_request(request).service.status
    return create_json_response({"status": status}, 503 if status == "failed" else 200)


@router.get(
    "/health/ready",
    name="ready",
    summary="Readiness probe",
    response_model=State,
    responses=_UNHEALTHY,
)
async def check_readiness(request: Request) -> Response:
    """503 once the engine has failed or is hung, and during shutdown."""
    status = RequestContext.from_request(request).service.status
    return create_json_response({"status": status}, 200 if status == "ok" else 503)


@router.get(
    "/metrics",
    name="scrape",
    summary="Prometheus metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}},
)
async def get_metrics(request: Request) -> Response:
    """Summed over all workers."""
    service = RequestContext.from_request(request).service
    # The service's own thread pool is saturated exactly when the metrics matter most.
    text = await asyncio.to_thread(
        service.metrics.render_text, service.models.engines.values(), service.models.list_models()
    )
    return Response(text, media_type=metrics.CONTENT_TYPE)


ROUTES = RouteGroup(
    router=router, public_paths=PROBE_PATHS, unlogged_paths=PROBE_PATHS | {"/metrics"}
)

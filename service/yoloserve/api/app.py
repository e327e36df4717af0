"""Assembles the ASGI application from the routes and the middleware."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from yoloserve.api import openapi
from yoloserve.api.middleware import RequestMiddleware
from yoloserve.api.route_table import RoutePolicy, RouteTable
from yoloserve.api.routes import ROUTE_GROUPS, page
from yoloserve.core.service import Service
from yoloserve.errors import MethodNotAllowedError, NotFoundError

# The docs and the static files must load before they can ask for a key.
_STATIC_POLICIES = {
    "/docs": RoutePolicy(label="/docs", requires_header_key=False),
    "/openapi.json": RoutePolicy(requires_header_key=False),
    "/static/{path:path}": RoutePolicy(requires_header_key=False),
}
_CORS_EXPOSED_HEADERS = ("Retry-After", "Server-Timing", "X-Request-ID", "X-Truncated")


def create_app(service: Service) -> FastAPI:
    """Return the application, which closes `service` on shutdown."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        health_monitor = asyncio.create_task(service.monitor_health())
        yield
        health_monitor.cancel()
        service.close()

    app = FastAPIOffline(
        title="yoloserve",
        summary="Object detection with YOLOv3, and diagnostics that explain a miss.",
        version=version("yoloserve"),
        lifespan=lifespan,
        redoc_url=None,
        redirect_slashes=False,
        static_url="/static/docs",
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={HTTPException: _raise_routing_error},
    )
    for group in ROUTE_GROUPS:
        app.include_router(group.router)
    app.mount("/static", StaticFiles(directory=page.STATIC_DIRECTORY))
    openapi.finalize_document(app, requires_api_key=service.settings.api_key is not None)
    routes = RouteTable(ROUTE_GROUPS, _STATIC_POLICIES)
    app.add_middleware(RequestMiddleware, service=service, routes=routes)
    if origins := service.settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=_CORS_EXPOSED_HEADERS,
        )
    return app


async def _raise_routing_error(request: Request, error: HTTPException) -> Response:
    if error.status_code == 405:
        raise MethodNotAllowedError((error.headers or {}).get("Allow", "GET"))
    raise NotFoundError("no such route: /docs lists all routes")

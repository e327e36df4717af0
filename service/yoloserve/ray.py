"""The server as a Ray Serve application, with the engines of all models in each replica."""

import os
from typing import Any

from fastapi import FastAPI
from pydantic import PositiveInt
from ray import serve

from yolomodel.errors import EngineError, OptionError
from yolomodel.io.process_settings import configure_image_libraries
from yoloserve.api import create_app
from yoloserve.core.model_loader import LocalModelRegistry
from yoloserve.core.model_registry import ModelRecord, ReloadError
from yoloserve.core.service import Service
from yoloserve.observability import logs
from yoloserve.settings import Settings

# Applies to a cluster that this process starts after importing this module.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

_HEALTH_CHECK_INTERVAL_SECONDS = 2


class RaySettings(Settings):
    """Ray's proxy owns the listening socket, so `host`, `port` and `workers` have no effect."""

    replicas: PositiveInt = 2
    cpus: PositiveInt = 1
    """The number of CPUs that each replica reserves and uses."""


class ReplicaModelRegistry(LocalModelRegistry):
    """Rejects a reload, which would reach only one replica."""

    async def reload_model(self, name: str) -> ModelRecord:
        self.get_record(name)  # It raises for an unknown name.
        raise ReloadError("reload is unavailable on Ray Serve: deploy the application again")


class Replica:
    """The engines, and the ASGI application that serves them."""

    def __init__(self, settings: RaySettings) -> None:
        # Ray reserves CPUs but does not enforce the limit. `get_cpu_count` reads this variable.
        os.environ["LOKY_MAX_CPU_COUNT"] = str(settings.cpus)
        configure_image_libraries()
        logs.configure_logging(settings.log_level)
        self._service = Service(settings, ReplicaModelRegistry(settings), settings.cpus)
        self._service.metrics.track_process(self._service.ledger)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self._service)

    async def check_health(self) -> None:
        """Raise if any model has failed: only a new replica can restore it."""
        models = self._service.models
        if reason := models.get_failure_reason():
            raise EngineError(reason)
        for record in models.list_models():
            if not record.is_serving:
                raise EngineError(f"model {record.name} has failed: {record.last_error}")


def build(arguments: dict[str, Any]) -> serve.Application:
    """Build the application from `RaySettings` fields, which override `YOLOSERVE_*` variables.

    Users' Serve configs refer to this function by name, as `import_path: yoloserve.ray:build`.
    """
    settings = RaySettings(**arguments)
    if settings.device == "auto":
        raise OptionError(
            "invalid device 'auto': Ray reserves GPUs before a replica starts, "
            "so specify cpu, cuda or tensorrt"
        )
    deployment = serve.deployment(
        name="yoloserve",
        num_replicas=settings.replicas,
        ray_actor_options={"num_cpus": settings.cpus, "num_gpus": int(settings.device != "cpu")},
        # Ray's default of 5 would prevent full batches, and its default queue is unbounded.
        max_ongoing_requests=settings.max_queue,
        max_queued_requests=settings.max_queue,
        backpressure_config={"retry_after_s": 1},
        health_check_period_s=_HEALTH_CHECK_INTERVAL_SECONDS,
        graceful_shutdown_timeout_s=settings.upload_timeout + settings.queue_timeout + 1,
        logging_config={"enable_access_log": False},
    )
    return deployment(serve.ingress()(Replica)).bind(settings)

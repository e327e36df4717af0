"""The detection call that every protocol adapts, and the state that all routes share."""

import asyncio
import logging
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from yolomodel.inference.engine_client import EngineClient
from yolomodel.inference.pipeline import InferenceResult, Pipeline
from yolomodel.inference.request import CancellationToken, InferenceRequest
from yolomodel.inference.stage_runner import Cost, StageRunner
from yoloserve.core.admission import AdmissionController
from yoloserve.core.memory_budget import ServerMemoryBudget
from yoloserve.core.memory_ledger import MemoryLedger
from yoloserve.core.model_registry import ModelRegistry
from yoloserve.core.watchdog import Watch, Watchdog
from yoloserve.errors import (
    HttpError,
    QueueTimeoutError,
    UnavailableError,
    is_unexpected,
    release_frames,
)
from yoloserve.observability.metrics import Metrics
from yoloserve.schemas.health import Status
from yoloserve.settings import Settings

logger = logging.getLogger(__name__)

_HEALTH_CHECK_INTERVAL_SECONDS = 0.5
# The engine drops an image at its deadline. One that it has started may finish within this time.
_DEADLINE_GRACE_SECONDS = 1.0
# With one thread, a small task would wait for a large one.
_MIN_THREAD_COUNT = 2
# While a thread runs Python code, each system call of the event loop waits this long for the GIL.
_BUSY_SWITCH_INTERVAL_SECONDS = 0.0005


class Service:
    """One per serving process. Use it on the event loop only."""

    def __init__(
        self,
        settings: Settings,
        models: ModelRegistry[Any],
        cpu_count: int,
        *,
        metrics: Metrics | None = None,
        ledger: MemoryLedger | None = None,
    ) -> None:
        """`cpu_count` is the number of cores that this process may keep busy.

        A worker passes the `metrics` and the `ledger` that it shares with the others.
        """
        self.settings = settings
        self.models: ModelRegistry = models
        self.metrics = metrics or Metrics()
        self.ledger = ledger or MemoryLedger.create_local(settings)
        self.memory_budget = ServerMemoryBudget(self.ledger, settings.max_queue)
        self.admission = AdmissionController(settings, self.memory_budget, self.ledger.worker_count)
        self.watchdog = Watchdog()
        self.is_stopping = False
        self._stage_runner = StageRunner(cpu_count)
        self._pipeline = Pipeline(self._stage_runner, self.memory_budget, settings.max_pixels)
        self._thread_pool = ThreadPoolExecutor(max(cpu_count, _MIN_THREAD_COUNT), "service")
        self._thread_task_count = 0
        self._default_switch_interval = sys.getswitchinterval()
        self._failure_reason: str | None = None

    @property
    def status(self) -> Status:
        if self._failure_reason:
            return "failed"
        return "stopping" if self.is_stopping else "ok"

    @property
    def model_names(self) -> list[str]:
        """A reload can rename a model that is served alone."""
        return list(self.models.engines)

    def check_queue_capacity(self) -> None:
        """Raise if no model could admit an image, so that an overload costs no upload."""
        queues = self.admission.images
        for name in self.model_names:
            if queues[name].has_capacity(1, is_small=True):
                return
        queues[self.model_names[0]].check_capacity(1, is_small=True)

    async def detect(
        self,
        engine: EngineClient,
        requests: Sequence[InferenceRequest],
        on_delay: Callable[[], None],
        queue_seconds: float = 0,
    ) -> list[InferenceResult | Exception]:
        """Return each request's result or error, in order.

        `on_delay` is called periodically while the results take longer than usual.
        `queue_seconds` is the time that the requests have waited already.

        Raises:
            UnavailableError: The engine has already failed.
        """
        if self._failure_reason:
            raise UnavailableError(self._failure_reason)
        self.metrics.queue_depth.inc(len(requests))
        try:
            if len(requests) == 1:  # `gather` would create a task.
                return [await self._run_request(engine, requests[0], on_delay, queue_seconds)]
            return await asyncio.gather(
                *(
                    self._run_batch_request(engine, request, on_delay, queue_seconds)
                    for request in requests
                )
            )
        finally:
            self.metrics.queue_depth.dec(len(requests))

    async def run_in_thread[T](self, function: Callable[[], T]) -> T:
        """Run parsing, formatting or drawing that would block the event loop."""
        self._thread_task_count += 1
        sys.setswitchinterval(_BUSY_SWITCH_INTERVAL_SECONDS)
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread_pool, function)
        finally:
            self._thread_task_count -= 1
            if not self._thread_task_count:
                sys.setswitchinterval(self._default_switch_interval)

    async def run_in_time_slice[T](self, function: Callable[[], T]) -> T:
        """Run a `function` that holds the GIL for about a millisecond, between other requests."""
        return await self._stage_runner.run(Cost.GIL_BOUND, function)

    async def monitor_health(self) -> None:
        """Wait until an engine fails, then set `status`, which aborts the calls of `detect`."""
        while not (reason := self.models.get_failure_reason()):
            await asyncio.sleep(_HEALTH_CHECK_INTERVAL_SECONDS)
        self._failure_reason = reason

    def close(self) -> None:
        """Stop the threads. The registry belongs to the caller, and stays open."""
        self._stage_runner.close()
        self._thread_pool.shutdown()

    async def _run_request(
        self,
        engine: EngineClient,
        request: InferenceRequest,
        on_delay: Callable[[], None],
        queue_seconds: float,
    ) -> InferenceResult | Exception:
        name = engine.metadata.name
        try:
            with Watch(self.watchdog, partial(self._check_request, name, request.token, on_delay)):
                result = await self._pipeline.run(request, engine)
        except Exception as error:
            if is_unexpected(error):
                logger.error("unexpected exception", exc_info=error, extra={"model": name})
            release_frames(error)
            return error
        if queue_seconds:
            result = replace(result, queue_seconds=result.queue_seconds + queue_seconds)
        self.metrics.record_image(result, name)
        return result

    async def _run_batch_request(
        self,
        engine: EngineClient,
        request: InferenceRequest,
        on_delay: Callable[[], None],
        queue_seconds: float,
    ) -> InferenceResult | Exception:
        """Drop the candidates, which would stay unreserved until the last image is complete."""
        result = await self._run_request(engine, request, on_delay, queue_seconds)
        if isinstance(result, Exception) or request.return_logits:
            return result
        return replace(result, engine_outputs=())

    def _check_request(
        self, model_name: str, token: CancellationToken, on_delay: Callable[[], None], _: float
    ) -> HttpError | None:
        """Return the reason to stop waiting for an engine that may never respond."""
        on_delay()
        if self._failure_reason:
            return UnavailableError(self._failure_reason)
        for record in self.models.list_models():  # After a reload, none may have this name.
            if record.name == model_name and not record.is_serving:
                return UnavailableError(f"model {model_name} has failed: {record.last_error}")
        if time.monotonic() > token.deadline + _DEADLINE_GRACE_SECONDS:
            return QueueTimeoutError(
                f"the image had no result within queue_timeout={self.settings.queue_timeout:g} s"
            )
        return None

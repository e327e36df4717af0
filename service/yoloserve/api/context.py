"""The state of one HTTP request, and its calls to the service."""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence

from starlette.requests import Request
from starlette.types import Receive, Scope

from yolomodel.inference.engine_client import EngineClient
from yolomodel.inference.pipeline import InferenceResult
from yolomodel.inference.request import CancellationToken, InferenceRequest, Options
from yoloserve.api.route_table import RouteTable
from yoloserve.core.admission import Reservation
from yoloserve.core.service import Service
from yoloserve.errors import ClientDisconnectedError, HttpError
from yoloserve.observability.metrics import STAGES, get_stage_seconds

SCOPE_KEY = "yoloserve.context"

_VALID_REQUEST_ID = re.compile(rb"[\w.:-]{1,64}")
_QUEUE_STAGE_INDEX = STAGES.index("queue")
# Formatting more detections than this takes too long for the event loop.
_MAX_INLINE_DETECTIONS = 600
# An upper bound of the peak memory of its Python objects and its JSON.
_BYTES_PER_FORMATTED_DETECTION = 3000


class RequestContext:
    """Created by `RequestMiddleware`, and shared with the route."""

    def __init__(
        self, service: Service, routes: RouteTable, scope: Scope, receive: Receive
    ) -> None:
        self.service = service
        self.receive = receive
        self.scope = scope
        self.start_time = time.monotonic()
        self.path = _normalize_path(scope, service.settings.root_path)
        """Without the root path."""
        self.route = routes.get_policy(self.path)
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.query_string: bytes = scope["query_string"]
        self.reservation = Reservation(service.admission)
        self.request_id = self.headers.get(b"x-request-id", b"")
        if not (self.request_id and _VALID_REQUEST_ID.fullmatch(self.request_id)):
            self.request_id = b"%016x" % random.getrandbits(64)
        self.model_name: str | None = None
        """Set by `get_engine`."""
        self.status_code = 0
        """0 until the response has started."""
        self.error: HttpError | None = None
        self.exception_fields: Mapping[str, object] = {}
        """The log fields of an unexpected exception."""
        self.stage_seconds: Sequence[float] = ()
        """The slowest image's time in each stage, after `detect`."""
        self._memory_wait_seconds = 0.0

    @staticmethod
    def from_request(request: Request) -> RequestContext:
        context: RequestContext = request.scope[SCOPE_KEY]
        return context

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    @property
    def path_parameters(self) -> dict[str, str]:
        """The values of the route template's parameters, also where the router is bypassed."""
        match = self.route.pattern and self.route.pattern.fullmatch(self.path)
        return match.groupdict() if match else {}

    def get_engine(self, name: str | None = None, *, allow_failed: bool = False) -> EngineClient:
        """Return the model `name`, or the default. Call it after the upload, which may be slow."""
        engine = self.service.models.get_engine(name or None, allow_failed=allow_failed)
        self.model_name = engine.metadata.name
        return engine

    async def reserve_memory(self, byte_count: int) -> None:
        """Wait for bytes of the memory budget, and hold them until the route returns."""
        start_time = time.monotonic()
        await self.reservation.reserve_memory(byte_count, self._create_token())
        wait_seconds = time.monotonic() - start_time
        if self.stage_seconds:
            self.stage_seconds = [*self.stage_seconds]
            self.stage_seconds[_QUEUE_STAGE_INDEX] += wait_seconds
        else:
            self._memory_wait_seconds += wait_seconds

    async def run_formatter[T](self, formatter: Callable[[], T], detection_count: int) -> T:
        """Return `formatter()`. For many detections, it runs on a thread, within the budget."""
        if detection_count <= _MAX_INLINE_DETECTIONS:
            return formatter()
        await self.reserve_memory(_BYTES_PER_FORMATTED_DETECTION * detection_count)
        return await self.service.run_in_thread(formatter)

    def run_in_thread[T](self, function: Callable[[], T]) -> Awaitable[T]:
        """Run CPU-bound work on the thread pool. Admission control counts it as one image."""
        if not self.reservation.image_count:
            self.reservation.admit_images(1, model=None)
        return self.service.run_in_thread(function)

    async def detect(
        self,
        engine: EngineClient,
        images: Sequence[bytes],
        options: Options,
        *,
        return_logits: bool = False,
    ) -> list[InferenceResult | Exception]:
        """Return each image's result or error. A disconnect cancels the images still queued."""
        service = self.service
        self.reservation.convert_working_memory()
        self.reservation.admit_images(len(images), engine.metadata.name, len(service.model_names))
        token = self._create_token()
        requests = [
            InferenceRequest(image=image, options=options, token=token, return_logits=return_logits)
            for image in images
        ]
        watcher = _DisconnectWatcher(self.receive, token)
        try:
            results = await service.detect(
                engine, requests, watcher.start, self._memory_wait_seconds
            )
        finally:
            watcher.stop()
        if token.is_canceled:
            raise ClientDisconnectedError("the client disconnected")
        timings = [get_stage_seconds(item) for item in results if isinstance(item, InferenceResult)]
        self.stage_seconds = (
            timings[0] if len(timings) == 1 else [*map(max, zip(*timings, strict=True))]
        )
        return results

    async def detect_one(
        self, engine: EngineClient, image: bytes, options: Options, *, return_logits: bool = False
    ) -> InferenceResult:
        """Like `detect` for a single image, but raise its error."""
        [result] = await self.detect(engine, [image], options, return_logits=return_logits)
        if isinstance(result, Exception):
            raise result
        return result

    def _create_token(self) -> CancellationToken:
        return CancellationToken(time.monotonic() + self.service.settings.queue_timeout)


def _normalize_path(scope: Scope, configured_root_path: str) -> str:
    """Return the route's path, and rewrite `scope` so that the router sees the same one.

    A proxy may or may not remove the root path. A trailing slash is ignored, because a redirect
    cannot know the scheme and the host that the client used.
    """
    root_path: str = configured_root_path or scope.get("root_path", "")
    path: str = scope["path"]
    if root_path and f"{path}/".startswith(f"{root_path}/"):
        path = path.removeprefix(root_path)
    path = path.rstrip("/") or "/"
    scope["root_path"] = root_path
    scope["path"] = root_path + path
    return path


class _DisconnectWatcher:
    """Cancels `token` if the client disconnects. Only slow requests start its task."""

    __slots__ = ("_receive", "_task", "_token")

    def __init__(self, receive: Receive, token: CancellationToken) -> None:
        self._receive = receive
        self._token = token
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = self._task or asyncio.create_task(self._wait_for_disconnect())

    def stop(self) -> None:
        if self._task:
            self._task.cancel()
            self._task = None

    async def _wait_for_disconnect(self) -> None:
        await self._receive()  # After the body, the only possible message is `http.disconnect`.
        self._token.cancel()

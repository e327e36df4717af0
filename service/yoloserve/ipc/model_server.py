"""The engine process's side of `RemoteModelRegistry`: it publishes models and serves reloads."""

import asyncio
import itertools
import mmap
from collections.abc import Sequence
from weakref import WeakKeyDictionary, WeakValueDictionary

from yolomodel.inference.engine_client import InProcessEngineClient
from yolomodel.inference.scheduler import Scheduler
from yoloserve.core.model_lifecycle import LocalModel
from yoloserve.core.model_loader import LocalModelRegistry
from yoloserve.errors import HttpError, UnavailableError
from yoloserve.ipc.channel import Channel
from yoloserve.ipc.engine_server import EngineServer
from yoloserve.ipc.messages import (
    HEARTBEAT_INTERVAL_SECONDS,
    MAX_MISSED_HEARTBEATS,
    EngineRequest,
    Heartbeat,
    Message,
    ModelLoaded,
    ModelReleased,
    ModelsApplied,
    ModelsChanged,
    ReloadRequest,
    ReloadResponse,
    WorkerConfig,
)

_POLL_INTERVAL_SECONDS = 0.005


class WorkerSession:
    """The state of one worker's channel. Only the `ModelServer`'s event loop changes it."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.is_ready = False
        """True from the worker's first heartbeat until the channel closes."""
        self.heartbeat_count = 0
        self.missed_heartbeat_count = 0
        """Unlike a timestamp, it does not advance while the whole server is paused."""
        self.applied_version = 0
        self.engines: dict[int, InProcessEngineClient] = {}
        """By model id. These references keep a replaced model loaded while the worker uses it."""

    @property
    def is_responsive(self) -> bool:
        return self.is_ready and self.missed_heartbeat_count <= MAX_MISSED_HEARTBEATS


class ModelServer:
    """Serves the models of a `LocalModelRegistry` to all workers, on `loop`."""

    def __init__(
        self, models: LocalModelRegistry, config: WorkerConfig, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.loop = loop
        self._registry = models
        self._config = config
        self._sessions: set[WorkerSession] = set()
        self._models: Sequence[LocalModel] = ()
        self._version = 0
        self._model_id_counter = itertools.count()
        self._model_ids: WeakKeyDictionary[InProcessEngineClient, int] = WeakKeyDictionary()
        self._schedulers: WeakValueDictionary[int, Scheduler] = WeakValueDictionary()
        self._reload_tasks: set[asyncio.Task[None]] = set()
        models.subscribe(self._schedule_publish)
        loop.call_soon_threadsafe(self._send_heartbeats)

    async def serve_worker(self, session: WorkerSession, memory: mmap.mmap) -> None:
        """Run until the worker disconnects. `memory` is its shared memory pool."""
        engine_server = EngineServer(session.channel, memory, self._schedulers)

        def handle_messages(messages: list[Message]) -> None:
            engine_server.handle_messages(messages)
            self._handle_control_messages(session, messages)

        self._sessions.add(session)
        self._send_models(session)
        session.channel.send(self._config)
        try:
            await session.channel.run(handle_messages)
        finally:
            self._sessions.remove(session)
            session.is_ready = False
            session.engines.clear()
            engine_server.abort_all()

    def _handle_control_messages(self, session: WorkerSession, messages: list[Message]) -> None:
        for message in messages:
            match message:
                case EngineRequest():  # The most frequent message skips the other checks.
                    pass
                case Heartbeat():
                    session.is_ready = True
                    session.heartbeat_count += 1
                    session.missed_heartbeat_count = 0
                case ModelsApplied():
                    session.applied_version = message.version
                case ModelReleased():
                    del session.engines[message.model_id]
                case ReloadRequest():
                    task = self.loop.create_task(self._serve_reload(session, message))
                    self._reload_tasks.add(task)
                    task.add_done_callback(self._reload_tasks.discard)

    def _send_heartbeats(self) -> None:
        for session in self._sessions:
            session.missed_heartbeat_count += 1
            session.channel.send(Heartbeat())
        self.loop.call_later(HEARTBEAT_INTERVAL_SECONDS, self._send_heartbeats)

    def _schedule_publish(self, models: Sequence[LocalModel]) -> None:
        self.loop.call_soon_threadsafe(self._publish_models, models)

    def _publish_models(self, models: Sequence[LocalModel]) -> None:
        for model in models:
            if model.engine not in self._model_ids:
                model_id = self._model_ids[model.engine] = next(self._model_id_counter)
                self._schedulers[model_id] = model.engine.scheduler
        self._models = models
        self._version += 1
        for session in self._sessions:
            self._send_models(session)

    def _send_models(self, session: WorkerSession) -> None:
        engines = {self._model_ids[model.engine]: model.engine for model in self._models}
        session.engines |= engines
        models = [
            ModelLoaded(
                name=engine.metadata.name,
                model_id=model_id,
                metadata=engine.metadata,
                config=engine.config,
            )
            for model_id, engine in engines.items()
        ]
        records = [model.record for model in self._models]
        session.channel.send(ModelsChanged(version=self._version, models=models, records=records))

    async def _serve_reload(self, session: WorkerSession, request: ReloadRequest) -> None:
        response = ReloadResponse(request_id=request.request_id)
        try:
            response.record = await self._registry.reload_model(request.name)
        except HttpError as error:
            response.is_canceled = isinstance(error, UnavailableError)
            response.message = str(error)
        # The result was published before the reload completed. An unresponsive worker receives no
        # connections until it replies to a heartbeat, which follows the result on its channel.
        version = self._version
        while any(item.is_responsive and item.applied_version < version for item in self._sessions):
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        session.channel.send(response)

"""A worker's view of the models in the engine process."""

import asyncio
import itertools
import weakref
from collections.abc import Callable

from yoloserve.core.model_registry import ModelRecord, ModelRegistry, RegisteredModel, ReloadError
from yoloserve.errors import UnavailableError
from yoloserve.ipc.channel import Channel
from yoloserve.ipc.engine_client import EngineConnection, RemoteEngineClient
from yoloserve.ipc.messages import (
    EngineFailed,
    EngineResponse,
    ErrorResponse,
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
from yoloserve.ipc.shared_memory import SharedMemoryPool


class RemoteModelRegistry(ModelRegistry[RemoteEngineClient]):
    """Mirrors the engine process's registry, from the messages on `channel`."""

    def __init__(self, channel: Channel, pool: SharedMemoryPool) -> None:
        super().__init__()
        self.heartbeat_callback: Callable[[], None] = lambda: None
        """Called for each heartbeat of the engine process."""
        self._channel = channel
        self._connection = EngineConnection(channel, pool)
        self._engines_by_id: dict[int, RemoteEngineClient] = {}
        self._reload_ids = itertools.count()
        self._pending_reloads: dict[int, asyncio.Future[ModelRecord]] = {}
        self._config: WorkerConfig | None = None
        self._startup_finished = asyncio.Event()

    async def receive_messages(self) -> None:
        """Run until the engine process disconnects, which is a failure."""
        try:
            await self._channel.run(self._handle_messages)
        finally:
            self.record_failure("the engine process has exited")
            self._startup_finished.set()

    async def wait_for_config(self) -> WorkerConfig | None:
        """Return once every model is registered, or None if the engine process exits first."""
        await self._startup_finished.wait()
        return self._config

    async def reload_model(self, name: str) -> ModelRecord:
        self.get_record(name)  # It raises for an unknown name.
        if reason := self.get_failure_reason():
            raise UnavailableError(reason)
        request_id = next(self._reload_ids)
        future: asyncio.Future[ModelRecord] = asyncio.get_running_loop().create_future()
        self._pending_reloads[request_id] = future
        self._channel.send(ReloadRequest(request_id=request_id, name=name))
        try:
            return await future
        finally:
            del self._pending_reloads[request_id]

    def record_failure(self, reason: str) -> None:
        super().record_failure(reason)
        for future in self._pending_reloads.values():
            if not future.done():
                future.set_exception(UnavailableError(reason))

    def _handle_messages(self, messages: list[Message]) -> None:
        for message in messages:
            match message:
                case EngineResponse() | ErrorResponse():
                    self._connection.handle_response(message)
                case Heartbeat():
                    self.heartbeat_callback()
                case ModelsChanged():
                    self._apply_models(message)
                case ReloadResponse():
                    self._complete_reload(message)
                case WorkerConfig():
                    self._config = message
                    self._startup_finished.set()
                case EngineFailed():
                    self.record_failure(message.reason)

    def _apply_models(self, message: ModelsChanged) -> None:
        self._engines_by_id = {
            model.model_id: self._engines_by_id.get(model.model_id) or self._create_engine(model)
            for model in message.models
        }
        self._set_models(
            RegisteredModel(engine=engine, record=record)
            for engine, record in zip(self._engines_by_id.values(), message.records, strict=True)
        )
        self._channel.send(ModelsApplied(version=message.version))

    def _create_engine(self, model: ModelLoaded) -> RemoteEngineClient:
        engine = RemoteEngineClient(self._connection, model)
        released = ModelReleased(model_id=model.model_id)
        weakref.finalize(engine, self._channel.send, released).atexit = False
        return engine

    def _complete_reload(self, response: ReloadResponse) -> None:
        future = self._pending_reloads.get(response.request_id)
        if future is None or future.done():
            return
        if response.record:
            future.set_result(response.record)
        else:
            error_type = UnavailableError if response.is_canceled else ReloadError
            future.set_exception(error_type(response.message))

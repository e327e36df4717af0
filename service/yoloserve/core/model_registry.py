"""Maps model names to engine clients. Routes reach a model only through a registry."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from yolomodel.errors import MAX_QUOTED_LENGTH
from yolomodel.inference.engine_client import EngineClient
from yoloserve.errors import HttpError, ModelNotFoundError, UnavailableError


class ReloadError(HttpError):
    """The configured file cannot serve, so the previous model remains in service."""

    status_code = 409
    code = "reload_failed"


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """The state of one served model."""

    name: str
    default: bool
    sha256: str
    """Of the file that is loaded, as `sha256sum` prints it."""
    loaded_at: datetime
    device: str
    precision: str
    last_error: str | None = None
    """The reason that the engine or the latest reload failed. A successful reload clears it."""
    is_serving: bool = True
    """False from an engine failure until a reload succeeds."""
    reload_count: int = 0
    failed_reload_count: int = 0


@dataclass(frozen=True, kw_only=True)
class RegisteredModel[E: EngineClient = EngineClient]:
    """An entry of the registry. `engine.metadata.name` equals `record.name`."""

    engine: E
    record: ModelRecord


class ModelRegistry[E: EngineClient = EngineClient](ABC):
    """The models that a process serves. Any thread may read it, and one at a time may write.

    `LocalModelRegistry` loads models in this process. A worker's `RemoteModelRegistry` mirrors it.
    """

    def __init__(self) -> None:
        self._models: Mapping[str, RegisteredModel[E]] = {}
        self._failure_reason: str | None = None

    @property
    def engines(self) -> Mapping[str, E]:
        """A snapshot by name, including failed models. The first entry is the default model."""
        return {name: model.engine for name, model in self._models.items()}

    def get_engine(self, name: str | None = None, *, allow_failed: bool = False) -> E:
        """Return the model called `name`, or the default model.

        After a reload replaces it, the client remains usable while it is referenced, for at most
        `queue_timeout` seconds.

        Raises:
            ModelNotFoundError: No model is called `name`.
            UnavailableError: The model has failed, and `allow_failed` is false.
        """
        model = self._get_model(name)
        record = model.record
        if not (record.is_serving or allow_failed):
            raise UnavailableError(f"model {record.name} has failed: {record.last_error}")
        return model.engine

    def get_record(self, name: str | None = None) -> ModelRecord:
        """Return the state of the model called `name`, or of the default model."""
        return self._get_model(name).record

    def list_models(self) -> list[ModelRecord]:
        """Return the state of every model, in the configured order."""
        return [model.record for model in self._models.values()]

    @abstractmethod
    async def reload_model(self, name: str) -> ModelRecord:
        """Load the model's configured file again. Return once every worker serves it.

        Raises:
            ModelNotFoundError: No model is called `name`.
            ReloadError: The file failed to load, or to pass the self-test.
            UnavailableError: The server is shutting down.
        """

    def get_failure_reason(self) -> str | None:
        """Return the reason that no model can serve any more, or None. This is permanent."""
        return self._failure_reason

    def record_failure(self, reason: str) -> None:
        """Mark the whole registry as failed. The first reason is kept."""
        self._failure_reason = self._failure_reason or reason

    def _set_models(self, models: Iterable[RegisteredModel[E]]) -> None:
        self._models = {model.record.name: model for model in models}

    def _get_model(self, name: str | None) -> RegisteredModel[E]:
        models = self._models
        if name is None:
            return next(iter(models.values()))
        if name not in models:
            raise ModelNotFoundError(
                f"unknown model {name[:MAX_QUOTED_LENGTH]!r}: expected one of {', '.join(models)}"
            )
        return models[name]

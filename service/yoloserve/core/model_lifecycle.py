"""Loads and unloads one model whose engine runs in this process."""

import hashlib
import threading
import weakref
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from queue import Empty, SimpleQueue

from yolomodel.errors import DeviceError, ModelError, OptionError
from yolomodel.inference.engine_client import InProcessEngineClient
from yolomodel.inference.loading import start_scheduler
from yolomodel.inference.scheduler import Scheduler
from yolomodel.model_zoo import resolve_model_path
from yoloserve.core.allocator import release_freed_memory
from yoloserve.core.model_registry import ModelRecord, RegisteredModel
from yoloserve.core.model_sources import ModelSource
from yoloserve.settings import Settings

type LocalModel = RegisteredModel[InProcessEngineClient]


def load_model(source: ModelSource, settings: Settings, *, is_default: bool) -> LocalModel:
    """Return the model once it has passed its self-test."""
    path = resolve_model_path(source.location)
    while True:
        sha256 = _hash_file(path)
        with release_freed_memory():
            scheduler = _start_scheduler(path, settings, source.location)
            if _hash_file(path) == sha256:
                break
            scheduler.close()  # The file was replaced, so the hash may describe another model.
    engine = InProcessEngineClient(scheduler)
    if source.name:
        engine.metadata = engine.metadata.model_copy(update={"name": source.name})
    record = ModelRecord(
        name=engine.metadata.name,
        default=is_default,
        sha256=sha256,
        loaded_at=datetime.now(UTC),
        device=engine.config.device,
        precision=engine.config.precision,
    )
    return RegisteredModel(engine=engine, record=record)


def is_model_current(record: ModelRecord, source: ModelSource) -> bool:
    """Return whether the model has no error, and its file is the one that was loaded."""
    path = resolve_model_path(source.location)
    return record.last_error is None and record.sha256 == _hash_file(path)


def schedule_unload(model: LocalModel, timeout: float) -> None:
    """Stop the model once nothing references its engine, or else after `timeout` seconds."""
    scheduler = model.engine.scheduler
    # A hung scheduler never closes, and must not leave the allocator in its slower mode.
    allocator_context = release_freed_memory() if model.record.is_serving else nullcontext()
    released: SimpleQueue[None] = SimpleQueue()  # Unlike an `Event`, it is safe in a finalizer.
    weakref.finalize(model.engine, released.put, None).atexit = False

    def unload_model() -> None:
        with suppress(Empty):
            released.get(timeout=timeout)
        with allocator_context:
            scheduler.close()

    threading.Thread(target=unload_model, name="unload", daemon=True).start()


def _start_scheduler(path: Path, settings: Settings, location: str) -> Scheduler:
    try:
        return start_scheduler(
            path,
            settings.device,
            settings.precision,
            max_batch=settings.max_batch,
            input_size=settings.size,
        )
    except (DeviceError, OptionError) as error:  # Unlike a `ModelError`, these omit the file.
        raise type(error)(f"cannot serve {location}: {error}") from error


def _hash_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}") from error

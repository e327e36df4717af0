"""The registry of the process that runs the engines. It monitors and hot-reloads them."""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from yolomodel.errors import YoloError, summarize_error
from yolomodel.inference.engine_client import InProcessEngineClient
from yoloserve.core.model_lifecycle import LocalModel, is_model_current, load_model, schedule_unload
from yoloserve.core.model_registry import ModelRecord, ModelRegistry, ReloadError
from yoloserve.core.model_reloads import ReloadQueue
from yoloserve.core.model_sources import check_unique_names, parse_model_sources
from yoloserve.errors import UnavailableError
from yoloserve.settings import Settings

logger = logging.getLogger(__name__)


class LocalModelRegistry(ModelRegistry[InProcessEngineClient]):
    """Loads the configured models. Each has its own scheduler, so none queues behind another."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.reloads = ReloadQueue(self._run_reload)
        self._settings = settings
        self._lock = threading.RLock()
        self._subscribers: list[Callable[[Sequence[LocalModel]], None]] = []
        self._sources = parse_model_sources(settings.model)
        models: list[LocalModel] = []
        try:
            for index, source in enumerate(self._sources):
                models.append(self._load_model(index))
                # A model that is served alone may change its name with its file.
                if len(self._sources) > 1:
                    self._sources[index] = replace(source, name=models[index].record.name)
                    check_unique_names(self._sources)
        except YoloError:
            for model in models:
                model.engine.scheduler.close()
            raise
        self._set_models(models)

    def subscribe(self, callback: Callable[[Sequence[LocalModel]], None]) -> None:
        """Call `callback` with all models: now, and after each change, on the changing thread."""
        with self._lock:
            self._subscribers.append(callback)
            callback(list(self._models.values()))

    def get_failure_reason(self) -> str | None:
        """Check every engine, and mark the failed ones. The registry fails with the last one."""
        with self._lock:
            for index, model in enumerate(self._models.values()):
                reason = model.engine.scheduler.get_failure_reason(self._settings.hang_timeout)
                if reason and model.record.is_serving:
                    name = model.record.name
                    logger.error("model %s failed: %s", name, reason, extra={"model": name})
                    self._update_record(index, is_serving=False, last_error=reason)
                    model.engine.scheduler.abort_queued_jobs(f"model {name} has failed: {reason}")
                    if not any(record.is_serving for record in self.list_models()):
                        self.record_failure(reason)
        return super().get_failure_reason()

    async def reload_model(self, name: str) -> ModelRecord:
        with self._lock:
            index = list(self._models).index(self.get_record(name).name)
        return await asyncio.wrap_future(self.reloads.submit(index, is_forced=True))

    def reload_changed_models(self) -> None:
        """Queue a reload of each model that has failed, or whose file has changed."""
        with suppress(UnavailableError):
            for index in range(len(self._sources)):
                self.reloads.submit(index, is_forced=False)

    def close(self) -> None:
        """Cancel the reloads, then drain and stop every engine. A hung engine blocks this."""
        self.reloads.cancel()
        for model in self._models.values():
            model.engine.scheduler.close()

    def _load_model(self, index: int) -> LocalModel:
        return load_model(self._sources[index], self._settings, is_default=index == 0)

    def _run_reload(self, index: int, is_forced: bool) -> ModelRecord:
        """Replace a model. The old engine serves until the new one has passed its self-test."""
        old_record = self.list_models()[index]
        fields = {"model": old_record.name}
        try:
            if not is_forced and is_model_current(old_record, self._sources[index]):
                logger.info("not reloaded: %s is unchanged", old_record.name, extra=fields)
                return old_record
            model = self._load_model(index)
        except Exception as error:
            reason = summarize_error(error)
            logger.error(
                "reload failed, so the previous model remains in service: %s",
                reason,
                extra=fields,
                exc_info=not isinstance(error, YoloError),
            )
            failure_count = old_record.failed_reload_count + 1
            self._update_record(index, last_error=reason, failed_reload_count=failure_count)
            raise ReloadError(reason) from None
        record = replace(
            model.record,
            reload_count=old_record.reload_count + 1,
            failed_reload_count=old_record.failed_reload_count,
        )
        old_model = self._replace_model(index, replace(model, record=record))
        schedule_unload(old_model, self._settings.queue_timeout + 1)
        logger.info("reloaded: serving %s", describe_model(record), extra={"model": record.name})
        return record

    def _update_record(self, index: int, **fields: Any) -> ModelRecord:
        with self._lock:
            model = list(self._models.values())[index]
            record = replace(model.record, **fields)
            self._replace_model(index, replace(model, record=record))
        return record

    def _replace_model(self, index: int, model: LocalModel) -> LocalModel:
        """Return the previous entry."""
        with self._lock:
            models = list(self._models.values())
            old_model = models[index]
            models[index] = model
            self._set_models(models)
            for callback in self._subscribers:
                callback(models)
        return old_model


def describe_model(record: ModelRecord) -> str:
    """Return the model name, device and precision, for a log line."""
    return f"{record.name} on {record.device} in {record.precision}"

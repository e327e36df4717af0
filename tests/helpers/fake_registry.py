"""A `ModelRegistry` of fake engines, whose reloads and failures a test controls."""

import hashlib
from dataclasses import replace
from datetime import UTC, datetime

from yoloserve.core.model_registry import ModelRecord, ModelRegistry, RegisteredModel, ReloadError


class FakeModelRegistry(ModelRegistry):
    """Each engine is registered under `metadata.name`."""

    def __init__(self, engines):
        super().__init__()
        self.reload_results = {}
        """By name: the engine that a reload loads, or the reason, as text, that it fails."""
        self._set_models(
            _create_model(engine, is_default=index == 0) for index, engine in enumerate(engines)
        )

    async def reload_model(self, name):
        model = self._get_model(name)
        result = self.reload_results.get(name, model.engine)
        if isinstance(result, str):
            self._update_record(name, last_error=result)
            raise ReloadError(result)
        loaded = _create_model(result, model.record.default)
        self._set_models({**self._models, name: loaded}.values())
        return loaded.record

    def fail_model(self, name, reason="injected"):
        self._update_record(name, is_serving=False, last_error=reason)

    def _update_record(self, name, **fields):
        model = self._get_model(name)
        record = replace(model.record, **fields)
        self._models = {**self._models, name: replace(model, record=record)}


def _create_model(engine, is_default):
    record = ModelRecord(
        name=engine.metadata.name,
        default=is_default,
        sha256=hashlib.sha256(engine.metadata.model_dump_json().encode()).hexdigest(),
        loaded_at=datetime.now(UTC),
        device=engine.config.device,
        precision=engine.config.precision,
    )
    return RegisteredModel(engine=engine, record=record)

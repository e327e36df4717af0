import asyncio

import pytest

from helpers.fake_engine import FakeEngineClient
from helpers.fake_registry import FakeModelRegistry
from yoloserve.errors import ModelNotFoundError, UnavailableError


def test_model_registry_keeps_first_name_as_default_across_replacement():
    original, second, replacement = (FakeEngineClient(name=name) for name in "aba")
    models = FakeModelRegistry([original, second])
    assert models.get_engine() is original
    models.reload_results["a"] = replacement
    asyncio.run(models.reload_model("a"))
    assert models.get_engine() is models.get_engine("a") is replacement
    assert models.get_engine("b") is second
    with pytest.raises(ModelNotFoundError, match="unknown model 'c': expected one of a, b"):
        models.get_engine("c")


def test_model_registry_rejects_only_failed_model():
    failed, healthy = (FakeEngineClient(name=name) for name in "ab")
    models = FakeModelRegistry([failed, healthy])
    models.fail_model("a", "out of memory")
    with pytest.raises(UnavailableError, match="model a has failed: out of memory"):
        models.get_engine()
    assert models.get_engine(allow_failed=True) is failed
    assert models.get_engine("b") is healthy


def test_model_registry_keeps_first_failure_reason():
    models = FakeModelRegistry([])
    assert models.get_failure_reason() is None
    models.record_failure("cause")
    models.record_failure("consequence")
    assert models.get_failure_reason() == "cause"

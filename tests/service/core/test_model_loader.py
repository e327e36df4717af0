import asyncio
import hashlib
import shutil
import threading
from contextlib import closing

import pytest

from helpers.model_files import write_model_variant
from helpers.servers import wait_until
from yolomodel.errors import OptionError
from yoloserve.core import model_lifecycle
from yoloserve.core.model_loader import LocalModelRegistry
from yoloserve.core.model_registry import ReloadError
from yoloserve.settings import Settings


def load_models(*entries):
    settings = Settings(model=tuple(map(str, entries)), device="cpu", queue_timeout=600)
    return closing(LocalModelRegistry(settings))


def hash_file(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def path(toy, tmp_path):
    return shutil.copy(toy, tmp_path / "model.onnx")


def test_local_registry_rejects_duplicate_names_in_metadata(toy, path):
    with pytest.raises(OptionError, match=r"duplicate model name 'toy'.*NAME=PATH"):
        load_models(toy, path)


@pytest.mark.parametrize(("is_alone", "expected"), [(True, "renamed"), (False, "toy")])
def test_reload_changes_name_only_of_single_unnamed_model(toy, path, is_alone, expected):
    with load_models(path, *([] if is_alone else [f"other={toy}"])) as models:
        write_model_variant(toy, path, name="renamed")
        record = asyncio.run(models.reload_model("toy"))
        assert record.name == models.get_engine(expected).metadata.name == expected
        assert record.sha256 == hash_file(path)


def test_failed_reload_keeps_engine_and_reports_error_until_success(toy, path):
    with load_models(path) as models:
        engine = models.get_engine()
        original = models.get_record()
        path.write_bytes(b"junk")
        with pytest.raises(ReloadError, match="no known model format") as raised:
            asyncio.run(models.reload_model("toy"))
        record = models.get_record()
        assert models.get_engine() is engine
        assert (record.sha256, record.loaded_at) == (original.sha256, original.loaded_at)
        assert record.last_error == str(raised.value)
        shutil.copy(toy, path)
        models.reload_changed_models()
        wait_until(lambda: models.get_record().reload_count)
        assert models.get_record().last_error is None
        assert models.get_record().failed_reload_count == 1


def test_record_describes_loaded_file_if_it_is_replaced_during_load(toy, path, monkeypatch):
    start_scheduler = model_lifecycle.start_scheduler

    def replace_file_and_start_scheduler(*arguments, **options):
        write_model_variant(toy, path, name="replaced")
        return start_scheduler(*arguments, **options)

    monkeypatch.setattr(model_lifecycle, "start_scheduler", replace_file_and_start_scheduler)
    with load_models(path) as models:
        record = models.get_record()
        assert (record.name, record.sha256) == ("replaced", hash_file(path))


def test_replaced_model_is_unloaded_with_its_last_reference(path):
    other_threads = set(threading.enumerate())
    with load_models(path) as models:
        executor_threads = set(threading.enumerate()) - other_threads
        engine = models.get_engine()
        asyncio.run(models.reload_model("toy"))
        assert executor_threads
        assert all(thread.is_alive() for thread in executor_threads)
        del engine
        wait_until(lambda: not any(thread.is_alive() for thread in executor_threads))

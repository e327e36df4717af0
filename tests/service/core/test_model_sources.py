from pathlib import Path

import pytest

from yolomodel.errors import ModelError, OptionError
from yoloserve.core.model_sources import parse_model_sources
from yoloserve.settings import Settings

FILES = (
    *("a.onnx", "my model.onnx", "lr=0.1.onnx", "it's.onnx", "run/model.onnx", "run/old.onnx"),
    *("many/b.onnx", "many/C.ONNX", "many/._b.onnx", "many/b.onnx.tmp", "empty/notes.txt"),
)


@pytest.fixture(autouse=True)
def _create_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in map(Path, FILES):
        path.parent.mkdir(exist_ok=True)
        path.touch()


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("starter coco=a.onnx run", [("starter", "starter"), ("coco", "a.onnx"), (None, "run")]),
        (["big=yolov3", "my model.onnx"], [("big", "yolov3"), (None, "my model.onnx")]),
        ("my model.onnx", [(None, "my model.onnx")]),
        ("mine=my model.onnx", [("mine", "my model.onnx")]),
        ("it's.onnx", [(None, "it's.onnx")]),
        ('a.onnx\nmine="my model.onnx"', [(None, "a.onnx"), ("mine", "my model.onnx")]),
        ("lr=0.1.onnx", [(None, "lr=0.1.onnx")]),
        ("fast=lr=0.1.onnx", [("fast", "lr=0.1.onnx")]),
        ("many/", [("b", "many/b.onnx"), ("C", "many/C.ONNX")]),
    ],
)
def test_parse_model_sources_returns_names_and_locations(setting, expected):
    assert [(item.name, item.location) for item in parse_model_sources(setting)] == expected


@pytest.mark.parametrize(
    ("setting", "error_type", "message"),
    [
        ("many b=a.onnx", OptionError, "duplicate model name 'b', for many/b.onnx and a.onnx"),
        ("starter x=missing.onnx", ModelError, "missing.onnx is neither a file"),
        ("empty", ModelError, "contains no .onnx file"),
        ("x=many", ModelError, "many has no model.onnx"),
        ('"a.onnx', OptionError, "no closing quotation"),
        (" ", OptionError, "expected at least one"),
    ],
)
def test_parse_model_sources_names_cause_of_error(setting, error_type, message):
    with pytest.raises(error_type, match=message):
        parse_model_sources(setting)


def test_parse_model_sources_reads_environment_variable(monkeypatch):
    monkeypatch.setenv("YOLOSERVE_MODEL", "starter coco=a.onnx")
    assert [item.name for item in parse_model_sources(Settings().model)] == ["starter", "coco"]

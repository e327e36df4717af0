"""The labels are the toy model's own detections at known thresholds, which `tune` must recover."""

import shutil

import pytest
from typer.testing import CliRunner

from helpers.constants import TOY_CLASSES
from helpers.evaluation import write_self_labeled_dataset
from helpers.images import make_pixels
from yolomodel import Detector, Options
from yolomodel.errors import DataError, OptionError
from yolomodel.metadata import read_model
from yoloserve.cli.app import app

THRESHOLDS = (0.33, 0.4, 0.37)
OPTIONS = Options(class_confidence=dict(enumerate(THRESHOLDS)))


def run_tune(*arguments):
    arguments = ["tune", *map(str, arguments), "--device", "cpu", "--precision", "fp32"]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def read_thresholds(path):
    return read_model(path)[1].thresholds


@pytest.fixture(scope="module")
def dataset_path(toy, tmp_path_factory):
    """The test split has no labels, so tuning on it would raise every threshold."""
    directory = tmp_path_factory.mktemp("dataset")
    write_self_labeled_dataset(toy, directory, {"val": 20, "test": 40}, OPTIONS)
    for path in directory.glob("labels/test/*"):
        path.write_text("")
    return directory


def test_tune_stores_thresholds_that_detector_applies(toy, dataset_path, tmp_path):
    output_path = tmp_path / "models/tuned.onnx"
    assert "20 validation images" in run_tune(toy, dataset_path, "-o", output_path).stdout
    thresholds = read_thresholds(output_path)
    assert thresholds == pytest.approx(THRESHOLDS, abs=0.021)
    assert read_thresholds(toy) is None
    options = Options(class_confidence=dict(enumerate(thresholds)))
    with Detector(output_path, "cpu", "fp32") as tuned, Detector(toy, "cpu", "fp32") as original:
        actual = tuned.detect(make_pixels()).to_dict()
        assert actual == original.detect(make_pixels(), options).to_dict()
        assert actual != original.detect(make_pixels()).to_dict()


def test_tune_meets_required_precision_or_recall_in_place(toy, dataset_path, tmp_path):
    model_path = shutil.copy(toy, tmp_path / "model.onnx")
    run_tune(model_path, dataset_path, "-o", model_path, "--min-precision", 1)
    assert read_thresholds(model_path) == THRESHOLDS
    run_tune(model_path, dataset_path, "-o", model_path, "--min-recall", 0.5)
    assert all(a > b for a, b in zip(read_thresholds(model_path), THRESHOLDS, strict=True))


def test_tune_keeps_threshold_of_class_that_dataset_lacks(toy, tmp_path):
    names = ["yak", *TOY_CLASSES[1:]]
    write_self_labeled_dataset(toy, tmp_path / "data", {"val": 10}, OPTIONS, names=names)
    run_tune(toy, tmp_path / "data", "-o", tmp_path / "tuned.onnx")
    thresholds = read_thresholds(tmp_path / "tuned.onnx")
    assert thresholds[0] == 0.25
    assert thresholds[1:] == pytest.approx(THRESHOLDS[1:], abs=0.021)


def test_tune_warns_of_unmet_requirement(toy, dataset_path, tmp_path, caplog):
    directory = shutil.copytree(dataset_path, tmp_path / "data")
    with (directory / "labels/val/1.txt").open("a") as file:
        file.write("\n0 0.5 0.5 0.99 0.02")
    run_tune(toy, directory, "-o", tmp_path / "tuned.onnx", "--min-recall", 1)
    assert "do not reach a recall of 1: person\n" in caplog.text


def test_tune_rejects_dataset_with_only_test_images(toy, tmp_path):
    write_self_labeled_dataset(toy, tmp_path / "data", {"test": 3})
    with pytest.raises(DataError, match="'val'"):
        run_tune(toy, tmp_path / "data", "-o", tmp_path / "tuned.onnx")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "tuned"], "an .onnx file"),
        (["-o", "tuned.onnx", "--min-recall", 90], "at most 1"),
        (["-o", "tuned.onnx", "--min-recall", 0.9, "--min-precision", 0.9], "mutually exclusive"),
    ],
)
def test_tune_rejects_invalid_options(toy, dataset_path, arguments, message):
    with pytest.raises(OptionError, match=message):
        run_tune(toy, dataset_path, *arguments)

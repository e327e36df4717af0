"""The model and the checkpoints that release 0.1 wrote give the results that they gave then."""

import csv
import json

import pytest

from compatibility.public_names import MODEL_PATH, RELEASE_DIRECTORY, run_cli
from helpers.servers import run_server

EXPECTED_DETECTIONS = json.loads((RELEASE_DIRECTORY / "detections.json").read_text())
CHECKPOINT_EPOCH = 54


def read_metrics(directory):
    with (directory / "metrics.csv").open(newline="") as file:
        return [
            {column: float(value) for column, value in row.items() if value}
            for row in csv.DictReader(file)
        ]


def evaluate_ap50(model_path, dataset_directory, precision):
    options = ("--json", "--device", "cpu", "--precision", precision)
    return json.loads(run_cli("eval", model_path, dataset_directory, *options))["ap50"]


def test_released_model_serves_same_detections(dataset_directory):
    with run_server(MODEL_PATH, "--precision", "fp32") as server:
        for filename, expected in EXPECTED_DETECTIONS.items():
            image = (dataset_directory / "images/val" / filename).read_bytes()
            actual = server.detect(image)["detections"]
            assert expected
            for key, tolerance in (("class_id", 0), ("score", 1e-3), ("box", 0.05)):
                assert [item[key] for item in actual] == [
                    pytest.approx(item[key], abs=tolerance) for item in expected
                ]
            assert [item["label"] for item in actual] == [item["label"] for item in expected]


def test_released_calibration_runs_in_int8(dataset_directory):
    expected = read_metrics(RELEASE_DIRECTORY)[-1]["ap50"]
    assert evaluate_ap50(MODEL_PATH, dataset_directory, "int8") == pytest.approx(expected, abs=0.1)


def test_released_checkpoint_resumes_with_its_history(resumed_run):
    expected = read_metrics(RELEASE_DIRECTORY)
    actual = read_metrics(resumed_run)
    assert [row["epoch"] for row in actual] == [row["epoch"] for row in expected]
    for actual_row, expected_row in zip(actual[:CHECKPOINT_EPOCH], expected, strict=False):
        assert expected_row.items() <= actual_row.items()
    assert actual[-1]["learning_rate"] == pytest.approx(expected[-1]["learning_rate"], rel=1e-3)


def test_released_checkpoint_resumes_with_its_weights(resumed_run, dataset_directory):
    expected = read_metrics(RELEASE_DIRECTORY)[-1]["ap50"]
    assert read_metrics(resumed_run)[-1]["ap50"] == pytest.approx(expected, abs=0.1)
    actual = evaluate_ap50(resumed_run / "model.onnx", dataset_directory, "fp32")
    assert actual == pytest.approx(expected, abs=0.1)

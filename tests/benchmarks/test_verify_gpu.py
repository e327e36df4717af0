"""The GPU verification, with everything but the device."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from benchmarks.verify_gpu.matching import Tolerance, VerificationError, check_detections
from benchmarks.verify_gpu.steps import StepRunner

ROOT = Path(__file__).parents[2]
DOG = {"class_id": 16, "score": 0.8, "box": [10, 20, 110, 220]}
TOLERANCE = Tolerance(score=0.02, pixels=1, min_score=0.27)


def test_verify_gpu_passes_every_step_on_cpu(tiny, tmp_path):
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks/tiny.default.onnx").symlink_to(tiny)
    output = tmp_path / "results.json"
    process = subprocess.run(
        [sys.executable, "-m", "benchmarks.verify_gpu", "--device", "cpu", "--output", output],
        cwd=ROOT,
        env=os.environ | {"YOLOSERVE_CACHE": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    tables = json.loads(output.read_text())
    assert [row["Result"] for row in tables["gpu/steps"]["rows"]] == ["passed"] * 6
    assert [row["Images/s"] > 0 for row in tables["gpu/speed"]["rows"]] == [True, True]
    assert str(tmp_path) not in output.read_text()


@pytest.mark.parametrize(
    "actual",
    [
        [],
        [DOG | {"class_id": 15}],
        [DOG | {"score": 0.77}],
        [DOG | {"box": [10, 20, 110, 222]}],
        [DOG, DOG | {"box": [0, 0, 5, 5]}],
    ],
)
def test_check_detections_rejects_difference(actual):
    with pytest.raises(VerificationError, match=r"dog\.jpg"):
        check_detections(actual, [DOG], TOLERANCE, "dog.jpg")


def test_check_detections_allows_rounding_only_near_threshold():
    rounded = DOG | {"score": 0.81, "box": [10.5, 20, 110, 220]}
    check_detections([rounded, DOG | {"score": 0.26}], [DOG], TOLERANCE, "dog.jpg")
    with pytest.raises(VerificationError, match="extra"):
        check_detections([rounded, DOG | {"score": 0.28}], [DOG], TOLERANCE, "dog.jpg")


def test_step_runner_continues_after_error_and_timeout():
    runner = StepRunner(step_timeout=0.2, total_timeout=60)
    runner.run_step("error", lambda: 1 / 0)
    runner.run_step("timeout", lambda: time.sleep(30))
    runner.run_step("success", lambda: "summary")
    assert [row["Result"] for row in runner.rows] == ["failed", "failed", "passed"]
    assert runner.has_failed


def test_step_runner_fails_steps_after_total_timeout():
    runner = StepRunner(step_timeout=60, total_timeout=0)
    runner.run_step("late", lambda: "summary")
    assert runner.rows[0]["Result"] == "failed"

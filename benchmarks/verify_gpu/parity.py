"""The GPU engine's detections against Darknet's own, for the published tiny weights."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Literal

import typer

from benchmarks import workloads
from benchmarks.verify_gpu.matching import Tolerance, VerificationError, check_detections
from benchmarks.verify_gpu.plan import Device, Plan
from yolomodel import Detector
from yolomodel.graph.fp16 import convert_to_fp16
from yolomodel.inference.loading import start_scheduler
from yolomodel.inference.scheduler import Scheduler
from yolomodel.metadata import read_model

Precision = Literal["fp32", "fp16"]

_TOLERANCES = {"fp32": Tolerance(score=0.005, pixels=0.5), "fp16": Tolerance(score=0.01, pixels=1)}
# Larger batches take seconds to compile, and the steps under load cover them.
_MAX_BATCH = 2


def verify_parity(plan: Plan, precision: Precision) -> str:
    """Run the engine in a subprocess, so that a crash in CUDA fails only this step."""
    directory = workloads.get_data_directory() / "parity"
    expected = json.loads((directory / "darknet-yolov3-tiny.json").read_text())
    arguments = [workloads.prepare_model("tiny"), plan.device, precision]
    arguments += [directory / name for name in expected]
    command = [sys.executable, "-m", __name__, *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    for name, actual in zip(expected, json.loads(output.splitlines()[-1]), strict=True):
        check_detections(actual, expected[name], _TOLERANCES[precision], name)
        if len(actual) != len(expected[name]):
            raise VerificationError(f"{name}: {len(actual)} detections, not {len(expected[name])}")
    return f"{sum(map(len, expected.values()))} detections in {len(expected)} images match"


def _start_gpu_scheduler(model: Path, device: Device, precision: Precision) -> Scheduler:
    if device == "cuda":
        return start_scheduler(model, device, precision, max_batch=_MAX_BATCH)
    from yolomodel.inference.engines.gpu import GpuEngine

    graph, metadata = read_model(model)
    if precision == "fp16":
        convert_to_fp16(graph)
    engine = GpuEngine(
        graph, metadata, device=device, precision=precision, gpu_count=1, max_batch=1
    )
    return Scheduler(engine, metadata)


def print_detections(model: Path, device: Device, precision: Precision, images: list[Path]) -> None:
    """Print the detections of all `images` as one line of JSON."""
    with Detector(_start_gpu_scheduler(model, device, precision)) as detector:
        print(json.dumps([detector.detect(image).to_dict()["detections"] for image in images]))


if __name__ == "__main__":
    typer.run(print_detections)

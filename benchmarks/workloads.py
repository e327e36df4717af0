"""The images and models of the benchmarks. Each model is built once, into the cache."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Literal

from yolomodel import hardware, model_zoo
from yolomodel.io.image import find_images

WORKLOAD_TITLES = {
    "yolov3": "YOLOv3-416",
    "tiny": "yolov3-tiny-416",
    "overhead": "Server overhead",
}
"""YOLOv3 with seeded weights, the published tiny, and a model of one convolution."""

Variant = Literal["default", "stock", "fp16", "int8"]
"""As `export` writes it; a conventional float export; the default graph after conversion."""


def get_data_directory() -> Path:
    if not (directory := os.environ.get("YOLOSERVE_TEST_DATA")):
        sys.exit("set YOLOSERVE_TEST_DATA to the directory of public test data")
    return Path(directory).resolve()


def get_cache_directory() -> Path:
    return model_zoo.get_cache_directory() / "benchmarks"


def list_images() -> list[Path]:
    return find_images([get_data_directory() / "coco/images"])


def get_serve_options(workload: str) -> tuple[str, ...]:
    """Random weights detect no real objects, so calibration cannot approve their int8."""
    return ("--precision", "int8") if workload == "yolov3" and not hardware.get_gpu_count() else ()


def get_model_path(workload: str, variant: Variant = "default") -> Path:
    return get_cache_directory() / f"{workload}.{variant}.onnx"


def prepare_model(workload: str, variant: Variant = "default") -> Path:
    """Return the path of a workload's model, and build it if it is not cached."""
    if workload == "starter":
        return model_zoo.STARTER_PATH
    if not (path := get_model_path(workload, variant)).exists():
        # In a subprocess, so that PyTorch's threads and memory are released before any timing.
        subprocess.run([sys.executable, "-m", "benchmarks.build", workload, variant], check=True)
    return path

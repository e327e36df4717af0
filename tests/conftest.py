"""Fixtures that the tests of both packages share."""

import os
from pathlib import Path

import pytest

from yolomodel import hardware
from yolomodel.io.image import find_images


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not hardware.get_gpu_count():
        pytest.skip("requires an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def _isolate_environment(tmp_path_factory):
    """No test reads the developer's settings, or writes to their cache."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("YOLOSERVE_") and not name.startswith("YOLOSERVE_TEST_"):
                patch.delenv(name)
        patch.setenv("YOLOSERVE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data():
    """The directory of public test data."""
    if not (directory := os.environ.get("YOLOSERVE_TEST_DATA")):
        pytest.skip("set YOLOSERVE_TEST_DATA to the directory of public test data")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    """Holds the exported fixtures. Set YOLOSERVE_TEST_MODELS to reuse them between runs."""
    return Path(os.environ.get("YOLOSERVE_TEST_MODELS") or tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def toy(model_directory):
    """A very small model with seeded random weights. It runs on ONNX Runtime, not OpenVINO."""
    if not (path := model_directory / "toy.onnx").exists():
        from helpers.factories import build_toy_model
        from yolomodel.export import export_model

        export_model(build_toy_model(), path, None)
    return path


@pytest.fixture(scope="session")
def wide_toy(model_directory):
    """Like `toy`, with enough parameters to run on the default runtime, OpenVINO."""
    if not (path := model_directory / "wide_toy.onnx").exists():
        from helpers.factories import build_toy_architecture, build_toy_model
        from yolomodel.export import export_model

        export_model(build_toy_model(architecture=build_toy_architecture(width=32)), path, None)
    return path


@pytest.fixture(scope="session")
def tiny(data, model_directory):
    """The published yolov3-tiny, exported with the upstream cfg and calibrated."""
    if not (path := model_directory / "tiny.onnx").exists():
        from yolomodel.export import export_model
        from yolomodel.modeling.loading import load_model

        darknet = data / "darknet"
        model = load_model(str(darknet / "yolov3-tiny.weights"), darknet / "yolov3-tiny.cfg")
        export_model(model, path, find_images([data / "coco/calibration"]))
    return path

"""The Python names and environment variables in the docs of release 0.1, used as shown there."""

import asyncio
import shutil

import pytest

from compatibility.public_names import MODEL_PATH
from helpers.servers import run_server
from yolomodel import Detections, Detector, Options, YoloError
from yoloserve import AsyncClient, Client, Detection, Failure, Result, ServerError


@pytest.fixture(scope="module")
def server():
    with run_server(MODEL_PATH, "--precision", "fp32") as server:
        yield server


@pytest.fixture(scope="module")
def image_path(dataset_directory):
    return str(dataset_directory / "images/val/val00.png")


def test_client_and_detector_keep_documented_names(server, image_path):
    with Client(server.url, api_key=None) as client:
        expected = client.detect(image_path, confidence=0.3).detections
        result, failure = client.detect_many([image_path, b"text"])
        with pytest.raises(ServerError):
            client.detect(b"text")
    with Detector(str(MODEL_PATH), device="cpu", precision="fp32") as detector:
        actual = detector.detect(image_path, Options(confidence=0.3))
    assert isinstance(result, Result)
    assert isinstance(failure, Failure)
    assert isinstance(expected[0], Detection)
    assert isinstance(actual, Detections)
    assert actual.labels == [item.label for item in expected]
    assert list(actual.scores) == pytest.approx([item.score for item in expected], abs=1e-3)
    assert actual.boxes.tolist() == [pytest.approx(item.box, abs=0.05) for item in expected]


def test_async_client_keeps_documented_names(server, image_path):
    async def detect_twice():
        async with AsyncClient(server.url, api_key=None) as client:
            return await client.detect(image_path), *await client.detect_many([image_path])

    first, second = asyncio.run(detect_twice())
    assert first.detections
    assert first.detections == second.detections


def test_cache_and_mirror_variables_keep_their_names(server, image_path, tmp_path, monkeypatch):
    mirror_url = f"{server.url}/mirror"
    monkeypatch.setenv("YOLOSERVE_CACHE", str(tmp_path))
    monkeypatch.setenv("YOLOSERVE_WEIGHTS_URLS", mirror_url)
    with pytest.raises(YoloError, match=f"{mirror_url}/yolov3-tiny.weights"):
        Detector("yolov3-tiny", device="cpu")
    shutil.copy(MODEL_PATH, tmp_path / "yolov3-tiny.v1.onnx")
    with Detector("yolov3-tiny", device="cpu") as detector:
        assert {"red", "blue"} & set(detector.detect(image_path).labels)

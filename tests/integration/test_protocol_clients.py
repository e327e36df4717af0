"""Unmodified third-party clients, and our own, against one server with two models."""

import asyncio
import hashlib
import shutil

import codeprojectai.core
import deepstack.core
import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from helpers import servers
from helpers.images import make_image
from yolomodel.class_names import to_coco_name
from yoloserve import AsyncClient, Client, ServerError

IMAGES = [make_image(seed=seed) for seed in (1, 2)]
CONFIDENCE = 0.2
for_both_models = pytest.mark.parametrize("name", ["stock", "custom"])


@pytest.fixture(scope="module")
def custom_path(wide_toy, tmp_path_factory):
    return shutil.copy(wide_toy, tmp_path_factory.mktemp("models") / "custom.onnx")


@pytest.fixture(scope="module")
def server(toy, custom_path):
    with servers.run_server(f"stock={toy}", f"custom={custom_path}", "--workers", 2) as server:
        yield server


@pytest.fixture
def triton_client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def detect_natively(server, image, name):
    detections = server.detect(image, model=name, confidence=CONFIDENCE)["detections"]
    assert detections
    return detections


def test_models_give_different_detections(server):
    assert detect_natively(server, IMAGES[0], "stock") != detect_natively(
        server, IMAGES[0], "custom"
    )


@for_both_models
@pytest.mark.parametrize(
    ("compression", "is_binary"), [(None, True), ("gzip", False), ("deflate", True)]
)
def test_triton_client_gets_native_detections(server, triton_client, name, compression, is_binary):
    tensor = triton.InferInput("image", [2], "BYTES").set_data_from_numpy(np.array(IMAGES, object))
    names = ("num_detections", "boxes", "scores", "class_ids")
    result = triton_client.infer(
        name,
        [tensor],
        outputs=None if is_binary else [triton.InferRequestedOutput(n, False) for n in names],
        parameters={"confidence": CONFIDENCE},
        request_compression_algorithm=compression,
    )
    for image, [count], boxes, scores, class_ids in zip(
        IMAGES, *map(result.as_numpy, names), strict=True
    ):
        expected = detect_natively(server, image, name)
        assert class_ids[:count].tolist() == [item["class_id"] for item in expected]
        assert boxes[:count] == pytest.approx(np.array([item["box"] for item in expected]))
        assert scores[:count] == pytest.approx([item["score"] for item in expected], abs=1e-4)


def test_triton_client_reads_health_and_metadata(triton_client):
    assert triton_client.is_server_live()
    assert triton_client.is_server_ready()
    assert triton_client.is_model_ready("custom")
    assert not triton_client.is_model_ready("absent")
    assert triton_client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert triton_client.get_model_metadata("custom")["inputs"][0]["name"] == "image"
    with pytest.raises(InferenceServerException, match="unknown model 'absent'"):
        triton_client.get_model_metadata("absent")


@pytest.mark.parametrize(("custom_model", "name"), [("", "stock"), ("custom", "custom")])
@pytest.mark.parametrize(
    "client_class", [codeprojectai.core.CodeProjectAIObject, deepstack.core.DeepstackObject]
)
def test_camera_client_gets_native_detections(server, client_class, custom_model, name):
    client = client_class(
        ip="127.0.0.1", port=server.port, min_confidence=CONFIDENCE, custom_model=custom_model
    )
    assert client.detect(IMAGES[0]) == [
        {"label": to_coco_name(item["label"]), "confidence": item["score"]}
        | dict(zip(("x_min", "y_min", "x_max", "y_max"), map(round, item["box"]), strict=True))
        for item in detect_natively(server, IMAGES[0], name)
    ]


def test_client_selects_model_and_diagnoses(server):
    [expected, *_] = detect_natively(server, IMAGES[0], "custom")
    boxes = [{"box": np.array(expected["box"]), "label": expected["label"]}]
    with Client(server.url, model="custom") as client:
        assert client.get_model().name == "custom"
        assert client.get_model("stock").name == "stock"
        result = client.detect(IMAGES[0], confidence=CONFIDENCE)
        assert list(result.detections[0].box) == expected["box"]
        assert client.detect(IMAGES[0], confidence=CONFIDENCE, model="stock") != result
        diagnosis = client.diagnose(IMAGES[0], boxes, confidence=CONFIDENCE)
    assert diagnosis.boxes[0].verdict == "detected"

    async def diagnose_asynchronously():
        async with AsyncClient(server.url, model="custom") as client:
            assert (await client.reload_model("stock")) == (await client.list_models())[0]
            return await client.diagnose(IMAGES[0], boxes, confidence=CONFIDENCE)

    assert asyncio.run(diagnose_asynchronously()) == diagnosis


def test_client_verifies_reload_by_hash(server, custom_path):
    content = custom_path.read_bytes()
    with Client(server.url) as client:
        custom_path.write_bytes(b"<html>")
        with pytest.raises(ServerError, match=r"409 reload_failed.*HTML"):
            client.reload_model("custom")
        default, failed = client.list_models()
        assert (default.name, default.default, default.last_error) == ("stock", True, None)
        assert "HTML" in failed.last_error
        assert client.detect(IMAGES[0], model="custom").detections
        custom_path.write_bytes(content)
        reloaded = client.reload_model("custom")
    assert (reloaded.sha256, reloaded.last_error) == (hashlib.sha256(content).hexdigest(), None)
    assert reloaded.loaded_at > failed.loaded_at

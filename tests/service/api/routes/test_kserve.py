import base64
import json
import random

import pytest

from helpers import servers
from helpers.fake_engine import OBJECTS, FakeEngineClient, draw_objects

PATH = "/v2/models/fake/infer"
IMAGE = draw_objects()
ENCODED_IMAGE = base64.b64encode(IMAGE).decode()
ELEMENT = len(IMAGE).to_bytes(4, "little") + IMAGE


def make_request(data=(ENCODED_IMAGE,), shape=(1,), **fields):
    return {
        "inputs": [{"name": "image", "datatype": "BYTES", "shape": shape, "data": data}]
    } | fields


def encode_binary_request(data, shape=(1,), datatype="BYTES", size=None):
    parameters = {"binary_data_size": len(data) if size is None else size}
    tensor = {"name": "image", "datatype": datatype, "shape": shape, "parameters": parameters}
    text = json.dumps({"inputs": [tensor]}).encode()
    return {"content": text + data, "headers": {"Inference-Header-Content-Length": str(len(text))}}


def get_outputs(response):
    assert response.status_code == 200, response.text
    return {output["name"]: output for output in response.json()["outputs"]}


def test_infer_finds_small_object_with_tiles(app):
    box = (700, 500, 712, 516)
    data = [base64.b64encode(draw_objects([(0, box)], size=(960, 960))).decode()]
    assert get_outputs(app.http.post(PATH, json=make_request(data)))["class_ids"]["data"] == [-1]
    response = app.http.post(PATH, json=make_request(data, parameters={"tile": 192}))
    assert get_outputs(response)["boxes"]["data"] == pytest.approx(box, abs=2)


def test_infer_pads_outputs_to_longest_result(app):
    second_image = base64.b64encode(draw_objects(OBJECTS[1:2])).decode()
    response = app.http.post(PATH, json=make_request([ENCODED_IMAGE, second_image], [2], id="7"))
    outputs = get_outputs(response)
    assert response.json()["id"] == "7"
    assert outputs["num_detections"] | {"name": ""} == {
        "name": "",
        "datatype": "INT32",
        "shape": [2, 1],
        "data": [3, 1],
    }
    assert outputs["class_ids"]["data"] == [0, 1, 2, 1, -1, -1]
    assert outputs["scores"]["data"] == pytest.approx([0.9, 0.6, 0.3, 0.6, 0, 0], abs=1e-5)
    assert outputs["boxes"]["shape"] == [2, 3, 4]
    assert outputs["boxes"]["data"][12:] == [*OBJECTS[1][1]] + [0] * 8


@pytest.mark.parametrize(
    "arguments",
    [
        {"json": make_request([[ENCODED_IMAGE]], [1, 1])},
        {"json": make_request([base64.b64encode(IMAGE + bytes(300_000)).decode()])},
        encode_binary_request(ELEMENT, [1, 1]),
        encode_binary_request(IMAGE, [1, len(IMAGE)], "UINT8"),
    ],
    ids=["nested", "large", "binary", "uint8"],
)
def test_infer_accepts_each_input_encoding(app, arguments):
    assert get_outputs(app.http.post(PATH, **arguments))["num_detections"]["data"] == [3]


def test_infer_applies_parameters_and_stored_thresholds():
    with servers.run_app(FakeEngineClient(thresholds=(0.95, 0.5, 0.5))) as app:
        for parameters, expected in (({}, [1]), ({"confidence": 0.7, "agnostic": True}, [0])):
            request = make_request(parameters=parameters, outputs=[{"name": "class_ids"}])
            outputs = get_outputs(app.http.post(PATH, json=request))
            assert {name: item["data"] for name, item in outputs.items()} == {"class_ids": expected}


@pytest.mark.parametrize(
    ("arguments", "status_code", "message"),
    [
        ({"content": b"{"}, 400, "not valid JSON"),
        ({"json": {"inputs": []}}, 422, "inputs"),
        ({"json": make_request(outputs=[{"name": "masks"}])}, 422, "masks"),
        ({"json": make_request(parameters={"conf": 0.5})}, 422, "conf"),
        ({"json": make_request(parameters={"model": "other"})}, 422, "path names the model"),
        ({"json": make_request(shape=[2])}, 400, "does not match"),
        ({"json": make_request([], [0])}, 400, "no image"),
        ({"json": make_request([7])}, 400, "base64"),
        ({"json": make_request(["AAAA"])}, 415, "image"),
        ({"json": make_request(shape=[10**12])}, 413, "max_images=64"),
        ({"json": make_request([0] * 100_000)}, 413, "more than 384 values"),
        ({"json": make_request(id="x" * 100_000)}, 413, "outside `data`"),
        (encode_binary_request(ELEMENT[:-1]), 400, "BYTES elements"),
        (encode_binary_request(ELEMENT, size=5), 400, "binary_data_size is 5"),
        (encode_binary_request(IMAGE, [1, 5], "UINT8"), 400, "UINT8 shape"),
        ({"content": b"{}", "headers": {"Inference-Header-Content-Length": "9"}}, 400, "length 9"),
        ({"content": b"{}", "headers": {"Inference-Header-Content-Length": "-1"}}, 400, "count"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_infer_rejects_invalid_request_with_flat_error(app, arguments, status_code, message):
    response = app.http.post(PATH, **arguments)
    assert response.status_code == status_code
    assert message in response.json()["error"]


def test_infer_never_fails_with_5xx_on_mutated_requests(app):
    rng = random.Random(0)
    original = encode_binary_request(ELEMENT)
    status_codes = set()
    for _ in range(200):
        content = bytearray(original["content"])
        content[rng.randrange(len(content) - len(IMAGE))] = rng.choice(b'0189[]{}",:-e\xff')
        response = app.http.post(PATH, content=bytes(content), headers=original["headers"])
        status_codes.add(response.status_code)
    assert {400, 422} <= status_codes
    assert max(status_codes) < 500


def test_only_server_probes_are_public():
    with servers.run_app(FakeEngineClient(), api_key="secret") as app:
        assert app.http.get("/v2/health/live").json() == {"live": True}
        assert app.http.get("/v2/health/ready").json() == {"ready": True}
        assert app.http.get("/v2/models/fake").status_code == 401
        assert app.http.post(PATH, json=make_request()).status_code == 401

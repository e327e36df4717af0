import base64
import json
import tracemalloc

import pytest

from helpers.fake_engine import draw_objects
from yolomodel.errors import YoloError
from yoloserve.api.json_body import _parse_images, estimate_image_parse_bytes

BASE64 = base64.b64encode(draw_objects()).decode()
LONG_TEXT = "A" * (16 << 20) + "😀"


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"confidence": 0.5}, [0, 1]),
        ({"confidence": {"person": 0.95}, "model": "fake", "tile": None}, [1, 2]),
        ({"classes": ["person", 2], "agnostic": True}, [0, 2]),
        ({"region": [44, 0, 96, 96]}, [1, 2]),
    ],
)
def test_read_json_images_applies_parameters(app, parameters, expected):
    [result] = app.http.post("/detect", json={"images": [BASE64], **parameters}).json()["results"]
    assert [detection["class_id"] for detection in result["detections"]] == expected


@pytest.mark.parametrize(
    ("body", "status_code", "message"),
    [
        ('{"images": [""], "conf": 0.9}', 422, "did you mean confidence"),
        ('{"images": [""], "confidence": 1e999}', 422, "JSON"),
        ('{"images": ["😀"]}', 400, "base64"),
        (r'{"images": ["\ud83d\ude00"]}', 400, "base64"),
        ('{"images": [""], "classes": ' + "[" * 4000 + "]" * 4000 + "}", 422, ""),
        ('{"images": ' + "[" * 100_000, 413, "values"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_read_json_images_error_names_its_cause(app, body, status_code, message):
    response = app.http.post("/detect", content=body)
    assert response.status_code == status_code
    assert message in response.json()["error"]["message"]


@pytest.mark.parametrize("ensure_ascii", [False, True])
@pytest.mark.parametrize(
    "document",
    [{"images": [LONG_TEXT]}, {"images": [], LONG_TEXT: 1}, {"images": [], "classes": LONG_TEXT}],
    ids=["image", "key", "parameter"],
)
def test_parse_images_allocates_less_than_its_reservation(document, ensure_ascii):
    body = json.dumps(document, ensure_ascii=ensure_ascii).encode()
    tracemalloc.start()
    try:
        error = _parse_images(body, 64, ["classes"]).uploads[0].content
    except YoloError as raised:
        error = raised
    finally:
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert isinstance(error, YoloError)
    assert peak_bytes < estimate_image_parse_bytes(body) <= 2 * len(body)

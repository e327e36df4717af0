import base64
import io

import numpy as np
import pytest
from PIL import Image

from helpers.constants import TOY_CLASSES
from helpers.fake_engine import CLASS_SCORES, OBJECTS, FakeEngineClient, draw_objects
from helpers.images import make_image
from helpers.servers import run_app
from yolomodel.errors import EngineError
from yoloserve.schemas.detection import DetectResponse

IMAGE = draw_objects()
BASE64 = base64.b64encode(IMAGE).decode()
TRUNCATED_JPEG = make_image()[:900]
SMALL_BOX = (700, 500, 712, 516)
LARGE_IMAGE = draw_objects([(0, SMALL_BOX)], size=(960, 960))


def get_class_ids(result):
    return [detection["class_id"] for detection in result["detections"]]


def test_detect_returns_each_object_by_descending_score(app):
    body = app.http.post("/detect", content=IMAGE).json()
    detections = [
        {"label": TOY_CLASSES[i], "class_id": i, "score": CLASS_SCORES[i], "box": list(box)}
        for i, box in OBJECTS
    ]
    result = {"filename": None, "width": 96, "height": 96, "truncated": False}
    assert body == {"model": "fake", "results": [result | {"detections": detections}]}
    assert DetectResponse.model_validate(body)


@pytest.mark.parametrize(
    ("stored", "query", "expected"),
    [
        (None, {"confidence": 0.5}, [0, 1]),
        (None, {"confidence": "person:0.95"}, [1, 2]),
        (None, {"confidence": "0.7, Motorcycle:0.5"}, [0, 1]),
        (None, {"confidence": "2:0.1,0.95"}, [2]),
        (None, {"classes": ["0", "2"]}, [0, 2]),
        ((0.95, 0.5, 0.5), {}, [1]),
        ((0.95, 0.5, 0.5), {"confidence": 0.25}, [0, 1, 2]),
        ((0.95, 0.5, 0.5), {"confidence": 0, "max_detections": 3}, [0, 1, 2]),
        ((0.95, 0.5, 0.5), {"confidence": "person:0.5"}, [0, 1]),
    ],
)
def test_detect_prefers_request_thresholds_to_stored_thresholds(stored, query, expected):
    with run_app(FakeEngineClient(thresholds=stored)) as app:
        assert get_class_ids(app.detect(IMAGE, **query)) == expected


@pytest.mark.parametrize("query", [{"tile": 192}, {"tile": "auto"}, {"region": "650,450,746,546"}])
def test_detect_finds_small_object_with_tiles_or_region(app, query):
    assert app.detect(LARGE_IMAGE)["detections"] == []
    result = app.detect(LARGE_IMAGE, explain=True, **query)
    [detection] = result["detections"]
    assert (result["width"], result["height"]) == (960, 960)
    assert detection["box"] == pytest.approx(SMALL_BOX, abs=2)
    x1, y1, x2, y2 = detection["origin"]["anchor_box"]
    assert x1 < 706 < x2 < x1 + 40
    assert y1 < 508 < y2


def test_detect_applies_stored_tile_size_unless_overridden():
    engine = FakeEngineClient(tile=480)

    def count_inputs(**query):
        engine.inputs.clear()
        app.detect(LARGE_IMAGE, **query)
        return len(engine.inputs)

    with run_app(engine) as app:
        assert count_inputs() == 1 + 9
        assert count_inputs(overlap=0) == 1 + 4
        assert count_inputs(tile="off") == 1


def test_detect_reports_invalid_image_at_its_index(app):
    uploads = [("é.jpg", IMAGE), ("truncated.jpg", TRUNCATED_JPEG), ("c", make_image(50))]
    rejection_count = app.get_metric("rejections_total", reason="invalid_image")
    response = app.http.post("/detect", files=list(zip("ffg", uploads, strict=True)))
    first, invalid, last = response.json()["results"]
    assert response.status_code == 207
    assert (first["filename"], first["width"], last["width"]) == ("é.jpg", 96, 50)
    assert set(invalid) == {"filename", "error"}
    assert invalid["error"]["code"] == "invalid_image"
    assert app.get_metric("rejections_total", reason="invalid_image") == rejection_count + 1


@pytest.mark.parametrize(
    ("query", "body", "status_code", "message"),
    [
        ("", {"content": b""}, 400, "empty"),
        ("", {"content": b"hello"}, 415, "not a supported image"),
        ("", {"content": TRUNCATED_JPEG}, 400, "corrupt or truncated"),
        ("", {"files": {"image": ("a.jpg", b"")}}, 400, "a.jpg: the image is empty"),
        ("?classes=unicorn", {"content": IMAGE}, 422, "unicorn"),
        ("?confidence=unicorn:0.5", {"content": IMAGE}, 422, "unicorn"),
        ("?tile=8", {"content": IMAGE}, 422, "at least 32"),
        ("?tile=32", {"content": LARGE_IMAGE}, 422, "the limit is"),
        ("?region=100,100,200,200", {"content": IMAGE}, 422, "contains no pixel"),
        ("?format=image", {"json": {"images": [BASE64] * 2}}, 422, "one image"),
        ("?format=coco", {"json": {"images": [BASE64, ""]}}, 400, "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_detect_error_names_its_cause(app, query, body, status_code, message):
    response = app.http.post(f"/detect{query}", **body)
    assert response.status_code == status_code
    assert message in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (EngineError("out of memory"), "engine_error", "out of memory"),
        (KeyError("secret"), "internal_error", "the server failed with KeyError"),
    ],
)
def test_detect_returns_500_when_engine_fails(error, code, message):
    engine = FakeEngineClient()
    engine.error = error
    with run_app(engine) as app:
        response = app.http.post("/detect", files={"image": ("a.png", IMAGE)})
        assert app.service.admission.images["fake"].total == app.service.ledger.reserved_bytes == 0
    assert response.status_code == 500
    assert response.json() == {"error": {"code": code, "message": message}}


def test_detect_format_image_draws_on_upright_image(app):
    exif = Image.Exif()
    exif[0x0112] = 6
    rotated = io.BytesIO()
    Image.open(io.BytesIO(draw_objects(size=(128, 96)))).save(rotated, "PNG", exif=exif)
    plain, annotated = (
        Image.open(io.BytesIO(app.http.post(url, content=rotated.getvalue()).content))
        for url in ("/detect?format=image&confidence=1", "/detect?format=image")
    )
    assert plain.size == annotated.size == (96, 128)
    assert np.abs(np.asarray(plain, float) - annotated).mean() > 5

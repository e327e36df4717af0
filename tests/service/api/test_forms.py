import base64
import json

import pytest

from helpers.fake_engine import FakeEngineClient, draw_objects
from helpers.servers import run_app

IMAGE = draw_objects()
BASE64 = base64.b64encode(IMAGE).decode()


def make_multipart_body(content, disposition=b'name="image"'):
    head = b"--x\r\nContent-Disposition: form-data; %s\r\n\r\n" % disposition
    return {
        "content": head + content + b"\r\n--x--\r\n",
        "headers": {"Content-Type": "multipart/form-data; boundary=x"},
    }


@pytest.mark.parametrize(
    "body",
    [
        {"content": IMAGE, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        {"content": IMAGE, "headers": {"Content-Type": "application/json"}},
        {"content": [IMAGE[:100], IMAGE[100:]]},
        {"files": {"any": ("wrong.jpg", IMAGE, "text/plain")}, "data": {"note": "a", "title": "b"}},
        {"files": {"image": IMAGE + bytes(300_000)}},
        make_multipart_body(IMAGE),
        {"json": {"images": [BASE64]}},
        {"json": {"images": [f"data:image/png;base64,{BASE64}"]}},
        {"json": {"images": [base64.encodebytes(IMAGE).decode()]}},
        {"json": {"images": [base64.urlsafe_b64encode(IMAGE).decode().rstrip("=")]}},
        {"content": json.dumps({"images": [BASE64]}).encode("utf-8-sig")},
    ],
)
def test_read_form_extracts_same_image_from_every_body_format(app, body):
    [result] = app.http.post("/detect", **body).json()["results"]
    assert len(result["detections"]) == 3
    assert result["detections"] == app.detect(IMAGE)["detections"]


@pytest.mark.parametrize(
    ("body", "status_code", "message"),
    [
        ({"files": {"image": (None, b"dog.jpg")}}, 400, "image=@FILE"),
        (make_multipart_body(IMAGE) | {"content": b"--x\r\n"}, 400, "multipart"),
        ({"json": {"images": []}}, 400, "no image"),
        ({"json": {"image": BASE64}}, 422, "image"),
        ({"json": {"images": [7]}}, 422, "images[0]"),
        ({"json": {"images": ["not base64!"]}}, 400, "base64"),
        ({"json": {"images": ["https://example.invalid/a.jpg"]}}, 400, "does not fetch URLs"),
        ({"content": b"{oops"}, 422, "JSON"),
    ],
)
def test_read_form_error_names_its_cause(app, body, status_code, message):
    response = app.http.post("/detect", **body)
    assert response.status_code == status_code
    assert message in response.json()["error"]["message"]


def test_read_form_treats_text_among_unnamed_images_as_invalid_image(app):
    files = [("f", (None, content)) for content in (IMAGE, b"", b"<html>", IMAGE)]
    results = app.http.post("/detect", files=files).json()["results"]
    assert ["error" in result for result in results] == [False, True, True, False]


@pytest.mark.parametrize(
    ("filename", "expected"), [("à 猫…".encode(), "à 猫…"), (b"caf\xe9", "caf\ufffd")]
)
def test_read_form_accepts_any_filename_encoding(app, filename, expected):
    body = make_multipart_body(IMAGE, b'name="image"; filename="%s"' % filename)
    assert app.http.post("/detect", **body).json()["results"][0]["filename"] == expected


@pytest.mark.parametrize(
    "body",
    [
        {"files": [("f", b"x")] * 4},
        {"json": {"images": [""] * 4}},
        {"json": {"images": [""] * 9999}},
    ],
)
def test_read_form_rejects_more_than_max_images(body):
    with run_app(FakeEngineClient(), max_images=3) as app:
        response = app.http.post("/detect", **body)
    assert response.status_code == 413
    assert "3 images" in response.json()["error"]["message"]


@pytest.mark.parametrize(("length", "status_code"), [(3 << 20, 413), (100_000, 422)])
def test_read_form_rejects_long_field(app, length, status_code):
    fields = {"classes": "0," * (length // 2)}
    response = app.http.post("/detect", files={"image": IMAGE}, data=fields)
    assert response.status_code == status_code
    assert response.json()["error"]["message"].startswith("classes: ")


def test_read_form_accepts_large_image_without_filename(app):
    response = app.http.post("/detect", **make_multipart_body(IMAGE + bytes(2 << 20)))
    assert len(response.json()["results"][0]["detections"]) == 3

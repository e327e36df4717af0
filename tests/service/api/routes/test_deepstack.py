import pytest

from helpers import servers
from helpers.fake_engine import FakeEngineClient, draw_objects

PATH = "/v1/vision/detection"


def test_deepstack_returns_integer_boxes_with_coco_labels(app):
    body = app.http.post(PATH, files={"image": draw_objects()}, data={"api_key": ""}).json()
    person, motorcycle = body["predictions"]  # The third object is below 0.4.
    box = {"x_min": 8, "y_min": 8, "x_max": 40, "y_max": 56}
    assert body["success"]
    assert person == {"label": "person", "confidence": 0.9, **box}
    assert isinstance(person["x_max"], int)
    assert motorcycle["label"] == "motorcycle"


@pytest.mark.parametrize(
    ("fields", "expected", "truncated"),
    [
        ({}, [0.9] * 12 + [0.6] * 8, True),
        ({"min_confidence": "0.01"}, [0.9] * 12 + [0.6] * 12 + [0.3] * 12, False),
        ({"min_confidence": "0,65"}, [0.9] * 12, False),
    ],
)
def test_deepstack_caps_predictions_only_without_min_confidence(app, fields, expected, truncated):
    corners = [(x, y) for x in range(0, 96, 16) for y in range(0, 96, 16)]
    objects = [(i % 3, (x, y, x + 10, y + 10)) for i, (x, y) in enumerate(corners)]
    body = app.http.post(PATH, files={"image": draw_objects(objects)}, data=fields).json()
    assert [item["confidence"] for item in body["predictions"]] == expected
    assert (body["count"], body["truncated"]) == (len(expected), truncated)


def test_custom_routes_serve_named_model_with_its_thresholds():
    custom = FakeEngineClient(
        name="yard", classes=("Truck", "tvmonitor", "Wild\nBoar"), thresholds=(0.95, 0.95, 0.2)
    )
    files = {"image": draw_objects()}
    with servers.run_app(FakeEngineClient(), custom, api_key="secret") as app:
        assert app.http.get("/v1/status/updateavailable").json()["updateAvailable"] is False
        assert app.http.post("/v1/vision/custom/list").status_code == 401
        assert app.http.post("/v1/vision/custom/absent", files=files).status_code == 401
        response = app.http.post("/v1/vision/custom/yard", files=files, data={"api_key": "secret"})
        assert [item["confidence"] for item in response.json()["predictions"]] == [0.3]
        app.http.headers["X-API-Key"] = "secret"
        assert app.http.post("/v1/vision/custom/absent", files=files).status_code == 404
        models = app.http.post("/v1/vision/custom/list").json()
        assert models == {"success": True, "models": ["fake", "yard"]}
        assert app.http.get("/v1/vision/labelmap?model=yard").text == "0 car\n1 tv\n2 wild boar\n"


@pytest.mark.parametrize("argument", ["params", "data"])
def test_deepstack_never_ignores_model_parameter(argument):
    other = FakeEngineClient(name="other", classes=("a", "b", "c"))
    with servers.run_app(FakeEngineClient(), other) as app:

        def post_image(path, name):
            return app.http.post(
                path, files={"image": draw_objects()}, **{argument: {"model": name}}
            )

        assert post_image(PATH, "other").json()["predictions"][0]["label"] == "a"
        assert post_image(PATH, "absent").status_code == 404
        assert post_image("/v1/vision/custom/other", "other").status_code == 200
        assert post_image("/v1/vision/custom/fake", "other").status_code == 422


@pytest.mark.parametrize("argument", ["params", "data"])
@pytest.mark.parametrize("options", [{"tile": 192, "overlap": 0.3}, {"region": "650,450,746,546"}])
def test_deepstack_finds_small_object_with_tiles_or_region(app, argument, options):
    files = {"image": draw_objects([(0, (700, 500, 712, 516))], size=(960, 960))}
    assert app.http.post(PATH, files=files).json()["predictions"] == []
    response = app.http.post(PATH, files=files, **{argument: options | {"unknown": "1"}})
    [prediction] = response.json()["predictions"]
    assert (prediction["x_min"], prediction["y_max"]) == pytest.approx((700, 516), abs=2)


def test_deepstack_errors_have_protocol_format(app):
    response = app.http.post(PATH, files={"image": b""})
    assert response.json() == {"success": False, "error": "the image is empty"}

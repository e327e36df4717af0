import pytest

from helpers.fake_engine import draw_objects

FILES = {"image": draw_objects()}


@pytest.mark.parametrize(
    ("query", "fields", "expected"),
    [
        ("", {"max_detections": "2"}, [0, 1]),
        ("", {"confidence": "0.2,person:0.95"}, [1, 2]),
        ("", {"classes": ["0", "2"]}, [0, 2]),
        ("", {"region": "44,0,96,96"}, [1, 2]),
        ("max_detections=1", {"max_detections": "2"}, [0]),
    ],
)
def test_parse_query_reads_form_fields_and_prefers_query_string(app, query, fields, expected):
    [result] = app.http.post(f"/detect?{query}", files=FILES, data=fields).json()["results"]
    assert [detection["class_id"] for detection in result["detections"]] == expected
    assert result["truncated"] == ("max_detections" in fields)


@pytest.mark.parametrize(
    ("query", "fields", "message"),
    [
        ("confidence=2", {}, "confidence: expected thresholds from 0 to 1"),
        ("iou=nan", {}, "iou"),
        ("overlap=1", {}, "overlap"),
        ("tile=big", {}, "tile: expected auto, off or a tile size"),
        ("region=1,2,3", {}, "region: expected four numbers"),
        ("conf=0.5", {}, "conf: no such parameter"),
        ("", {"confidance": "1"}, "did you mean confidence"),
    ],
)
def test_parse_query_error_names_parameter(app, query, fields, message):
    response = app.http.post(f"/detect?{query}", files=FILES, data=fields)
    assert response.status_code == 422
    assert message in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, "confidence") for name in ("conf", "threshold", "min_confidence", "conf-thres")),
        *((name, "confidence") for name in ("scoreThreshold", "min_score", "thresh")),
        *((name, "iou") for name in ("nms", "iou_threshold")),
        ("max_det", "max_detections"),
        *((name, None) for name in ("config", "mode", "min", "box", "camera", "id", "_", "name")),
    ],
)
def test_parse_query_rejects_synonyms_and_ignores_unrelated_fields(app, name, expected):
    response = app.http.post("/detect", files=FILES, data={name: "0.99"})
    assert response.status_code == (422 if expected else 200)
    assert not expected or f"did you mean {expected}?" in response.text


def test_parse_query_selects_model_from_query_or_form(app):
    for arguments in ({"params": {"model": "other"}}, {"data": {"model": "other"}}):
        response = app.http.post("/detect", files=FILES, **arguments)
        assert (response.status_code, response.json()["error"]["code"]) == (404, "model_not_found")
    assert app.http.post("/detect?model=fake", files=FILES).json()["model"] == "fake"

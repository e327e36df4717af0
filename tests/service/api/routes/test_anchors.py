import json

import numpy as np
import pytest

from helpers.images import make_image
from helpers.matching import compute_coco_iou

# The example of Dive into Deep Learning.
D2L_EXAMPLE = {"width": 728, "height": 561, "sizes": [0.75, 0.5, 0.25], "ratios": [1, 2, 0.5]}
INPUT_SIZE = {"width": 96, "height": 96}
BOX = {"box": [10, 10, 50, 70]}


def post_json(server, route, body, **query):
    response = server.http.post(f"/anchors/{route}", json=body, params=query)
    assert response.status_code == 200, response.text
    return response.json()


def test_anchors_describes_scales(server):
    response = server.http.get("/anchors").json()
    expected = {"name": "P0", "stride": 32, "grid": [3, 3], "count": 27}
    assert response["total"] == 3 * (9 + 36 + 144)
    assert response["scales"][0] == expected | {"anchors": [[40, 60], [60, 40], [80, 80]]}


def test_anchors_uses_input_size_of_detection_for_wide_image(server):
    response = server.http.get("/anchors?width=300&height=100").json()
    assert response["scales"][0]["grid"] == [3, 2]
    assert response["canvas"] == {"size": [96, 64], "content": [96, 32], "offset": [0, 16]}
    assert response["tiles"] == []


def test_anchors_lists_tiles_that_detection_uses(server):
    query = {"tile": 96, "overlap": 0.1, "region": "20,0,300,100"}
    response = server.http.get("/anchors", params={"width": 300, "height": 100} | query).json()
    result = server.detect(make_image(300, 100), explain=True, max_detections=5000, **query)
    regions = {tuple(item["origin"]["region"]) for item in result["detections"]}
    assert regions - {(20, 0, 300, 100)} == set(map(tuple, response["tiles"]))


def test_generate_matches_d2l_example(server):
    response = post_json(server, "generate", D2L_EXAMPLE | {"pixel": [250, 250]})
    assert (response["total"], len(response["boxes"])) == (2_042_040, 5)
    assert response["boxes"][0] == pytest.approx([0.0551, 0.0715, 0.6331, 0.8215], abs=5e-5)
    x1, y1, x2, y2 = response["boxes"][3]
    assert (x2 - x1) * 728 / ((y2 - y1) * 561) == pytest.approx(2)
    page = {"offset": (250 * 728 + 250) * 5, "limit": 5}
    assert post_json(server, "generate", D2L_EXAMPLE | page) == response


@pytest.mark.parametrize(("offset", "count"), [(2_042_038, 2), (2_042_040, 0), (10**30, 0)])
def test_generate_ends_pages_at_last_anchor(server, offset, count):
    assert len(post_json(server, "generate", D2L_EXAMPLE | {"offset": offset})["boxes"]) == count


def test_generate_without_sizes_returns_model_anchors(server):
    page = post_json(server, "generate", INPUT_SIZE | {"limit": 1})
    assert page == {"total": 567, "boxes": [pytest.approx(np.array([-4, -14, 36, 46]) / 96)]}
    assert len(post_json(server, "generate", INPUT_SIZE | {"pixel": [95, 95]})["boxes"]) == 9


@pytest.mark.parametrize("box_count", [70, 1030], ids=["one chunk", "several chunks"])
def test_iou_matches_pycocotools(server, box_count):
    corners = np.random.default_rng(0).uniform(0, 100, (box_count, 2, 2))
    boxes = np.sort(corners, axis=1).reshape(-1, 4)
    response = post_json(server, "iou", {"a": boxes[:30].tolist(), "b": boxes[30:].tolist()})
    expected = compute_coco_iou(boxes[:30], boxes[30:])
    np.testing.assert_allclose(response["iou"], expected, atol=1e-12)


def test_routes_accept_empty_boxes_and_lists(server):
    assert post_json(server, "iou", {"a": [[1, 1, 1, 1]], "b": [[1, 1, 1, 1]]}) == {"iou": [[0]]}
    assert post_json(server, "iou", {"a": [[0, 0, 1, 1]], "b": []}) == {"iou": [[]]}
    assert post_json(server, "iou", {"a": [], "b": [[0, 0, 1, 1]]}) == {"iou": []}
    assert post_json(server, "diagnose", INPUT_SIZE | {"boxes": []})["summary"]["boxes"] == 0


def test_diagnose_without_image_returns_assignment(server):
    response = post_json(server, "diagnose", INPUT_SIZE | {"boxes": [BOX]})
    [entry] = response["boxes"]
    expected = {"anchor": [40, 60], "stride": 32, "cell": [0, 1], "shape_iou": 1}
    assert {key: entry[key] for key in expected} == expected
    assert "verdict" not in entry
    assert response["summary"]["scales"][0] == {"stride": 32, "boxes": 1}


def test_diagnose_without_image_assigns_within_tile(server):
    response = post_json(server, "diagnose", {"width": 960, "height": 96, "boxes": [BOX]}, tile=96)
    [entry] = response["boxes"]
    assert entry["region"] == response["tiles"][0] == [0, 0, 96, 96]
    assert (entry["input_size"], entry["anchor"]) == ([40, 60], [40, 60])


def test_fit_improves_on_model_anchors(server):
    sizes = np.random.default_rng(0).uniform(100, 400, (500, 2)).tolist()
    response = post_json(server, "fit", {"sizes": sizes})
    assert len(response["anchors"]) == 9
    assert response["before"]["mean_best_iou"] < 0.3 < 0.7 < response["after"]["mean_best_iou"]


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("generate", D2L_EXAMPLE | {"ratios": [1, 0]}, "ratios[1]"),
        ("generate", D2L_EXAMPLE | {"pixel": [728, 0]}, "pixel"),
        ("generate", D2L_EXAMPLE | {"limit": 10_001}, "limit"),
        ("generate", INPUT_SIZE | {"sizes": [1]}, "ratios"),
        ("iou", {"a": [[0, 0, 1, 1]], "b": [[0, 0, 1, 1], [5, 0, 1, 1]]}, "b[1]"),
        ("iou", {"a": [[0, 0, float("inf"), 1]], "b": []}, "a[0][2]"),
        ("iou", {"a": [[0, 0, 1, 1]] * 1001, "b": []}, "1000"),
        ("diagnose", INPUT_SIZE | {"boxes": [BOX, {"box": [0, 0, np.nan, 1]}]}, "boxes[1].box"),
        ("diagnose", INPUT_SIZE | {"boxes": [{"box": [100, 0, 120, 9]}]}, "boxes[0].box"),
        ("diagnose", {"boxes": [BOX]}, "width"),
        ("fit", {"sizes": [[1, 2], [3, -4]]}, "sizes[1][1]"),
        ("fit", {"sizes": [[1, 2], [3, "nan"]]}, "sizes[1][1]"),
        ("fit", {"sizes": [[1, 2]]}, "9 anchors"),
        ("fit", {"\N{GRINNING FACE}": 0}, "not ASCII"),
        ("fit", {"sizes": [[1, 2]] * 9, "seed": -1}, "seed"),
        ("fit", {"sizes": [[1, 2]] * 9, "sead": 1}, "sead"),
    ],
)
def test_invalid_input_gets_422_that_names_field(server, route, body, field):
    response = server.http.post(f"/anchors/{route}", content=json.dumps(body))
    assert response.status_code == 422
    assert field in response.json()["error"]["message"]


LARGE_FIT_BODIES = {
    "unknown keys": lambda: b"{%s}" % b",".join(b'"k%07d":0' % i for i in range(1_900_000)),
    "one long key": lambda: b'{"%s":0}' % (b"k" * (24 << 20)),
    "nested lists": lambda: b'{"sizes":[%s]}' % b",".join([b"[" * 12 + b"]" * 12] * 1_900_000),
    "deep nesting": lambda: b'{"sizes":' + b"[" * (46 << 20),
    "too many sizes": lambda: b'{"sizes":[%s]}' % b",".join([b"[1,1]"] * 7_000_000),
}


@pytest.mark.parametrize("name", LARGE_FIT_BODIES)
def test_fit_rejects_large_invalid_body_with_short_422(server, name):
    response = server.http.post("/anchors/fit", content=LARGE_FIT_BODIES[name]())
    assert response.status_code == 422
    assert len(response.content) < 500


def test_openapi_examples_are_accepted(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    for route in ("generate", "iou", "diagnose", "fit"):
        content = paths[f"/anchors/{route}"]["post"]["requestBody"]["content"]
        post_json(server, route, content["application/json"]["schema"]["examples"][0])
    content = paths["/anchors/diagnose"]["post"]["requestBody"]["content"]
    [boxes] = content["multipart/form-data"]["schema"]["properties"]["boxes"]["examples"]
    files = {"image": make_image()}
    assert server.http.post("/anchors/diagnose", files=files, data={"boxes": boxes}).is_success


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("", None),
        ("/generate", INPUT_SIZE),
        ("/diagnose", INPUT_SIZE | {"boxes": []}),
        ("/fit", {"sizes": [[1, 2]] * 9}),
    ],
)
def test_routes_select_model_by_name(server, route, body):
    method = "POST" if body else "GET"
    assert server.http.request(method, f"/anchors{route}?model=toy", json=body).status_code == 200
    response = server.http.request(method, f"/anchors{route}?model=other", json=body)
    assert (response.status_code, response.json()["error"]["code"]) == (404, "model_not_found")

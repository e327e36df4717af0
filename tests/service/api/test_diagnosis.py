"""`/anchors/diagnose` with an image. Every claim is checked against `/detect`."""

import io
import json
import os
from functools import cache, partial

import numpy as np
import pytest
from PIL import Image

from helpers import servers
from helpers.images import make_image
from helpers.matching import is_detected
from yolomodel.datasets import read_dataset
from yolomodel.diagnostics.replay import MIN_CONFIDENCE

# Set this to 1 to check the remedies of every COCO image, which takes several minutes.
COCO_STRIDE = int(os.environ.get("YOLOSERVE_TEST_REMEDY_STRIDE", "61"))


def diagnose_image(server, image, boxes, **query):
    response = server.http.post(
        "/anchors/diagnose", files={"image": image}, data={"boxes": json.dumps(boxes)}, params=query
    )
    assert response.status_code == 200, response.text
    return response.json()


def check_diagnosis(server, image, boxes, **query):
    """Assert that `/detect` agrees with every verdict and remedy. Return the entries."""
    response = diagnose_image(server, image, boxes, **query)
    detect = cache(lambda **changes: server.detect(image, **query | changes))
    baseline = detect()
    for box, entry in zip(boxes, response["boxes"], strict=True):
        assert (entry["verdict"] == "detected") == is_detected(box, baseline), entry
        if entry["remedy"]:
            result = detect(**entry["remedy"])
            assert is_detected(box, result), entry
            added_count = len(result["detections"]) - len(baseline["detections"]) - 1
            assert entry["remedy_added_boxes"] == max(added_count, 0)
        elif entry["verdict"] != "detected":
            assert not is_detected(box, detect(confidence=MIN_CONFIDENCE)), entry
        if entry["near_remedy"]:
            assert is_detected(box, detect(**entry["near_remedy"]), min_iou=0.25), entry
    for entry in response["false_positives"]:
        if entry["remedy"]:
            result = detect(**entry["remedy"])
            assert entry["box"] not in [
                item["box"] for item in result["detections"] if item["label"] == entry["label"]
            ]
            assert all(is_detected(box, result) for box in boxes if is_detected(box, baseline))
    return response["boxes"]


def get_boxes(dataset, sample):
    pairs = zip(sample.boxes.tolist(), sample.class_ids, strict=True)
    return [{"box": box, "label": dataset.classes[class_id]} for box, class_id in pairs]


@pytest.fixture(scope="module")
def coco(data):
    return read_dataset(data / "coco")


@pytest.fixture(scope="module")
def starter_server():
    with servers.run_server("starter") as server:
        yield server


@pytest.mark.parametrize("field", ["boxes", "request"])
def test_diagnose_accepts_list_or_object_field(server, field):
    detection = server.detect(make_image())["detections"][0]
    boxes = [{"box": detection["box"], "label": detection["label"]}]
    fields = {field: json.dumps(boxes if field == "boxes" else {"boxes": boxes})}
    post = partial(server.http.post, files={"image": make_image()}, data=fields)
    assert post("/anchors/diagnose").json()["boxes"][0]["verdict"] == "detected"
    assert post("/anchors/diagnose?confidence=1").json()["boxes"][0]["verdict"] == "low_confidence"


def test_diagnose_lists_classes_for_unknown_label(server):
    fields = {"boxes": json.dumps([{"box": [0, 0, 9, 9], "label": "kite"}])}
    response = server.http.post("/anchors/diagnose", files={"image": make_image()}, data=fields)
    assert response.status_code == 422
    expected = "boxes[0].label: the model has no class 'kite'; it knows only these 3 classes: "
    assert response.json()["error"]["message"].startswith(expected)


def test_diagnose_limits_total_size_of_fields(server):
    fields = {f"field{index}": "{}" + " " * 40_000 for index in range(30)}
    response = server.http.post("/anchors/diagnose", files={"image": make_image()}, data=fields)
    assert response.status_code == 413


def test_diagnose_reports_unmatched_detections(server):
    first, *others = server.detect(make_image(), max_detections=5)["detections"]
    boxes = [{"box": first["box"], "label": first["label"]}]
    response = diagnose_image(server, make_image(), boxes, max_detections=5)
    assert response["false_positive_count"] == 4
    assert [item["box"] for item in response["false_positives"]] == [d["box"] for d in others]


@pytest.mark.timeout(300 + 7200 // COCO_STRIDE)
def test_verdicts_and_remedies_agree_with_detect_on_coco(tiny_server, coco):
    entries = [
        entry
        for sample in coco.samples[::COCO_STRIDE]
        for entry in check_diagnosis(tiny_server, sample.path.read_bytes(), get_boxes(coco, sample))
    ]
    assert len({entry["verdict"] for entry in entries}) >= 5
    parameter_names = {name for entry in entries for name in entry["remedy"] or ()}
    assert parameter_names >= {"confidence", "iou", "tile"}


@pytest.mark.parametrize(
    ("query", "expected_parameter"),
    [
        ({"confidence": "0.4,person:0.6"}, "confidence"),
        ({"classes": "dog", "max_detections": 1}, "classes"),
        ({"agnostic": True, "iou": 0.1}, "iou"),
        ({"tile": 320}, "confidence"),
        ({"region": "0,0,300,300"}, "region"),
    ],
)
def test_remedies_apply_on_top_of_query(tiny_server, coco, query, expected_parameter):
    samples = [sample for sample in coco.samples if 8 <= len(sample.boxes) <= 10][:1]
    entries = [
        entry
        for sample in samples
        for entry in check_diagnosis(
            tiny_server, sample.path.read_bytes(), get_boxes(coco, sample), **query
        )
    ]
    assert any(expected_parameter in (entry["remedy"] or ()) for entry in entries)


def test_advice_survives_imprecise_box(starter_server, data):
    image = (data / "photos/kite.jpg").read_bytes()
    offsets = np.vstack([np.zeros(4), np.random.default_rng(0).integers(-3, 4, (5, 4))])
    boxes = [
        {"box": box, "label": "person"} for box in (np.add(offsets, (78, 502, 112, 572))).tolist()
    ]
    for box in boxes:
        [entry] = check_diagnosis(starter_server, image, [box])
        assert entry["remedy"] or entry["near_remedy"]
        assert "train" not in entry["reason"]


def test_small_object_in_large_image_gets_tiling(starter_server):
    mosaic = Image.new("RGB", (3840, 1920), "gray")
    sample = starter_server.http.get("/static/sample.jpg").content
    mosaic.paste(Image.open(io.BytesIO(sample)).resize((128, 128)), (3000, 1000))
    mosaic.save(image := io.BytesIO(), "JPEG")
    box = {"box": [3005, 1004, 3091, 1128], "label": "person"}
    [entry] = check_diagnosis(starter_server, image.getvalue(), [box])
    assert "tile" in entry["remedy"]

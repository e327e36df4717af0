import pytest
import supervision

from helpers.fake_engine import OBJECTS, FakeEngineClient, draw_objects
from helpers.servers import run_app
from yolomodel.class_names import COCO_CLASSES

IMAGE = draw_objects()


def test_format_roboflow_loads_in_supervision(app):
    response = app.http.post("/detect?format=roboflow&max_detections=2", content=IMAGE)
    detections = supervision.Detections.from_inference(response.json())
    assert response.json()["image"] == {"width": 96, "height": 96}
    assert response.headers["X-Truncated"] == "true"
    assert detections.xyxy.tolist() == [list(box) for _, box in OBJECTS[:2]]
    assert detections.confidence.tolist() == [0.9, 0.6]
    assert detections.class_id.tolist() == [0, 1]
    assert detections["class_name"].tolist() == ["person", "motorbike"]


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({}, [0, 1, 2]),
        ({"category_ids": (7, 3, 40)}, [7, 3, 40]),
        ({"classes": COCO_CLASSES}, [1, 2, 3]),
        ({"classes": COCO_CLASSES, "category_ids": range(100, 180)}, [100, 101, 102]),
    ],
)
def test_format_coco_prefers_stored_category_ids(metadata, expected):
    with run_app(FakeEngineClient(**metadata)) as app:
        results = app.http.post("/detect?format=coco", files={"f": ("0139.png", IMAGE)}).json()
    assert [result["category_id"] for result in results] == expected
    assert (results[0]["image_id"], results[0]["bbox"]) == (139, [8, 8, 32, 48])


@pytest.mark.parametrize(
    ("filenames", "expected"),
    [
        (["000139.jpg", "000285 (1).jpg", "COCO_val_632 - Copy.jpg"], [139, 285, 632]),
        (["000139.jpg", "dog.jpg", "000632.jpg"], [139, 1, 632]),
        (["a.jpg", "b.jpg"], [0, 1]),
    ],
)
def test_format_coco_image_id_is_independent_of_other_filenames(app, filenames, expected):
    files = [("f", (filename, IMAGE)) for filename in filenames]
    results = app.http.post("/detect?format=coco&max_detections=1", files=files).json()
    assert [result["image_id"] for result in results] == expected


@pytest.mark.parametrize("filenames", [["7.jpg", "7 (1).jpg"], ["1.jpg", "dog.jpg"]])
def test_format_coco_rejects_duplicate_image_ids(app, filenames):
    response = app.http.post("/detect?format=coco", files=[("f", (n, IMAGE)) for n in filenames])
    assert response.status_code == 422
    assert "images 0 and 1 both have image id" in response.json()["error"]["message"]

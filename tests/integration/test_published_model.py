"""The published tiny model, served with the defaults for a CPU, on real photos."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pycocotools.coco import COCO

from helpers.servers import run_server
from yolomodel.ops.boxes import compute_iou


@pytest.fixture(scope="module")
def server(tiny):
    with run_server(tiny) as server:
        yield server


def test_format_coco_loads_in_pycocotools(server, data):
    ground_truth = COCO(data / "coco/instances.json")
    paths = sorted((data / "coco/images").iterdir())[:12]
    files = [("f", (path.name, path.read_bytes())) for path in paths]
    response = server.http.post("/detect?format=coco&confidence=0.6", files=files)
    results = ground_truth.loadRes(response.json()).anns.values()
    is_present = [
        bool(ground_truth.getAnnIds([item["image_id"]], [item["category_id"]])) for item in results
    ]
    assert np.mean(is_present) > 0.8
    assert max(item["category_id"] for item in results) > 12


def test_explain_reports_anchor_that_overlaps_detection(server, data):
    detections = server.detect((data / "photos/dog.jpg").read_bytes(), explain=True)["detections"]
    dog = next(item for item in detections if item["label"] == "dog")
    assert (dog["origin"]["scale"], dog["origin"]["stride"]) == ("P0", 32)
    assert compute_iou(np.array([dog["box"]]), np.array([dog["origin"]["anchor_box"]]))[0, 0] > 0.6


def test_concurrent_responses_equal_sequential_responses(server, data):
    images = [path.read_bytes() for path in sorted((data / "coco/images").iterdir())[:96]]
    images[5::16] = [b"junk"] * 6

    def post_image(image):
        return server.http.post("/detect", content=image).json()

    expected = list(map(post_image, images))
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(post_image, images)) == expected
    assert sum("error" in body for body in expected) == 6
    assert server.get_metric("batch_size_sum") > server.get_metric("batch_size_count")

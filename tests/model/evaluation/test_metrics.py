import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from helpers.evaluation import CLASSES, make_box, make_detections, make_random_images, make_sample
from yolomodel import Detector
from yolomodel.errors import DataError
from yolomodel.evaluation import matching
from yolomodel.evaluation.metrics import (
    Scores,
    evaluate_detector,
    make_evaluation_options,
    score_detections,
)

A, B, DIFFICULT, BACKGROUND = map(make_box, range(4))


@pytest.mark.parametrize(
    ("boxes", "all_points", "eleven_points"),
    [
        ([A, B], 1, 1),
        ([], 0, 0),
        ([A], 1 / 2, 6 / 11),
        ([BACKGROUND, A, B], 2 / 3, 2 / 3),
        ([A, A, B], (1 + 2 / 3) / 2, (6 + 5 * 2 / 3) / 11),  # A duplicate is a false positive.
        ([DIFFICULT, DIFFICULT, A, B], 1, 1),
        ([[0, 0, 10, 5], B], 1 / 4, 3 / 11),  # An IoU of exactly 0.5 is a miss.
    ],
)
def test_voc_ap_equals_known_values(boxes, all_points, eleven_points):
    sample = make_sample([A, B, DIFFICULT], difficult=[False, False, True])
    cat = score_detections([sample], ["cat"], [make_detections(boxes)]).classes["cat"]
    expected = (2, all_points, eleven_points)
    assert (cat.box_count, cat.voc_map, cat.voc07_map) == pytest.approx(expected)


def run_pycocotools(samples, detections):
    def make_records(items, key, get_values):
        return [
            {
                "image_id": image_id,
                "category_id": int(class_id),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "area": (x2 - x1) * (y2 - y1),
                key: value,
            }
            for image_id, item in enumerate(items)
            for (x1, y1, x2, y2), class_id, value in zip(
                item.boxes.tolist(), item.class_ids, get_values(item).tolist(), strict=True
            )
        ]

    annotations = make_records(samples, "iscrowd", lambda sample: sample.crowd.astype(int))
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(len(samples))],
        "categories": [{"id": index} for index in range(len(CLASSES))],
        "annotations": [record | {"id": index} for index, record in enumerate(annotations, 1)],
    }
    coco.createIndex()
    results = coco.loadRes(make_records(detections, "score", lambda item: item.scores))
    evaluator = COCOeval(coco, results, "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator.stats


@pytest.mark.parametrize(("seed", "detections_per_call"), [(0, 4096), (1, 50), (2, 1)])
def test_coco_ap_equals_pycocotools(seed, detections_per_call, monkeypatch):
    monkeypatch.setattr(matching, "_DETECTIONS_PER_CALL", detections_per_call)
    samples, detections = make_random_images(seed, 60, crowd_fraction=0.15)
    scores = score_detections(samples, CLASSES, detections)
    size_aps = [scores.sizes[name].ap for name in ("small", "medium", "large")]
    actual = [scores.get_means()["ap"], scores.get_means()["ap50"], *size_aps]
    assert actual == pytest.approx(run_pycocotools(samples, detections)[[0, 1, 3, 4, 5]], abs=1e-6)


def test_score_detections_matches_classes_by_name():
    detections = make_detections([A, B], [1, 0], classes=("zebra", "motorcycle"))
    classes = ["Motorbike", "yak", "absent"]
    scores = score_detections([make_sample([A, B], [0, 1])], classes, [detections])
    assert {name: item.ap50 for name, item in scores.classes.items()} == {"Motorbike": 1, "yak": 0}
    assert scores.unknown_classes == ["yak"]


def test_score_detections_counts_false_positive_in_image_without_boxes():
    detections = [make_detections([A], scores=[0.5]), make_detections([A], scores=[0.9])]
    means = score_detections([make_sample([A]), make_sample([])], ["cat"], detections).get_means()
    assert list(means.values()) == pytest.approx([0.5] * 4)


def test_score_detections_has_no_limit_per_image():
    boxes = [make_box(index) for index in range(300)]
    means = score_detections([make_sample(boxes)], ["cat"], [make_detections(boxes)]).get_means()
    assert list(means.values()) == pytest.approx([1] * 4)


def test_score_detections_rejects_samples_without_scored_boxes():
    with pytest.raises(DataError, match="no boxes"):
        score_detections([make_sample([A], difficult=True)], ["cat"], [make_detections([A])])


@pytest.mark.parametrize(("box_count", "expected"), [(0, 100), (63, 100), (90, 200), (300, 500)])
def test_evaluation_options_limit_follows_densest_image(box_count, expected):
    samples = [make_sample([]), make_sample(np.zeros((box_count, 4)))]
    assert make_evaluation_options(samples).max_detections == expected


def test_evaluate_detector_rejects_dataset_without_shared_class(toy):
    with Detector(toy, "cpu", "fp32") as detector, pytest.raises(DataError, match="by name"):
        evaluate_detector(detector, [make_sample([A])], ["platelet"])


def test_scores_of_tiny_equal_darknet(coco_matches):
    scores = Scores.from_matches(coco_matches)
    assert (scores.image_count, scores.unknown_classes) == (968, [])
    assert scores.get_means()["ap50"] == pytest.approx(0.336, abs=0.01)

"""Each verdict, on logits that are written to cause it."""

from typing import get_args

import numpy as np
import pytest

from helpers.matching import is_detected
from yolomodel import Detector, Options
from yolomodel.datasets import read_dataset
from yolomodel.diagnostics.predictions import DecodedPredictions
from yolomodel.diagnostics.verdicts import Verdict, diagnose_boxes

CAT = 0
DOG = 1
BOX = [100, 100, 216, 190]
SHIFTED = [142, 100, 258, 190]  # Its IoU with BOX is 0.468.
DISTANT = [300, 300, 400, 400]

CASES = [
    ("detected", BOX, [(BOX, CAT, 0.9)], {}, "cat 0.90"),
    ("low_confidence", BOX, [(BOX, CAT, 0.155)], {}, "threshold of 0.25"),
    ("low_confidence", BOX, [(BOX, CAT, 0.5)], {"class_confidence": {"cat": 0.6}}, "of 0.6"),
    ("low_confidence", BOX, [(BOX, CAT, 0.1), (SHIFTED, CAT, 0.9)], {}, "cat 0.10"),
    ("low_confidence", BOX, [(SHIFTED, CAT, 0.2)], {}, "cat 0.20 with IoU 0.47"),
    ("low_confidence", BOX, [], {}, "scores under 0.02"),
    ("suppressed", BOX, [(BOX, CAT, 0.6), (SHIFTED, CAT, 0.9)], {}, "[142, 100, 258, 190]"),
    ("suppressed", BOX, [(BOX, CAT, 0.6), (SHIFTED, DOG, 0.9)], {"agnostic": True}, "dog 0.90"),
    ("wrong_class", BOX, [(BOX, DOG, 0.9)], {}, "dog 0.90"),
    ("badly_placed", BOX, [(SHIFTED, CAT, 0.9)], {}, "only 0.47"),
    ("badly_placed", [10, 100, 410, 190], [], {}, "nearest prediction"),
    ("no_anchor", [10, 200, 400, 206], [], {}, "390.0x6.0"),
    ("too_small", [100, 100, 104, 105], [], {}, "one cell of 8x8"),
    ("excluded", BOX, [(BOX, CAT, 0.9)], {"classes": ["dog"]}, "`classes`"),
    ("excluded", BOX, [(BOX, CAT, 0.6), (DISTANT, CAT, 0.9)], {"max_detections": 1}, "limit"),
    ("excluded", BOX, [], {"region": (200, 0, 416, 416)}, "`region`"),
]


@pytest.mark.parametrize(("verdict", "box", "objects", "options", "text"), CASES)
def test_diagnose_boxes_finds_cause(predict, verdict, box, objects, options, text):
    [diagnosis] = diagnose_boxes(np.array([box], float), [CAT], predict(objects, **options))
    assert diagnosis.verdict == verdict
    assert text in diagnosis.description


def test_cases_cover_every_verdict():
    assert {case[0] for case in CASES} == set(get_args(Verdict))


def test_diagnose_boxes_uses_stored_thresholds(predict, metadata):
    tuned = metadata.model_copy(update={"thresholds": (0.1, 0.7)})
    predictions = predict([(BOX, CAT, 0.15), (DISTANT, DOG, 0.6)], metadata=tuned)
    cat, dog = diagnose_boxes(np.array([BOX, DISTANT], float), [CAT, DOG], predictions)
    assert (cat.verdict, dog.verdict) == ("detected", "low_confidence")
    assert "threshold of 0.7" in dog.description


def test_diagnose_boxes_ignores_detection_of_adjacent_object(predict):
    boxes = np.array([BOX, SHIFTED], float)
    missed, detected = diagnose_boxes(boxes, [CAT, CAT], predict([(SHIFTED, CAT, 0.9)]))
    assert (missed.verdict, detected.verdict) == ("low_confidence", "detected")


def test_diagnose_boxes_ignores_low_score_of_adjacent_object(predict):
    boxes = np.array([BOX, SHIFTED], float)
    missed, _ = diagnose_boxes(boxes, [CAT, CAT], predict([(SHIFTED, CAT, 0.2)]))
    assert "scores under 0.02" in missed.description


def test_diagnose_boxes_uses_tile_that_contains_box(predict):
    box = [1700, 100, 1716, 130]
    tiles = {(0, 0, 416, 416): [], (1664, 0, 2080, 416): [(box, CAT, 0.2)]}
    predictions = predict([], image_size=(2080, 416), tiles=tiles)
    [diagnosis] = diagnose_boxes(np.array([box], float), [CAT], predictions)
    assert diagnosis.verdict == "low_confidence"
    assert diagnosis.evidence.box == pytest.approx(box, abs=0.01)
    assert (diagnosis.transform_index, diagnosis.scale_index, diagnosis.size_index) == (2, 2, 7)


def test_detected_means_exactly_that_detector_returns_matching_box(tiny, data):
    dataset = read_dataset(data / "coco")
    verdicts = set()
    with Detector(tiny) as detector:
        paths = (sample.path for sample in dataset.samples)
        results = detector.run_requests(paths, Options(), return_logits=True)
        for sample, result in zip(dataset.samples, results, strict=True):
            labels = [dataset.classes[class_id] for class_id in sample.class_ids]
            class_ids = detector.metadata.resolve_class_ids(labels)
            detections = result.detections
            predictions = DecodedPredictions(
                result.logits, detections.transforms, detections.size, detector.metadata, Options()
            )
            diagnoses = diagnose_boxes(sample.boxes, class_ids, predictions)
            for box, class_id, diagnosis in zip(sample.boxes, class_ids, diagnoses, strict=True):
                ground_truth = {"box": box, "label": detector.metadata.classes[class_id]}
                is_matched = is_detected(ground_truth, detections.to_dict())
                assert (diagnosis.verdict == "detected") == is_matched, (sample.path, diagnosis)
                verdicts.add(diagnosis.verdict)
    assert len(verdicts) >= 7

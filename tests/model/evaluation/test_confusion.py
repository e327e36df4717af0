import numpy as np

from helpers.evaluation import (
    CLASSES,
    make_box,
    make_detections,
    make_random_images,
    make_sample,
    match_image,
)
from yolomodel.evaluation.confusion import count_confusions
from yolomodel.evaluation.matching import match_detections
from yolomodel.evaluation.tables import NO_INDEX


def test_count_confusions_pairs_each_box_once():
    sample = make_sample([make_box(index) for index in range(3)], [0, 1, 2])
    boxes = [make_box(index) for index in (0, 1, 1)]
    matches = match_image(sample, make_detections(boxes, [0, 2, 0]))
    counts = count_confusions(matches)
    assert counts == {(0, 0): 1, (1, 2): 1, (NO_INDEX, 0): 1, (2, NO_INDEX): 1}


def test_count_confusions_margins_equal_box_and_detection_counts():
    samples, detections = make_random_images(0, 40)
    matches = match_detections(samples, CLASSES, detections)
    matrix = np.zeros((4, 4), int)
    for pair, count in count_confusions(matches).items():
        matrix[pair] = count
    assert matrix.sum(axis=1)[:3].tolist() == matches.ground_truth.count_boxes().tolist()
    expected = np.bincount(matches.detections.class_ids)
    assert matrix.sum(axis=0)[:3].tolist() == expected.tolist()

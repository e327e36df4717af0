import numpy as np

from helpers.evaluation import CLASSES, make_box, make_detections, make_sample, match_image
from yolomodel.evaluation.label_errors import find_label_errors
from yolomodel.evaluation.matching import match_detections

CAT, DOG, COW = range(3)


def find_suspects(labels, detections, difficult=False):
    """`labels` are (box index, class id), and `detections` (box index, class id, score).

    The image also has 30 correct cats with scores of 0.5 to 0.9, and 30 dogs with 0.05 to 0.2.
    """
    correct = [(100 + index, index // 30) for index in range(60)]
    scores = np.concatenate([np.linspace(0.5, 0.9, 30), np.linspace(0.05, 0.2, 30)])
    detections = [*detections, *((*pair, s) for pair, s in zip(correct, scores, strict=True))]
    gt_indices, gt_class_ids = zip(*labels, *correct, strict=True)
    indices, class_ids, scores = zip(*detections, strict=True)
    is_difficult = [difficult] * len(labels) + [False] * len(correct)
    matches = match_image(
        make_sample(list(map(make_box, gt_indices)), gt_class_ids, difficult=is_difficult),
        make_detections(list(map(make_box, indices)), class_ids, scores),
    )
    return [
        (int(suspect.box[0] / 20), suspect.labeled_class_id, suspect.detected_class_id)
        for suspect in find_label_errors(matches)
    ]


def test_find_label_errors_reports_missing_and_swapped_labels():
    suspects = find_suspects([(1, DOG)], [(0, CAT, 0.95), (1, CAT, 0.7)])
    assert sorted(suspects) == [(0, None, CAT), (1, DOG, CAT)]


def test_find_label_errors_ranks_by_score_within_class():
    suspects = find_suspects([], [(0, CAT, 0.6), (1, DOG, 0.19), (2, CAT, 0.01)])
    assert suspects == [(1, None, DOG), (0, None, CAT)]


def test_find_label_errors_reports_object_once():
    assert find_suspects([], [(0, CAT, 0.9), (0, DOG, 0.2)]) == [(0, None, CAT)]


def test_find_label_errors_skips_label_that_model_confirms():
    assert find_suspects([(0, CAT)], [(0, CAT, 0.9), (0, CAT, 0.8), (0, COW, 0.7)]) == []


def test_find_label_errors_skips_difficult_box():
    assert find_suspects([(0, DOG)], [(0, CAT, 0.9), (0, DOG, 0.1)], difficult=True) == []


def test_find_label_errors_ranks_isolated_omission_first():
    boxes = [make_box(index) for index in range(5)]
    samples = [make_sample(boxes[4:]), make_sample(boxes[1:])]
    detections = [
        make_detections(boxes, scores=[score, 0.8, 0.7, 0.6, 0.5]) for score in (0.91, 0.9)
    ]
    suspects = find_label_errors(match_detections(samples, CLASSES, detections))
    assert [suspect.image_index for suspect in suspects[:2]] == [1, 0]


def find_top_omission(make_objects):
    """Return the top suspect's image. `make_objects` returns one sample and its detections."""
    samples, detections = zip(*map(make_objects, range(100)), strict=True)
    return find_label_errors(match_detections(samples, CLASSES, detections))[0].image_index


def test_find_label_errors_learns_which_objects_dataset_leaves_unlabeled():
    """Narrow boxes never have a label, although they score higher. Image 7 lacks a square one."""

    def make_objects(index):
        boxes = [[100, 0, 104, 10], *map(make_box, range(3))]
        scores = np.array([0.9, 0.7, 0.6, 0.5]) + index / 2000
        return make_sample(boxes[1 + (index == 7) :]), make_detections(boxes, scores=scores)

    assert find_top_omission(make_objects) == 7


def test_find_label_errors_finds_omission_detected_as_several_classes():
    """Each object also has a weak detection of another class, which only a label hides."""

    def make_objects(index):
        boxes = list(map(make_box, range(3)))
        scores = np.array([0.9, 0.7, 0.5, 0.52, 0.51, 0.51]) + index / 2000
        detections = make_detections([*boxes, make_box(5), *boxes[:2]], [0, 0, 0, 0, 1, 1], scores)
        return make_sample(boxes[index == 7 :]), detections

    assert find_top_omission(make_objects) == 7

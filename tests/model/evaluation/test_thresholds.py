import numpy as np
import pytest

from helpers.evaluation import (
    CLASSES,
    make_box,
    make_detections,
    make_random_images,
    make_sample,
    match_image,
)
from yolomodel.errors import OptionError
from yolomodel.evaluation.matching import match_detections
from yolomodel.evaluation.thresholds import (
    CANDIDATE_THRESHOLDS,
    Counts,
    Requirement,
    choose_thresholds,
    cross_validate_f1,
)


def simulate_matches(seed, box_counts, typical_scores):
    """Each image has one object, and a false positive with about a third of its score."""
    rng = np.random.default_rng(seed)
    samples = []
    detections = []
    for class_id in np.repeat(range(len(box_counts)), box_counts):
        scores = typical_scores[class_id] * np.array([1, 1 / 3]) * rng.lognormal(0, 0.35, 2)
        samples.append(make_sample([make_box(0)], class_id))
        detections.append(make_detections([make_box(0), make_box(1)], class_id, scores.clip(0, 1)))
    return match_detections(samples, CLASSES, detections)


def tune_thresholds(matches, requirement=None):
    return choose_thresholds(Counts.from_candidate_thresholds(matches), requirement)


def test_counts_include_score_equal_to_threshold():
    sample = make_sample([make_box(0), make_box(1), make_box(2)], difficult=[False, False, True])
    boxes = [make_box(index) for index in (0, 3, 2, 1)]
    matches = match_image(sample, make_detections(boxes, scores=[0.9, 0.7, 0.7, 0.2]))
    counts = Counts.from_thresholds(matches, np.full(3, 0.7))
    assert (counts.precision[0], counts.recall[0], counts.mean_f1) == (0.5, 0.5, 0.5)


def test_curves_equal_matching_of_thresholded_detections():
    samples, detections = make_random_images(0, 30, crowd_fraction=0.1)
    curves = Counts.from_candidate_thresholds(match_detections(samples, CLASSES, detections))
    for index in range(0, len(CANDIDATE_THRESHOLDS), 12):
        reported = [item[item.scores >= CANDIDATE_THRESHOLDS[index]] for item in detections]
        expected = Counts.from_thresholds(match_detections(samples, CLASSES, reported), np.zeros(3))
        assert curves.true_positives[:, index].tolist() == expected.true_positives.tolist()
        assert curves.false_positives[:, index].tolist() == expected.false_positives.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_choose_thresholds_is_near_best_f1_on_new_images(seed):
    typical_scores = [0.06, 0.25, 0.6]
    thresholds = tune_thresholds(simulate_matches(seed, [60, 60, 60], typical_scores))
    test_matches = simulate_matches(seed + 10, [300, 300, 300], typical_scores)
    best_f1 = Counts.from_candidate_thresholds(test_matches).f1.max(axis=1)
    assert Counts.from_thresholds(test_matches, thresholds).f1 == pytest.approx(best_f1, abs=0.03)


def test_choose_thresholds_shrinks_rare_class_toward_common_value():
    common, rare, absent = tune_thresholds(simulate_matches(0, [200, 1], [0.6, 0.06]))
    assert (rare, absent) == pytest.approx((common, common), abs=0.02)
    assert tune_thresholds(simulate_matches(0, [200, 100], [0.6, 0.06]))[1] < 0.06 < common


def test_choose_thresholds_meets_required_recall_tightly():
    curves = Counts.from_candidate_thresholds(simulate_matches(0, [80, 80, 80], [0.1, 0.3, 0.5]))
    thresholds = choose_thresholds(curves, Requirement(metric="recall", min_value=0.9))
    indices = CANDIDATE_THRESHOLDS.searchsorted(thresholds)
    assert (curves.recall[range(3), indices] >= 0.9).all()
    assert (curves.recall[range(3), indices + 1] < 0.9).all()


@pytest.mark.parametrize("seed", range(3))
def test_choose_thresholds_maximizes_recall_then_precision_at_required_precision(seed):
    curves = Counts.from_candidate_thresholds(simulate_matches(seed, [80] * 3, [0.1, 0.3, 0.5]))
    thresholds = choose_thresholds(curves, Requirement(metric="precision", min_value=0.9))
    for class_id, index in enumerate(CANDIDATE_THRESHOLDS.searchsorted(thresholds)):
        points = list(zip(curves.recall[class_id], curves.precision[class_id], strict=True))
        assert points[index] == max(point for point in points if point[1] >= 0.9)


def test_choose_thresholds_returns_closest_for_unreachable_recall():
    sample = make_sample([make_box(0), make_box(1)])
    matches = match_image(sample, make_detections([make_box(0)], scores=[0.4]))
    assert tune_thresholds(matches, Requirement(metric="recall", min_value=0.9))[0] == 0.4


@pytest.mark.parametrize("min_value", [0, 90, float("nan")])
def test_requirement_rejects_value_out_of_range(min_value):
    with pytest.raises(OptionError, match="minimum recall"):
        Requirement(metric="recall", min_value=min_value)


def test_cross_validate_f1_does_not_choose_on_scored_image():
    samples = [make_sample([make_box(0)])] * 2
    boxes = [make_box(0), make_box(1)]
    detections = [make_detections(boxes, scores=s) for s in ([0.9, 0.5], [0.1, 0.05])]
    # Each image's threshold separates its own two detections, and not the other image's.
    assert cross_validate_f1(match_detections(samples, CLASSES, detections)) == pytest.approx(0.5)


def test_choose_thresholds_adds_no_false_positive_without_gain_in_recall():
    boxes = list(map(make_box, range(21)))
    matches = match_image(
        make_sample(boxes[:20]), make_detections(boxes, scores=[0.8] * 20 + [0.02])
    )
    thresholds = tune_thresholds(matches, Requirement(metric="precision", min_value=0.9))
    assert Counts.from_thresholds(matches, thresholds).f1[0] == 1

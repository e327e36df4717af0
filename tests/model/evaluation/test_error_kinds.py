"""The expected counts and gains are those of tidecv 1.0.1 on the same detections."""

import pytest

from helpers.evaluation import (
    CLASSES,
    make_box,
    make_detections,
    make_random_images,
    make_sample,
    match_image,
)
from yolomodel.evaluation.error_kinds import DetectionErrors, ErrorKind, summarize_errors
from yolomodel.evaluation.matching import match_detections


def get_counts_and_gains(matches):
    """Return both in the order of `ErrorKind`. The gains are in AP points."""
    totals = summarize_errors(matches, DetectionErrors.from_matches(matches)).values()
    return [total.count for total in totals], [100 * total.ap50_gain for total in totals]


@pytest.mark.parametrize(
    ("seed", "expected_counts", "expected_gains"),
    [
        (0, [276, 163, 159, 218, 354, 130], [12.150, 5.454, 2.874, 1.318, 6.531, 5.519]),
        (1, [238, 152, 121, 168, 417, 126], [10.093, 6.587, 1.233, 1.246, 7.925, 6.210]),
        (2, [253, 152, 167, 182, 395, 142], [10.779, 6.263, 2.403, 1.062, 6.391, 5.592]),
    ],
)
def test_summarize_errors_equals_tidecv(seed, expected_counts, expected_gains):
    samples, detections = make_random_images(seed, 200)
    counts, gains = get_counts_and_gains(match_detections(samples, CLASSES, detections))
    assert counts == expected_counts
    assert gains == pytest.approx(expected_gains, abs=0.001)


def test_summarize_errors_equals_tidecv_on_coco(coco_matches):
    counts, gains = get_counts_and_gains(coco_matches)
    # On another CPU, a few scores round to the other side of the threshold.
    assert counts == pytest.approx([15401, 4379, 10565, 989, 16665, 2066], rel=0.002)
    assert gains == pytest.approx([13.169, 4.369, 1.172, 0.152, 2.003, 8.516], abs=0.1)


@pytest.mark.parametrize(
    ("box", "class_id", "expected"),
    [
        ([0, 0, 10, 3], 0, ErrorKind.LOCALIZATION),
        (make_box(0), 1, ErrorKind.CLASSIFICATION),
        ([0, 0, 10, 3], 1, ErrorKind.BOTH),
        (make_box(0), 0, ErrorKind.DUPLICATE),
        (make_box(1), 0, ErrorKind.BACKGROUND),
    ],
)
def test_detection_errors_assigns_kind(box, class_id, expected):
    detections = make_detections([make_box(0), box], [0, class_id])
    matches = match_image(make_sample([make_box(0)]), detections)
    assert DetectionErrors.from_matches(matches).kinds.tolist() == [-1, expected]


def test_summarize_errors_skips_crowd_and_its_detections():
    sample = make_sample([make_box(0), [50, 0, 200, 50], make_box(15)], crowd=[False, True, True])
    matches = match_image(sample, make_detections([make_box(3), make_box(0)]))
    assert get_counts_and_gains(matches) == ([0] * 6, [0] * 6)


def test_summarize_errors_averages_only_classes_with_boxes():
    boxes = [make_box(1), make_box(0), make_box(2)]
    matches = match_image(make_sample([make_box(0)]), make_detections(boxes, [0, 0, 1]))
    counts, gains = get_counts_and_gains(matches)
    assert (counts[ErrorKind.BACKGROUND], gains[ErrorKind.BACKGROUND]) == (2, 50)


def test_summarize_errors_without_detections_attributes_all_to_misses():
    matches = match_image(make_sample([make_box(0)]), make_detections([]))
    assert get_counts_and_gains(matches) == ([0, 0, 0, 0, 0, 1], [0, 0, 0, 0, 0, 100])

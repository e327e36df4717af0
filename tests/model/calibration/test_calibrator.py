import numpy as np
import pytest

from helpers.images import make_image
from yolomodel.calibration import calibrate_int8, calibrator
from yolomodel.calibration.calibrator import compute_agreement, select_calibration
from yolomodel.errors import DataError
from yolomodel.metadata import Int8Calibration, read_model


def make_calibration(agreement):
    return Int8Calibration(
        ranges={}, means={}, deviation=0, agreement=agreement, approved=agreement >= 0.9
    )


@pytest.mark.parametrize(
    ("unclipped", "clipped", "expected"),
    [(0.95, 0.953, 0.95), (0.95, 0.96, 0.96), (0.899, 0.901, 0.901), (0.95, 0.5, 0.95)],
)
def test_clipping_is_selected_only_for_clear_gain(unclipped, clipped, expected):
    selected = select_calibration(make_calibration(unclipped), make_calibration(clipped))
    assert selected.agreement == expected


@pytest.mark.parametrize(
    ("expected_scores", "actual_scores", "min_score_sum", "agreement"),
    [
        ([0.8, 0.01], [0.8, 0.09], 0, 1),
        ([0.8, 0.0], [0.8, 0.4], 0, 0.8),
        ([0.01], [0.01], 0, 0),
        ([0.8], [0.8], 10, 0),
    ],
)
def test_agreement_compares_significant_scores(
    expected_scores, actual_scores, min_score_sum, agreement
):
    actual = compute_agreement(
        [np.array(expected_scores)], [np.array(actual_scores)], min_score_sum
    )
    assert actual == pytest.approx(agreement)


def test_built_in_photos_approve_a_model_and_leave_its_graph_unchanged(wide_toy):
    graph, metadata = read_model(wide_toy)
    calibration = calibrate_int8(graph, metadata)
    assert calibration.approved
    assert 0.9 <= calibration.agreement < 1
    assert graph == read_model(wide_toy)[0]


def test_inaccurate_ranges_are_not_approved(wide_toy, monkeypatch):
    measure_ranges = calibrator.measure_ranges

    def measure_narrow_ranges(*arguments):
        return [
            item.model_copy(update={"ranges": dict.fromkeys(item.ranges, (0, 0.2))})
            for item in measure_ranges(*arguments)
        ]

    monkeypatch.setattr(calibrator, "measure_ranges", measure_narrow_ranges)
    assert not calibrate_int8(*read_model(wide_toy)).approved


@pytest.mark.parametrize(
    ("contents", "message"),
    [([make_image()] * 3, "4 images or more, got 3"), ([make_image()] * 4 + [b"?"], r"4\.jpg")],
    ids=["too few", "unreadable"],
)
def test_unusable_images_are_rejected(toy, tmp_path, contents, message):
    paths = [tmp_path / f"{index}.jpg" for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    with pytest.raises(DataError, match=message):
        calibrate_int8(*read_model(toy), paths)

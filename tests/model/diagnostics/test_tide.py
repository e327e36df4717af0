import numpy as np
import pytest

from yolomodel.diagnostics.tide import classify_false_positives


@pytest.mark.parametrize(
    ("same_class_iou", "other_class_iou", "expected_kind", "expected_index"),
    [
        (0.1, 0, "localization", 0),
        (0.5, 0.9, "localization", 0),
        (0.9, 0.5, "classification", 1),
        (0.51, 0.49, "duplicate", 0),
        (0.09, 0.11, "both", 1),
    ],
)
def test_classify_false_positives_includes_both_thresholds(
    same_class_iou, other_class_iou, expected_kind, expected_index
):
    ious = np.array([[same_class_iou, other_class_iou], [0.09, 0.1]])
    kinds, box_indices = classify_false_positives(ious, np.array([[True, False]] * 2))
    assert kinds == [expected_kind, "background"]
    assert box_indices[0] == expected_index

import numpy as np
import pytest

from yolomodel.diagnostics.false_positives import diagnose_false_positive, find_false_positives
from yolomodel.diagnostics.matching import GroundTruth

CAT = 0
DOG = 1
BOX = [100, 100, 216, 190]
OVERLAPPING = [120, 100, 236, 190]  # Its IoU with BOX is 0.706.
SHIFTED = [150, 100, 266, 190]  # Its IoU with BOX is 0.398.
DISTANT = [300, 300, 400, 400]


@pytest.mark.parametrize(
    ("false_positive", "options", "verdict", "remedy"),
    [
        ((DISTANT, CAT, 0.405), {}, "background", {"confidence": 0.41}),
        ((DISTANT, CAT, 0.9), {}, "background", None),
        ((OVERLAPPING, CAT, 0.5), {"iou": 0.8}, "duplicate", {"iou": 0.7}),
        ((OVERLAPPING, DOG, 0.5), {}, "classification", {"agnostic": True}),
        ((OVERLAPPING, DOG, 0.9), {}, "classification", None),
        ((SHIFTED, CAT, 0.5), {}, "localization", {"iou": 0.39}),
        ((SHIFTED, DOG, 0.505), {}, "both", {"confidence": 0.51}),
    ],
)
def test_false_positive_gets_verdict_and_remedy(predict, false_positive, options, verdict, remedy):
    predictions = predict([(BOX, CAT, 0.8), false_positive], **options)
    ground_truth = GroundTruth(np.array([BOX], float), [CAT])
    [index] = find_false_positives(ground_truth, predictions.detections)
    result = diagnose_false_positive(index, ground_truth, predictions)
    assert result.box == pytest.approx(false_positive[0], abs=0.01)
    assert (result.verdict, result.remedy) == (verdict, remedy)
    assert result.box_index == (None if verdict == "background" else 0)


def test_every_detection_is_background_without_boxes(predict):
    predictions = predict([(BOX, CAT, 0.8)])
    ground_truth = GroundTruth(np.empty((0, 4)), [])
    assert find_false_positives(ground_truth, predictions.detections) == [0]
    assert diagnose_false_positive(0, ground_truth, predictions).verdict == "background"


def test_duplicate_gets_threshold_of_diou_nms(predict, metadata):
    metadata = metadata.model_copy(update={"diou_exponent": 0.6})
    predictions = predict([(BOX, CAT, 0.8), (OVERLAPPING, CAT, 0.5)], metadata=metadata, iou=0.8)
    result = diagnose_false_positive(1, GroundTruth(np.array([BOX], float), [CAT]), predictions)
    assert 0.6 < result.remedy["iou"] < 0.7

import numpy as np
import pytest

from yolomodel.diagnostics.explanations import explain_boxes
from yolomodel.diagnostics.matching import GroundTruth
from yolomodel.diagnostics.remedies import MAX_RERUN_INPUTS, RemedySearch
from yolomodel.ops.tiling import count_tiles

CAT = 0
DOG = 1
BOX = [100, 100, 216, 190]
SHIFTED = [142, 100, 258, 190]  # Its IoU with BOX is 0.468.
DISTANT = [300, 300, 400, 400]


def start_search(predictions, box=BOX, class_id=CAT):
    return RemedySearch(GroundTruth(np.array([box], float), [class_id]), predictions)


def explain_box(predictions, box=BOX, class_id=CAT):
    ground_truth = GroundTruth(np.array([box], float), [class_id])
    return explain_boxes(ground_truth, predictions, RemedySearch(ground_truth, predictions))[0]


@pytest.mark.parametrize(
    ("objects", "options", "expected"),
    [
        ([(BOX, CAT, 0.155)], {}, {"confidence": 0.15}),
        ([(BOX, CAT, 0.012)], {}, {"confidence": 0.01}),
        ([(BOX, CAT, 0.6), (SHIFTED, CAT, 0.9)], {}, {"iou": 0.47}),
        ([(BOX, CAT, 0.105), (SHIFTED, CAT, 0.9)], {}, {"confidence": 0.1, "iou": 0.47}),
        ([(BOX, CAT, 0.105), (SHIFTED, CAT, 0.2)], {}, {"confidence": 0.1, "iou": 0.47}),
        ([(BOX, CAT, 0.6), (SHIFTED, DOG, 0.9)], {"agnostic": True}, {"iou": 0.47}),
        ([(BOX, CAT, 0.6), (DISTANT, CAT, 0.9)], {"max_detections": 1}, {"max_detections": 2}),
        ([(BOX, CAT, 0.9)], {"classes": ["dog"]}, {"classes": "dog,cat"}),
        (
            [(BOX, CAT, 0.155)],
            {"confidence": 0.4, "class_confidence": {"dog": 0.6}},
            {"confidence": "0.4,dog:0.6,cat:0.15"},
        ),
        ([(BOX, CAT, 0.009)], {}, None),
        ([(BOX, CAT, 0.9)], {}, None),
    ],
)
def test_remedy_is_smallest_change(predict, objects, options, expected):
    assert explain_box(predict(objects, **options)).remedy == expected


@pytest.mark.parametrize(("name", "expected"), [("cat", "cat:0.15"), ("cat, wild", "0:0.15")])
def test_remedy_keeps_stored_thresholds_of_other_classes(predict, metadata, name, expected):
    tuned = metadata.model_copy(update={"thresholds": (0.3, 0.7), "classes": (name, "dog")})
    explanation = explain_box(predict([(BOX, CAT, 0.155), (DISTANT, DOG, 0.5)], metadata=tuned))
    assert (explanation.remedy, explanation.remedy_added_boxes) == ({"confidence": expected}, 0)


def test_remedy_counts_added_boxes(predict):
    explanation = explain_box(predict([(BOX, CAT, 0.155), (DISTANT, DOG, 0.2)]))
    assert explanation.remedy_added_boxes == 1
    assert "confidence=0.15 detects it as cat with IoU 1.00, and adds 1 other" in explanation.reason


def test_near_remedy_tolerates_imprecise_box(predict):
    explanation = explain_box(predict([(SHIFTED, CAT, 0.205)]))
    assert (explanation.remedy, explanation.near_remedy) == (None, {"confidence": 0.2})
    assert "train" not in explanation.reason


def test_reason_advises_training_only_without_remedy(predict):
    assert "train" in explain_box(predict([])).reason
    assert "train" not in explain_box(predict([(BOX, CAT, 0.9)])).reason
    assert "train" not in explain_box(predict([(BOX, CAT, 0.012)])).reason


def test_reason_lists_classes_for_box_without_label(predict):
    explanation = explain_box(predict([(BOX, DOG, 0.9)]), class_id=None)
    assert explanation.verdict == "detected"
    assert "knows only these 2 classes: cat, dog" in explanation.reason


def test_explanation_reports_responsible_prediction(predict):
    responsible = explain_box(predict([(BOX, CAT, 0.1)])).responsible
    assert responsible.box == pytest.approx(BOX)
    assert (responsible.iou, responsible.objectness) == pytest.approx((1, 0.1), abs=1e-4)


def test_search_prefers_tiling_to_noisy_confidence_and_stops(predict):
    size = (1664, 1664)
    search = start_search(predict([(BOX, CAT, 0.025)], image_size=size))
    assert search.get_remedy(0).parameters == {"confidence": 0.02}
    reruns = search.plan_reruns()
    tiled = predict([], image_size=size, tiles={(0, 0, 832, 832): [(BOX, CAT, 0.8)]})
    search.try_inputs(next(reruns), tiled.replay)
    assert search.get_remedy(0).parameters == {"tile": 832}
    assert list(reruns) == []


def test_search_skips_reruns_if_threshold_suffices(predict):
    search = start_search(predict([(BOX, CAT, 0.2)], image_size=(1664, 1664)))
    assert list(search.plan_reruns()) == []


@pytest.mark.parametrize(
    ("size", "expected"),
    [((300, 200), []), ((640, 480), [416, 208]), ((3840, 1920), [1664, 832, 416])],
)
def test_search_bounds_tiling_trials(predict, size, expected):
    reruns = start_search(predict([], image_size=size)).plan_reruns()
    assert [options.tile for options in reruns] == expected
    assert sum(1 + count_tiles(size, tile, 0.2) for tile in expected) <= MAX_RERUN_INPUTS


def test_search_widens_region_that_excludes_box(predict):
    search = start_search(predict([], region=(200, 0, 416, 416)))
    search.try_inputs(next(search.plan_reruns()), predict([(BOX, CAT, 0.9)]).replay)
    assert search.get_remedy(0).parameters == {"region": "0,0,416,416"}

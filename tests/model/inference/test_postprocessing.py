from dataclasses import replace

import numpy as np
import pytest

from yolomodel import Options
from yolomodel.errors import OptionError
from yolomodel.inference.candidates import Candidates, select_candidates
from yolomodel.inference.postprocessing import MAX_NMS_PAIRS, Postprocessor
from yolomodel.metadata import MAX_CANDIDATES, ModelMetadata, ReferenceOutput
from yolomodel.ops.anchors import Scale, get_anchor_grid
from yolomodel.ops.box_coder import apply_sigmoid, compute_min_logit, encode_boxes
from yolomodel.ops.resize import compute_resize_transform

# x1, y1, x2, y2 in input pixels, then the probabilities of objectness, cat and dog.
PREDICTIONS = [
    [10, 30, 50, 70, 1.0, 0.9, 0.6],
    [12, 30, 52, 70, 0.8, 1.0, 0.0],
    [60, 30, 120, 70, 0.5, 0.0, 1.0],
    [10, 0, 50, 20, 1.0, 0.99, 0.0],  # In the padding above the image.
]
TRANSFORM = compute_resize_transform((200, 100), (100, 100), "letterbox")
# One cell covers the input, so that any anchor can predict any box.
SCALES = (Scale(stride=100, anchors=((40, 40),) * (MAX_CANDIDATES + 10)),)
METADATA = ModelMetadata(
    name="test",
    classes=("cat", "dog"),
    size=(100, 100),
    resize="letterbox",
    scales=SCALES,
    max_stride=100,
    reference=ReferenceOutput(positions=(), logits=()),
)


def encode_candidates(predictions):
    predictions = np.array(predictions, float)
    priors = get_anchor_grid(SCALES, (100, 100)).priors[: len(predictions)]
    targets = np.hstack([encode_boxes(predictions[:, :4], priors), predictions[:, 4:]])
    probabilities = targets.clip(1e-12, 1 - 1e-12)
    logits = np.log(probabilities / (1 - probabilities))
    logits[:, 2:4] = targets[:, 2:4]
    return Candidates.from_all_anchors(logits)


def run_postprocessor(predictions=PREDICTIONS, metadata=METADATA, **options):
    postprocessor = Postprocessor.from_metadata(metadata, Options(**options))
    return postprocessor.run([encode_candidates(predictions)], [TRANSFORM], (200, 100))


def postprocess_tiles(left_predictions, right_predictions, **options):
    """The 160x100 image has the tiles 0 to 100 and 60 to 160, and no detection as a whole."""
    tile = compute_resize_transform((100, 100), (100, 100), "letterbox")
    whole = compute_resize_transform((160, 100), (100, 100), "letterbox")
    predictions = [[[40, 40, 60, 60, 0, 0, 0]], left_predictions, right_predictions]
    return Postprocessor.from_metadata(METADATA, Options(**options)).run(
        [encode_candidates(item) for item in predictions],
        [whole, tile, replace(tile, origin=(60, 0))],
        (160, 100),
    )


def list_anchors_and_labels(detections):
    return list(zip(detections.anchor_indices, detections.labels, strict=True))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(0, "cat"), (0, "dog"), (2, "dog")]),
        ({"iou": 0.95}, [(0, "cat"), (1, "cat"), (0, "dog"), (2, "dog")]),
        ({"agnostic": True}, [(0, "cat"), (2, "dog")]),
        ({"classes": (1,), "agnostic": True}, [(0, "dog"), (2, "dog")]),
        ({"confidence": 0.5}, [(0, "cat"), (0, "dog"), (2, "dog")]),  # The threshold is inclusive.
        ({"confidence": 0.59}, [(0, "cat"), (0, "dog")]),
        ({"confidence": 1}, []),
        ({"class_confidence": {"dog": 0.55}}, [(0, "cat"), (0, "dog")]),
        ({"confidence": 0.95, "class_confidence": {1: 0.4}}, [(0, "dog"), (2, "dog")]),
        ({"classes": ["cat"], "class_confidence": {"dog": 0.1}}, [(0, "cat")]),
    ],
)
def test_postprocessor_applies_options(options, expected):
    detections = run_postprocessor(**options)
    assert list_anchors_and_labels(detections) == expected
    assert not detections.truncated


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(0, "dog")]),
        ({"confidence": 0.7}, [(0, "cat")]),
        ({"class_confidence": {"cat": 0.7}}, [(0, "cat"), (0, "dog")]),
    ],
)
def test_postprocessor_prefers_requested_thresholds_to_stored_ones(options, expected):
    metadata = METADATA.model_copy(update={"thresholds": (0.95, 0.55)})
    assert list_anchors_and_labels(run_postprocessor(metadata=metadata, **options)) == expected


def test_postprocessor_maps_boxes_to_image_and_clips_them():
    assert run_postprocessor().rounded_boxes[[0, 2]].tolist() == [
        [20, 10, 100, 90],
        [120, 10, 200, 90],
    ]


def test_postprocessor_reports_truncation_by_every_limit():
    assert run_postprocessor(max_detections=2).truncated
    assert not run_postprocessor(max_detections=3).truncated
    assert run_postprocessor([PREDICTIONS[1]] * MAX_CANDIDATES).truncated
    assert not run_postprocessor([PREDICTIONS[1]] * (MAX_CANDIDATES - 1)).truncated
    metadata = METADATA.model_copy(update={"classes": tuple("abcdefgh")})
    prediction = [10, 30, 50, 70, 1, *[0.9] * 8]
    assert run_postprocessor([prediction] * (MAX_NMS_PAIRS // 8 + 1), metadata).truncated
    assert not run_postprocessor([prediction] * (MAX_NMS_PAIRS // 8), metadata).truncated


def test_postprocessor_joins_object_that_tiles_cut():
    detections = postprocess_tiles([[30, 20, 100, 60, 1, 0.7, 0]], [[0, 20, 70, 60, 1, 0.9, 0]])
    assert detections.rounded_boxes.tolist() == [[30, 20, 130, 60]]
    assert detections.transform_indices.tolist() == [2]


@pytest.mark.parametrize(("agnostic", "expected"), [(False, ["dog", "cat"]), (True, ["dog"])])
def test_postprocessor_merges_classes_across_tiles_only_if_agnostic(agnostic, expected):
    left = [[70, 20, 90, 40, 1, 0.7, 0]]
    right = [[10, 20, 30, 40, 1, 0, 0.9]]
    assert postprocess_tiles(left, right, agnostic=agnostic).labels == expected


def test_postprocessor_limits_detections_of_all_tiles_together():
    left = [[20, 20, 30, 30, 1, 0.7, 0]]
    right = [[70, 20, 80, 30, 1, 0, 0.9]]
    assert not postprocess_tiles(left, right, max_detections=2).truncated
    detections = postprocess_tiles(left, right, max_detections=1)
    assert (detections.labels, detections.truncated) == (["dog"], True)


def test_select_candidates_keeps_highest_objectness():
    logits = np.zeros((MAX_CANDIDATES + 10, 7), np.float32)
    logits[:, 4] = np.linspace(0, 1, len(logits))
    candidates = select_candidates(logits, compute_min_logit(0.25))
    assert len(candidates) == MAX_CANDIDATES
    assert candidates.anchor_indices.min() == 10


def test_select_candidates_keeps_anchor_whose_objectness_equals_threshold():
    logits = np.zeros((300, 7), np.float32)
    logits[:, 4] = np.random.default_rng(0).uniform(-20, 20, len(logits))
    for anchor_index, objectness in enumerate(apply_sigmoid(logits[:, 4]).tolist()):
        candidates = select_candidates(logits, compute_min_logit(objectness))
        assert anchor_index in candidates.anchor_indices
        assert apply_sigmoid(candidates.logits[:, 4]).min() > 0.9999 * objectness


@pytest.mark.parametrize(
    "options",
    [{"confidence": 1.5}, {"iou": np.nan}, {"max_detections": 0}, {"tile": 8}, {"overlap": 1}],
)
def test_options_names_value_out_of_range(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        Options(**options)


@pytest.mark.parametrize(("iou", "expected_count"), [(0.55, 1), (0.57, 2)])
def test_diou_nms_measures_distance_relative_to_image_size(iou, expected_count):
    # In the unit square, IoU is 0.6 and the penalty is (0.1**2 / (0.5**2 + 0.8**2)) ** 0.75.
    predictions = [[10, 30, 50, 70, 1, 0.9, 0], [20, 30, 60, 70, 1, 0.8, 0]]
    metadata = METADATA.model_copy(update={"diou_exponent": 0.75})
    assert len(run_postprocessor(predictions, metadata, iou=iou)) == expected_count
    assert len(run_postprocessor(predictions, iou=iou)) == 1

from dataclasses import replace

import numpy as np
import pytest
import supervision

from yolomodel import Detections
from yolomodel.ops.resize import compute_resize_transform
from yoloserve.schemas.detection import Result

TRANSFORM = compute_resize_transform((200, 100), (96, 96), "letterbox")
DETECTIONS = Detections(
    boxes=np.array([[0.0, 0, 10, 10], [20, 20, 40.126, 50], [5, 5, 6, 6]]),
    scores=np.array([0.9, 0.612345, 0.3], np.float32),
    class_ids=np.array([1, 0, 1]),
    anchor_indices=np.array([7, 8, 9]),
    transform_indices=np.array([0, 1, 1]),
    transforms=(TRANSFORM, replace(TRANSFORM, origin=(1, 1))),
    size=(200, 100),
    classes=("cat", "dog"),
    truncated=False,
)


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (1, [1]),
        (-1, [2]),
        (slice(2), [0, 1]),
        ([2, 0], [2, 0]),
        ([], []),
        (DETECTIONS.class_ids == 1, [0, 2]),
    ],
)
def test_detections_indexing_selects_rows_of_every_array(index, expected):
    selected = DETECTIONS[index]
    assert len(selected) == len(expected)
    assert (selected.transforms, selected.size) == (DETECTIONS.transforms, DETECTIONS.size)
    for name in ("boxes", "scores", "class_ids", "anchor_indices", "transform_indices"):
        np.testing.assert_array_equal(getattr(selected, name), getattr(DETECTIONS, name)[expected])


def test_detections_iteration_yields_single_detections():
    assert [detection.labels for detection in DETECTIONS] == [["dog"], ["cat"], ["dog"]]


def test_detections_concatenate_keeps_each_transform():
    tile = replace(TRANSFORM, origin=(50, 0))
    other = replace(DETECTIONS[:1], transforms=(tile,), truncated=True)
    joined = Detections.concatenate([DETECTIONS, DETECTIONS[:0], other])
    origins = [joined.transforms[index].origin for index in joined.transform_indices]
    assert origins == [(0, 0), (1, 1), (1, 1), (50, 0)]
    assert joined.anchor_indices.tolist() == [7, 8, 9, 7]
    assert joined.truncated
    assert other.transform_indices.tolist() == [0]


@pytest.mark.parametrize("parts", [[], [DETECTIONS, replace(DETECTIONS, size=(1, 1))]])
def test_detections_concatenate_rejects_incompatible_parts(parts):
    with pytest.raises(ValueError, match="equal image size"):
        Detections.concatenate(parts)


def test_detections_to_dict_rounds_scores_and_boxes():
    assert DETECTIONS[1].to_dict()["detections"] == [
        {"label": "cat", "class_id": 0, "score": 0.6123, "box": [20, 20, 40.13, 50]}
    ]


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize("is_from_server", [False, True])
def test_to_supervision_converts_every_field(count, is_from_server):
    expected = DETECTIONS[:count]
    result = Result(filename=None, **expected.to_dict()) if is_from_server else expected
    actual = result.to_supervision()
    assert isinstance(actual, supervision.Detections)
    np.testing.assert_allclose(actual.xyxy, expected.boxes, atol=0.01)
    np.testing.assert_allclose(actual.confidence, expected.scores, atol=1e-4)
    assert actual.class_id.tolist() == expected.class_ids.tolist()
    assert actual["class_name"].tolist() == expected.labels

"""A model whose predictions are written by each test."""

from dataclasses import replace

import numpy as np
import pytest

from yolomodel.diagnostics.predictions import DecodedPredictions
from yolomodel.inference.request import Options
from yolomodel.metadata import ModelMetadata, ReferenceOutput
from yolomodel.ops.anchors import Scale, get_anchor_grid
from yolomodel.ops.assignment import assign_anchors
from yolomodel.ops.box_coder import FIRST_CLASS_COLUMN, OBJECTNESS_COLUMN, encode_boxes

_METADATA = ModelMetadata(
    name="synthetic",
    classes=("cat", "dog"),
    size=(416, 416),
    resize="letterbox",
    scales=(
        Scale(stride=32, anchors=((116, 90), (156, 198), (373, 326))),
        Scale(stride=16, anchors=((30, 61), (62, 45), (59, 119))),
        Scale(stride=8, anchors=((10, 13), (16, 30), (33, 23))),
    ),
    max_stride=32,
    reference=ReferenceOutput(positions=(), logits=()),
)


@pytest.fixture
def metadata():
    return _METADATA


@pytest.fixture
def predict():
    return _create_predictions


def _create_predictions(
    objects, *, metadata=_METADATA, image_size=(416, 416), tiles=None, **options
):
    """Return the predictions of a model that sees only `objects`: (box, class id, score).

    `tiles` maps the region of each tile to the objects in it.
    """
    options = Options(**options)
    inputs = {options.region or (0, 0, *image_size): objects} | (tiles or {})
    transforms = [
        replace(
            metadata.compute_resize_transform((x2 - x1, y2 - y1), dynamic_shapes=False),
            origin=(x1, y1),
        )
        for x1, y1, x2, y2 in inputs
    ]
    logits = list(map(_encode_logits, inputs.values(), transforms, strict=True))
    return DecodedPredictions(logits, transforms, image_size, metadata, options)


def _encode_logits(objects, transform):
    priors = get_anchor_grid(_METADATA.scales, _METADATA.size).priors
    logits = np.zeros((len(priors), FIRST_CLASS_COLUMN + 2), np.float32)
    logits[:, OBJECTNESS_COLUMN:] = -12
    for box, class_id, score in objects:
        boxes = transform.to_input(np.array([box], float))
        [index] = assign_anchors(boxes, _METADATA.scales, _METADATA.size)
        [[x, y, width, height]] = encode_boxes(boxes, priors[[index]])
        probabilities = np.clip([x, y, score], 1e-9, 1 - 1e-9)
        logits[index, [0, 1, OBJECTNESS_COLUMN]] = np.log(probabilities / (1 - probabilities))
        logits[index, 2:4] = width, height
        logits[index, FIRST_CLASS_COLUMN + class_id] = 20
    return logits

"""Conversion between logits and boxes, relative to the priors of `ops.anchors.AnchorGrid`.

A row of logits is tx, ty, tw, th, objectness, and one logit per class. A prediction is the decoded
row: x1, y1, x2, y2 in input pixels, the objectness probability, and each class's probability.
"""

import math
from types import ModuleType

import numpy as np

from yolomodel.arrays import Array, Floats
from yolomodel.ops.boxes import get_box_centers, get_box_sizes

BOX_COLUMNS = slice(0, 4)
OBJECTNESS_COLUMN = 4
FIRST_CLASS_COLUMN = 5

# Caps a box at 22,000 times its anchor, so that neither its size nor its area overflows float32.
_MAX_LOG_SIZE = 10.0
# Below this value, exp(-logit) overflows float32.
_MIN_LOGIT = -80
# Upper bound of the relative error by which a float32 sigmoid rounds up to a threshold.
_SIGMOID_TOLERANCE = 1e-5


def encode_boxes(boxes: Floats, priors: Floats) -> Floats:
    """Return the targets (N, 4) for sigmoid(tx), sigmoid(ty), tw and th of boxes (N, 4)."""
    cells, anchor_sizes, strides, scale_xy = _split_priors(priors)
    offsets = (get_box_centers(boxes) / strides - cells - 0.5) / scale_xy + 0.5
    return np.hstack([offsets, np.log(get_box_sizes(boxes) / anchor_sizes)])


def decode_predictions(logits: Array, priors: Array, xp: ModuleType = np) -> Array:
    """Return the predictions for logits (..., 5 + C) and their anchors' priors (..., 6).

    `xp` is the array library: `numpy` or `torch`.
    """
    cells, anchor_sizes, strides, scale_xy = _split_priors(priors)
    probabilities = apply_sigmoid(logits, xp)
    centers = (cells + 0.5 + (probabilities[..., :2] - 0.5) * scale_xy) * strides
    half_sizes = anchor_sizes * xp.exp(logits[..., 2:4].clip(max=_MAX_LOG_SIZE)) / 2
    columns = [centers - half_sizes, centers + half_sizes, probabilities[..., OBJECTNESS_COLUMN:]]
    predictions: Array = xp.concat(columns, axis=-1)
    return predictions


def compute_class_scores(predictions: Floats) -> Floats:
    """Return the scores (N, C) of predictions (N, 5 + C): objectness times class probability."""
    return predictions[:, FIRST_CLASS_COLUMN:] * predictions[:, OBJECTNESS_COLUMN, None]


def compute_min_logit(probability: float) -> float:
    """Return a lower bound of the logits whose float32 sigmoid is at least `probability`."""
    bound = min(probability, 1) * (1 - _SIGMOID_TOLERANCE)
    return math.log(bound / (1 - bound)) if bound else -math.inf


def apply_sigmoid(logits: Array, xp: ModuleType = np) -> Array:
    """Apply the logistic function, which torch provides and NumPy does not."""
    result: Array = (
        1 / (1 + np.exp(-np.maximum(logits, _MIN_LOGIT))) if xp is np else xp.sigmoid(logits)
    )
    return result


def _split_priors(priors: Array) -> tuple[Array, Array, Array, Array]:
    return priors[..., :2], priors[..., 2:4], priors[..., 4:5], priors[..., 5:6]

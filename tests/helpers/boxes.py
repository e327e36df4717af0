"""Seeded boxes."""

import numpy as np

from yolomodel.ops.boxes import get_box_sizes


def make_boxes(count, seed):
    rng = np.random.default_rng(seed)
    corner = rng.uniform(0, 200, (count, 2))
    return np.hstack([corner, corner + rng.uniform(1, 80, (count, 2))])


def to_xywh(boxes):
    return np.hstack([boxes[:, :2], get_box_sizes(boxes)])

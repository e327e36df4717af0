"""Ground truth, and its assignment to anchors as the tensors that the loss reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from yolomodel.arrays import Floats, Ints, Region, Size
from yolomodel.ops.anchors import Scale, get_anchor_grid
from yolomodel.ops.assignment import LossName, assign_positives
from yolomodel.ops.box_coder import encode_boxes
from yolomodel.ops.boxes import compute_box_area, get_box_sizes

_MIN_VISIBLE_FRACTION = 0.25
_MIN_SIDE_PIXELS = 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class GroundTruth:
    """The objects of one image."""

    boxes: Floats
    class_ids: Ints
    weights: Floats
    """1 for each box, or its image's blend factor in a mixup."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            boxes=np.concatenate([part.boxes for part in parts]),
            class_ids=np.concatenate([part.class_ids for part in parts]),
            weights=np.concatenate([part.weights for part in parts]),
        )

    def clip_to_region(self, region: Region) -> Self:
        """Clip the boxes, and drop those that are mostly outside `region` or under a pixel wide."""
        boxes = self.boxes.clip(region[:2] * 2, region[2:] * 2)
        is_kept = compute_box_area(boxes) >= _MIN_VISIBLE_FRACTION * compute_box_area(self.boxes)
        is_kept &= (get_box_sizes(boxes) >= _MIN_SIDE_PIXELS).all(axis=1)
        return type(self)(
            boxes=boxes[is_kept], class_ids=self.class_ids[is_kept], weights=self.weights[is_kept]
        )


@dataclass(frozen=True, kw_only=True)
class Targets:
    """The (box, anchor) pairs of N images, padded to M per image with empty boxes of weight 0."""

    priors: Tensor
    """(A, 6) of every anchor."""
    objectness: Tensor
    """(N, A) the weight of the box assigned to each anchor (the last, if several), else 0."""
    boxes: Tensor
    """(N, M, 4)"""
    offsets: Tensor
    """(N, M, 4) as `encode_boxes` returns them."""
    anchor_indices: Tensor
    """(N, M)"""
    class_ids: Tensor
    """(N, M)"""
    weights: Tensor
    """(N, M)"""
    box_weights: Tensor
    """(N, M) `weights`, times a factor from 1 for the largest boxes to 2 for the smallest."""

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Return a copy with `function` applied to every tensor."""
        return type(self)(**{name: function(tensor) for name, tensor in vars(self).items()})


def build_targets(
    ground_truths: Sequence[GroundTruth],
    scales: tuple[Scale, ...],
    input_size: Size,
    loss: LossName,
) -> Targets:
    """Assign each box to its positive anchors."""
    priors = get_anchor_grid(scales, input_size).priors
    pairs = [assign_positives(item.boxes, scales, input_size, loss) for item in ground_truths]
    shape = (len(ground_truths), max(1, *(len(box_indices) for box_indices, _ in pairs)))
    objectness = np.zeros((len(ground_truths), len(priors)), np.float32)
    boxes = np.zeros((*shape, 4), np.float32)
    offsets = np.zeros((*shape, 4), np.float32)
    anchor_indices = np.zeros(shape, np.int64)
    class_ids = np.zeros(shape, np.int64)
    weights = np.zeros(shape, np.float32)
    for index, ground_truth in enumerate(ground_truths):
        box_indices, assigned = pairs[index]
        rows = np.s_[index, : len(assigned)]
        boxes[rows] = ground_truth.boxes[box_indices]
        offsets[rows] = encode_boxes(ground_truth.boxes[box_indices], priors[assigned])
        anchor_indices[rows] = assigned
        class_ids[rows] = ground_truth.class_ids[box_indices]
        weights[rows] = ground_truth.weights[box_indices]
        objectness[index, assigned] = ground_truth.weights[box_indices]
    relative_areas = compute_box_area(boxes) / (input_size[0] * input_size[1])
    return Targets(
        priors=torch.tensor(priors),
        objectness=torch.from_numpy(objectness),
        boxes=torch.from_numpy(boxes),
        offsets=torch.from_numpy(offsets),
        anchor_indices=torch.from_numpy(anchor_indices),
        class_ids=torch.from_numpy(class_ids),
        weights=torch.from_numpy(weights),
        box_weights=torch.from_numpy(weights * (2 - relative_areas)),
    )

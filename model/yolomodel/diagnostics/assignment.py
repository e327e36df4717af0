"""The anchor that is responsible for each box, and the anchor that predicted each detection."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from yolomodel.arrays import Floats, Ints
from yolomodel.diagnostics.fields import Box, BoxSize, Cell, Region
from yolomodel.diagnostics.generate import generate_model_anchors
from yolomodel.inference.detections import Detections
from yolomodel.ops.anchors import Scale, get_anchor_grid, get_anchor_sizes
from yolomodel.ops.assignment import LossName, assign_anchors, assign_positives
from yolomodel.ops.box_coder import encode_boxes
from yolomodel.ops.boxes import compute_iou, compute_shape_iou, get_box_sizes
from yolomodel.ops.resize import ResizeTransform


class Targets(BaseModel):
    """The outputs of the responsible anchor that decode to the box."""

    x: float = Field(
        description="For sigmoid(tx): the center's position in the range that its cell reaches."
    )
    y: float
    w: float = Field(description="For tw: the log of the box's width over the anchor's.")
    h: float


class PositiveAnchor(BaseModel):
    """An anchor that the model's loss trains to predict a box."""

    scale: str
    stride: int
    cell: Cell
    anchor: BoxSize
    anchor_box: Box


class Assignment(BaseModel):
    """A box's responsible anchor. Anchor sizes are in input pixels, and boxes in image pixels."""

    box: Box
    region: Region = Field(
        description="The tile that contains the box, else the whole image or the requested region."
    )
    scale: str
    stride: int
    cell: Cell
    anchor: BoxSize
    anchor_box: Box = Field(description="The anchor, centered on its cell.")
    anchor_iou: float = Field(description="The IoU of `anchor_box` with the box.")
    shape_iou: float = Field(description="The IoU of the anchor and the box, if concentric.")
    shape_ious: list[float] = Field(description="With every anchor, in the order of /anchors.")
    input_size: BoxSize = Field(description="The box's size in input pixels.")
    targets: Targets
    shares_slot_with: int | None = Field(description="Another box with this anchor and cell.")
    positives: list[PositiveAnchor] = Field(
        description="Every anchor that the model's loss trains for this box."
    )


def get_scale_name(scale_index: int) -> str:
    """Return the name of a scale. P0 is the coarsest."""
    return f"P{scale_index}"


def assign_inputs(boxes: Floats, transforms: Sequence[ResizeTransform]) -> Ints:
    """Return the index (N,) of the model input that shows each box (N, 4) in the most detail.

    That is the tile that contains the box with the widest margin, else input 0: the whole image.
    """
    if len(transforms) == 1:
        return np.zeros(len(boxes), np.intp)
    margins = compute_margins(boxes, transforms[1:])
    return np.where(margins.max(axis=1) >= 0, margins.argmax(axis=1) + 1, 0)


def compute_margins(boxes: Floats, transforms: Sequence[ResizeTransform]) -> Floats:
    """Return each box's distance (N, T) to each input's nearest edge; negative if it is cut."""
    regions = np.array([transform.region for transform in transforms])
    margins: Floats = ((boxes[:, None] - regions) * (1, 1, -1, -1)).min(axis=2)
    return margins


def describe_origins(scales: tuple[Scale, ...], detections: Detections) -> list[dict[str, Any]]:
    """Return the anchor that predicted each detection, and the region of its model input."""
    origins: dict[int, dict[str, Any]] = {}
    for transform, indices in _group_by_input(detections.transforms, detections.transform_indices):
        anchors = _describe_anchors(scales, transform, detections.anchor_indices[indices])
        origins.update(zip(indices.tolist(), anchors, strict=True))
    return [origins[index] for index in range(len(detections))]


def describe_assignments(
    boxes: Floats, scales: tuple[Scale, ...], transforms: Sequence[ResizeTransform], loss: LossName
) -> list[Assignment]:
    """Return how `loss` would assign boxes (N, 4), each in its input from `assign_inputs`."""
    assignments: dict[int, Assignment] = {}
    for transform, indices in _group_by_input(transforms, assign_inputs(boxes, transforms)):
        described = _describe_input_assignments(boxes, indices, scales, transform, loss)
        assignments.update(zip(indices.tolist(), described, strict=True))
    return [assignments[index] for index in range(len(boxes))]


def _group_by_input(
    transforms: Sequence[ResizeTransform], transform_indices: Ints
) -> Iterator[tuple[ResizeTransform, Ints]]:
    for transform_index in sorted(set(transform_indices.tolist())):
        yield transforms[transform_index], np.flatnonzero(transform_indices == transform_index)


def _describe_input_assignments(
    boxes: Floats,
    box_indices: Ints,
    scales: tuple[Scale, ...],
    transform: ResizeTransform,
    loss: LossName,
) -> Iterator[Assignment]:
    boxes = boxes[box_indices]
    input_boxes = transform.to_input(boxes)
    anchor_indices = assign_anchors(input_boxes, scales, transform.input_size)
    priors = get_anchor_grid(scales, transform.input_size).priors[anchor_indices]
    targets = encode_boxes(input_boxes, priors)
    shape_ious = compute_shape_iou(get_box_sizes(input_boxes), get_anchor_sizes(scales))
    anchor_boxes = generate_model_anchors(scales, transform, anchor_indices)
    anchor_ious = compute_iou(boxes[:, None], anchor_boxes[:, None]).ravel()
    boxes_by_anchor = defaultdict(list)
    for box_index, anchor_index in zip(box_indices.tolist(), anchor_indices.tolist(), strict=True):
        boxes_by_anchor[anchor_index].append(box_index)
    positive_rows, positive_indices = assign_positives(
        input_boxes, scales, transform.input_size, loss
    )
    positives = defaultdict(list)
    for row, anchor in zip(
        positive_rows.tolist(), _describe_anchors(scales, transform, positive_indices), strict=True
    ):
        positives[row].append(PositiveAnchor(**anchor))
    for row, anchor in enumerate(_describe_anchors(scales, transform, anchor_indices)):
        others = (i for i in boxes_by_anchor[anchor_indices[row]] if i != box_indices[row])
        yield Assignment(
            box=boxes[row].tolist(),
            **anchor,
            anchor_iou=anchor_ious[row],
            shape_iou=shape_ious[row].max(),
            shape_ious=shape_ious[row].tolist(),
            input_size=get_box_sizes(input_boxes[row]).tolist(),
            targets=Targets(**dict(zip("xywh", targets[row].tolist(), strict=True))),
            shares_slot_with=next(others, None),
            positives=positives[row],
        )


def _describe_anchors(
    scales: tuple[Scale, ...], transform: ResizeTransform, anchor_indices: Ints
) -> list[dict[str, Any]]:
    grid = get_anchor_grid(scales, transform.input_size)
    return [
        {
            "scale": get_scale_name(scale_index),
            "stride": scales[scale_index].stride,
            "cell": cell,
            "anchor": anchor_size,
            "anchor_box": anchor_box,
            "region": transform.region,
        }
        for scale_index, cell, anchor_size, anchor_box in zip(
            grid.scale_indices[anchor_indices].tolist(),
            grid.priors[anchor_indices, :2].astype(int).tolist(),
            get_anchor_sizes(scales)[grid.size_indices[anchor_indices]].tolist(),
            generate_model_anchors(scales, transform, anchor_indices).round(2).tolist(),
            strict=True,
        )
    ]

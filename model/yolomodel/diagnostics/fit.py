"""Measuring how well anchors fit a set of boxes, and refitting them."""

from collections.abc import Iterable, Sequence

import numpy as np
from pydantic import BaseModel, Field

from yolomodel.arrays import Floats, Size
from yolomodel.diagnostics.fields import BoxSize
from yolomodel.diagnostics.kmeans import cluster_box_sizes
from yolomodel.errors import OptionError
from yolomodel.ops.anchors import Scale, get_anchor_sizes
from yolomodel.ops.boxes import compute_shape_iou, get_box_sizes
from yolomodel.ops.resize import ResizeMode, compute_resize_transform

IOU_THRESHOLDS = (0.3, 0.5, 0.7)
MAX_SIDE_RATIO = 4
"""An anchor matches a box if both of their sides differ by less than this factor."""

_MIN_ACCEPTABLE_RECALL = 0.98
_MIN_ACCEPTABLE_IOU = 0.55
_CHUNK_SIZE = 32_768


class AnchorUsage(BaseModel):
    """The number of boxes assigned to one anchor size."""

    anchor: BoxSize
    stride: int
    boxes: int


class ScaleUsage(BaseModel):
    """The number of boxes assigned to one scale."""

    stride: int
    boxes: int


class Fit(BaseModel):
    """How well anchors fit a set of boxes, by shape alone. With no boxes, all fractions are 1."""

    boxes: int
    mean_best_iou: float = Field(description="The mean IoU of each box with its best anchor.")
    recall: dict[str, float] = Field(
        description="The fraction of boxes whose best IoU reaches each threshold."
    )
    best_possible_recall: float = Field(
        description="The fraction of boxes within a factor of 4 of some anchor on both sides."
    )
    anchors: list[AnchorUsage]
    scales: list[ScaleUsage]

    def is_acceptable(self) -> bool:
        """Return whether the anchors fit well enough to keep."""
        return (
            self.best_possible_recall >= _MIN_ACCEPTABLE_RECALL
            and self.mean_best_iou >= _MIN_ACCEPTABLE_IOU
        )


class Comparison(BaseModel):
    """The fit of a model's anchors, and that of anchors from k-means."""

    anchors: list[BoxSize] = Field(description="Refitted, coarsest scale first.")
    before: Fit
    after: Fit
    advice: list[str]


def compare_anchors(box_sizes: Floats, scales: Sequence[Scale], seed: int = 0) -> Comparison:
    """Refit the scales' anchors to box sizes (N, 2), and advise whether to use the result."""
    if len(box_sizes) < (anchor_count := len(get_anchor_sizes(scales))):
        raise OptionError(
            f"sizes: fitting {anchor_count} anchors requires at least {anchor_count} boxes, "
            f"got {len(box_sizes)}"
        )
    refitted_scales = refit_anchors(box_sizes, scales, seed)
    before = measure_fit(box_sizes, scales)
    after = measure_fit(box_sizes, refitted_scales)
    advice = [
        "The anchors fit well enough: a better fit does not guarantee a higher AP."
        if before.is_acceptable()
        else "The anchors fit badly: `yoloserve train` will refit them."
    ]
    if unused := ["{:g}x{:g}".format(*usage.anchor) for usage in before.anchors if not usage.boxes]:
        advice.append(f"No box is assigned to {', '.join(unused)}.")
    advice += [
        f"Stride {scale.stride} would get an anchor smaller than its cell, so adjacent objects "
        "would compete for it: keep that scale's anchors, or use a larger input size."
        for scale in find_too_coarse_scales(refitted_scales)
    ]
    anchors = [usage.anchor for usage in after.anchors]
    return Comparison(anchors=anchors, before=before, after=after, advice=advice)


def compute_input_box_sizes(
    images: Iterable[tuple[Size, Floats]], input_size: Size, mode: ResizeMode
) -> Floats:
    """Return the box sizes (N, 2) in input pixels, from each image's size and boxes."""
    box_sizes = [
        get_box_sizes(compute_resize_transform(image_size, input_size, mode).to_input(boxes))
        for image_size, boxes in images
    ]
    return np.concatenate(box_sizes)


def compute_side_ratios(box_sizes: Floats, anchor_sizes: Floats) -> Floats:
    """Return the larger factor (N,) between each box's sides and those of its nearest anchor."""
    ratios = box_sizes[:, None] / anchor_sizes
    nearest_ratios: Floats = np.maximum(ratios, 1 / ratios).max(axis=2).min(axis=1)
    return nearest_ratios


def measure_fit(box_sizes: Floats, scales: Sequence[Scale]) -> Fit:
    """Return the fit of the scales' anchors to box sizes (N, 2) in input pixels."""
    anchor_sizes = get_anchor_sizes(scales)
    best_ious = np.empty(len(box_sizes))
    box_counts = np.zeros(len(anchor_sizes), np.intp)
    unmatched_count = 0
    for start in range(0, len(box_sizes), _CHUNK_SIZE):
        chunk = box_sizes[start : start + _CHUNK_SIZE]
        ious = compute_shape_iou(chunk, anchor_sizes)
        best_ious[start : start + _CHUNK_SIZE] = ious.max(axis=1)
        box_counts += np.bincount(ious.argmax(axis=1), minlength=len(anchor_sizes))
        unmatched_count += int((compute_side_ratios(chunk, anchor_sizes) >= MAX_SIDE_RATIO).sum())
    counts = iter(box_counts.tolist())
    usage_by_scale = [
        [
            AnchorUsage(anchor=size, stride=scale.stride, boxes=next(counts))
            for size in scale.anchors
        ]
        for scale in scales
    ]
    denominator = max(len(box_sizes), 1)
    return Fit(
        boxes=len(box_sizes),
        mean_best_iou=1 - (1 - best_ious).sum() / denominator,
        recall={
            str(threshold): 1 - int((best_ious < threshold).sum()) / denominator
            for threshold in IOU_THRESHOLDS
        },
        best_possible_recall=1 - unmatched_count / denominator,
        anchors=[usage for usages in usage_by_scale for usage in usages],
        scales=[
            ScaleUsage(stride=usages[0].stride, boxes=sum(usage.boxes for usage in usages))
            for usages in usage_by_scale
        ],
    )


def refit_anchors(box_sizes: Floats, scales: Sequence[Scale], seed: int = 0) -> tuple[Scale, ...]:
    """Return the scales with anchors from k-means. The coarsest scale gets the largest."""
    centers = cluster_box_sizes(box_sizes, len(get_anchor_sizes(scales)), seed)
    remaining_sizes = centers.round(1).clip(min=0.1).tolist()
    refitted_scales = []
    for scale in scales:
        sizes = [tuple(remaining_sizes.pop()) for _ in scale.anchors]
        refitted_scales.append(scale.model_copy(update={"anchors": tuple(reversed(sizes))}))
    return tuple(refitted_scales)


def find_too_coarse_scales(scales: Sequence[Scale]) -> list[Scale]:
    """Return the scales, except the finest, that have an anchor smaller than their cell."""
    return [
        scale
        for scale in scales[:-1]
        if any(width * height < scale.stride**2 for width, height in scale.anchors)
    ]

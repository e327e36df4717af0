"""The training losses, each for all scales at once."""

import math

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from yolomodel.ops.box_coder import (
    BOX_COLUMNS,
    FIRST_CLASS_COLUMN,
    OBJECTNESS_COLUMN,
    decode_predictions,
)
from yolomodel.ops.boxes import compute_diou_penalty, compute_iou, get_box_sizes
from yolomodel.training.targets import Targets

_MAX_SMOOTHING = 1 / 40
_CIOU_WEIGHT = 5.0
_MIN_DENOMINATOR = 1e-7


def compute_yolov3_loss(
    logits: Tensor, targets: Targets, ignore_thresh: float = 0.7, label_smoothing: bool = True
) -> Tensor:
    """Return each image's box, objectness and class loss (N, 3) for logits (N, A, 5 + classes).

    This is PaddlePaddle's `yolo_loss`, except that grids need not be square, and that the targets
    for x and y account for `scale_xy`. An unassigned anchor has no objectness loss if its
    predicted box has an IoU above `ignore_thresh` with a ground-truth box.
    """
    assigned_logits = _gather_assigned(logits, targets)

    center_loss = _compute_bce(assigned_logits[..., :2], targets.offsets[..., :2])
    size_loss = (assigned_logits[..., 2:4] - targets.offsets[..., 2:]).abs()
    box_loss = (center_loss + size_loss).sum(-1) * targets.box_weights

    class_loss = _compute_class_loss(assigned_logits, targets.class_ids, label_smoothing)
    class_loss = class_loss * targets.weights

    box_logits = logits[..., :FIRST_CLASS_COLUMN].float()
    boxes = decode_predictions(box_logits.detach(), targets.priors, torch)[..., BOX_COLUMNS]
    is_negative = compute_iou(boxes, targets.boxes).amax(-1) <= ignore_thresh
    is_positive = targets.objectness > 0
    weights = torch.where(is_positive, targets.objectness, is_negative.float())
    objectness_loss = (
        _compute_bce(box_logits[..., OBJECTNESS_COLUMN], is_positive.float()) * weights
    )

    return torch.stack([box_loss.sum(1), objectness_loss.sum(1), class_loss.sum(1)], dim=1)


def compute_ciou_loss(logits: Tensor, targets: Targets, label_smoothing: bool = True) -> Tensor:
    """Return each image's box, objectness and class loss (N, 3), per positive anchor of the batch.

    The box loss is 1 - CIoU. A positive anchor's objectness target is the IoU of its box, so that
    scores rank well-localized boxes first.
    """
    assigned_logits = _gather_assigned(logits, targets)
    priors = targets.priors[targets.anchor_indices]
    predictions = decode_predictions(assigned_logits[..., :FIRST_CLASS_COLUMN], priors, torch)
    iou, ciou = compute_paired_ciou(predictions[..., BOX_COLUMNS], targets.boxes)
    box_loss = _CIOU_WEIGHT * (1 - ciou) * targets.weights

    class_loss = _compute_class_loss(assigned_logits, targets.class_ids, label_smoothing)
    class_loss = class_loss * targets.weights

    # Padding has an IoU of 0, so the maximum leaves its anchor unchanged.
    objectness_targets = torch.zeros_like(targets.objectness)
    objectness_targets.scatter_reduce_(1, targets.anchor_indices, iou.detach(), "amax")
    objectness_loss = _compute_bce(logits[..., OBJECTNESS_COLUMN].float(), objectness_targets)
    objectness_loss = objectness_loss * torch.where(targets.objectness > 0, targets.objectness, 1)

    losses = torch.stack([box_loss.sum(1), objectness_loss.sum(1), class_loss.sum(1)], dim=1)
    return losses / targets.weights.sum(1).mean().clip(min=1)


def compute_paired_ciou(boxes: Tensor, gt_boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU (...) and the complete IoU (...) of corresponding boxes (..., 4)."""
    iou = compute_iou(boxes[..., None, :], gt_boxes[..., None, :])[..., 0, 0]
    angle, gt_angle = (
        torch.atan2(*(get_box_sizes(item) + _MIN_DENOMINATOR).unbind(-1))
        for item in (boxes, gt_boxes)
    )
    aspect = (2 / math.pi * (angle - gt_angle)).square()
    aspect_weight = (aspect / (1 - iou + aspect + _MIN_DENOMINATOR)).detach()
    return iou, iou - compute_diou_penalty(boxes, gt_boxes) - aspect_weight * aspect


def _gather_assigned(logits: Tensor, targets: Targets) -> Tensor:
    """Return the logits (N, M, 5 + classes) of the positive anchors, in fp32."""
    indices = targets.anchor_indices[..., None].expand(-1, -1, logits.shape[-1])
    return logits.gather(1, indices).float()


def _compute_class_loss(logits: Tensor, class_ids: Tensor, label_smoothing: bool) -> Tensor:
    """Return the loss (...) of logits (..., 5 + classes), summed over the classes."""
    class_count = logits.shape[-1] - FIRST_CLASS_COLUMN
    smoothing = min(1 / class_count, _MAX_SMOOTHING) if label_smoothing else 0.0
    one_hot = class_ids[..., None] == torch.arange(class_count, device=logits.device)
    class_targets = torch.where(one_hot, 1 - smoothing, smoothing)
    return _compute_bce(logits[..., FIRST_CLASS_COLUMN:], class_targets).sum(-1)


def _compute_bce(logits: Tensor, targets: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, targets, reduction="none")

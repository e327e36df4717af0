import numpy as np
import pytest
import torch

from yolomodel.modeling.yolov3 import ANCHORS
from yolomodel.ops.anchors import Scale
from yolomodel.ops.box_coder import decode_predictions
from yolomodel.training.loss import compute_ciou_loss, compute_paired_ciou
from yolomodel.training.targets import GroundTruth, build_targets

SCALES = tuple(
    Scale(stride=stride, anchors=anchors, scale_xy=2)
    for stride, anchors in zip((32, 16, 8), ANCHORS, strict=True)
)


def make_ground_truth(boxes, class_id=0):
    class_ids = np.full(len(boxes), class_id)
    return GroundTruth(
        boxes=np.array(boxes, float), class_ids=class_ids, weights=np.ones(len(boxes))
    )


def test_paired_ciou_matches_formula():
    iou, ciou = compute_paired_ciou(torch.tensor([0.0, 0, 4, 2]), torch.tensor([2.0, 0, 4, 2]))
    aspect = 4 / np.pi**2 * (np.arctan(2) - np.arctan(1)) ** 2
    expected = 0.5 - 1 / 20 - aspect**2 / (0.5 + aspect)
    assert (iou.item(), ciou.item()) == pytest.approx((0.5, expected))


def test_ciou_loss_minimum_decodes_to_box():
    box = [41, 9, 88, 77]
    ground_truths = [make_ground_truth([box], 1), make_ground_truth(np.empty((0, 4)))]
    targets = build_targets(ground_truths, SCALES, (96, 96), "ciou")
    logits = torch.zeros(2, len(targets.priors), 7)
    for step in range(200):
        gradient = torch.func.grad(lambda x: compute_ciou_loss(x, targets).sum())(logits)
        logits -= 0.15 * 0.97**step * gradient.sign()
    predictions = decode_predictions(logits, targets.priors, torch)
    best = predictions[0, predictions[0, :, 4].argmax()]
    assert best[:4].tolist() == pytest.approx(box, abs=0.3)
    assert min(best[4], best[6]) > 0.9 > 0.1 > max(best[5], predictions[1, :, 4].max())

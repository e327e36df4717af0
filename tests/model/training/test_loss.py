"""The loss, against numbers from PaddlePaddle 3.3.1's `paddle.vision.ops.yolo_loss`."""

import numpy as np
import pytest
import torch

from yolomodel.modeling.yolov3 import ANCHORS
from yolomodel.ops.anchors import Scale, get_anchor_grid, get_anchor_sizes
from yolomodel.ops.assignment import assign_anchors
from yolomodel.ops.box_coder import decode_predictions
from yolomodel.ops.boxes import from_centers
from yolomodel.training.loss import compute_yolov3_loss
from yolomodel.training.targets import GroundTruth, build_targets

SCALES = tuple(Scale(stride=s, anchors=a) for s, a in zip((32, 16, 8), ANCHORS, strict=True))
INPUT_SIZE = (224, 224)

# (seed, class_count, weighted, smoothing, ignore_thresh): the total loss of each image.
PADDLE = {
    (0, 3, False, False, 0.7): [227.596, 208.094, 178.593],
    (0, 3, False, False, 0.5): [216.043, 205.472, 178.593],
    (0, 3, False, False, 1.0): [229.488, 208.094, 178.593],
    (0, 3, False, True, 0.7): [227.57, 208.089, 178.593],
    (1, 1, True, True, 0.7): [246.937, 228.934, 215.825],
    (1, 20, True, False, 0.7): [319.799, 285.323, 215.602],
    (2, 20, True, True, 0.7): [282.683, 228.714, 177.339],
    (2, 80, True, True, 0.5): [543.748, 426.091, 177.264],
}


def make_case(seed, class_count, weighted):
    """Return logits, and three images: with many boxes, boxes that share anchors, and none.

    `RandomState` has a frozen stream. Objectness is low except near the boxes, so that the
    background does not dominate the box loss or the effect of the ignore threshold.
    """
    rng = np.random.RandomState(seed)
    size = (get_anchor_sizes(SCALES) * rng.uniform(0.8, 1.2, (9, 2))).clip(max=220)
    boxes = from_centers(rng.uniform(size / 2, 224 - size / 2), size)
    ground_truths = []
    for image_boxes in (boxes, np.vstack([boxes[::3], boxes[::3] + 0.01]), boxes[:0]):
        weights = rng.uniform(0.2, 1, len(image_boxes)) if weighted else np.ones(len(image_boxes))
        class_ids = rng.randint(class_count, size=len(image_boxes))
        ground_truths.append(GroundTruth(boxes=image_boxes, class_ids=class_ids, weights=weights))
    grid = get_anchor_grid(SCALES, INPUT_SIZE)
    logits = rng.normal(0, 0.4, (3, len(grid), 5 + class_count)).astype(np.float32)
    centers = (grid.priors[:, :2] + 0.5) * grid.priors[:, 4:5]
    distance = np.abs(centers[:, None] - (boxes[:, :2] + boxes[:, 2:]) / 2).max(axis=2).min(axis=1)
    logits[..., 4] += np.where(distance < grid.priors[:, 4], 0, -7)
    return torch.from_numpy(logits), ground_truths


@pytest.mark.parametrize("setting", PADDLE, ids=str)
def test_yolov3_loss_matches_paddle(setting):
    seed, class_count, weighted, smoothing, ignore_thresh = setting
    logits, ground_truths = make_case(seed, class_count, weighted)
    loss = compute_yolov3_loss(
        logits, build_targets(ground_truths, SCALES, INPUT_SIZE, "yolov3"), ignore_thresh, smoothing
    )
    assert loss.sum(dim=1).tolist() == pytest.approx(PADDLE[setting], rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_paddle_cases_cover_every_scale_and_shared_anchors(seed):
    _, (many, duplicates, _) = make_case(seed, 3, weighted=False)
    scale_indices = get_anchor_grid(SCALES, INPUT_SIZE).scale_indices
    assert set(scale_indices[assign_anchors(many.boxes, SCALES, INPUT_SIZE)]) == {0, 1, 2}
    assert (
        len(set(assign_anchors(duplicates.boxes, SCALES, INPUT_SIZE))) == len(duplicates.boxes) // 2
    )


def test_yolov3_loss_without_objects_is_only_objectness():
    logits, (*_, empty) = make_case(0, 3, weighted=False)
    loss = compute_yolov3_loss(logits[:1], build_targets([empty], SCALES, INPUT_SIZE, "yolov3"))
    background = torch.nn.functional.softplus(logits[0, :, 4]).sum().item()
    assert loss[0].tolist() == pytest.approx([0, background, 0], rel=1e-5)


def test_yolov3_loss_minimum_decodes_to_box_with_scale_xy():
    scales = (Scale(stride=16, anchors=((20, 30), (50, 20)), scale_xy=1.2),)
    box = np.array([[41.0, 9, 88, 27]])
    ground_truth = GroundTruth(boxes=box, class_ids=np.array([1]), weights=np.ones(1))
    targets = build_targets([ground_truth], scales, (96, 32), "yolov3")
    logits = torch.zeros(1, len(targets.priors), 7)
    for step in range(200):
        gradient = torch.func.grad(lambda x: compute_yolov3_loss(x, targets).sum())(logits)
        logits -= 0.1 * 0.97**step * gradient.sign()
    predictions = decode_predictions(logits[0], targets.priors, torch)
    best = predictions[predictions[:, 4].argmax()]
    assert best[:4].tolist() == pytest.approx(box[0], abs=0.1)
    assert best[6] > 0.9 > 0.1 > best[5]


def test_yolov3_loss_is_finite_for_large_fp16_logits():
    logits, ground_truths = make_case(0, 3, weighted=True)
    loss = compute_yolov3_loss(
        (logits * 5000).half(), build_targets(ground_truths, SCALES, INPUT_SIZE, "yolov3")
    )
    assert loss.isfinite().all()

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from yolomodel.diagnostics.assignment import describe_assignments, describe_origins
from yolomodel.modeling.yolov3 import VARIANTS
from yolomodel.ops.anchors import get_anchor_grid
from yolomodel.ops.box_coder import decode_predictions
from yolomodel.ops.boxes import from_centers
from yolomodel.ops.resize import compute_resize_transform
from yolomodel.training.loss import compute_ciou_loss, compute_yolov3_loss
from yolomodel.training.targets import GroundTruth, build_targets

SCALES = VARIANTS["yolov3"](1).get_scales()
FRACTION = st.floats(0.01, 0.99)


def test_anchor_grid_of_yolov3_has_10647_anchors():
    assert len(get_anchor_grid(SCALES, (416, 416))) == 10_647


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    image_size=st.tuples(st.integers(50, 4000), st.integers(50, 4000)),
    fractions=st.tuples(FRACTION, FRACTION, FRACTION, FRACTION),
    mode=st.sampled_from(["letterbox", "stretch"]),
    scale_xy=st.sampled_from([1.0, 1.1]),
)
def test_assignment_names_trained_anchor_and_targets_decode_to_box(
    image_size, fractions, mode, scale_xy
):
    scales = tuple(scale.model_copy(update={"scale_xy": scale_xy}) for scale in SCALES)
    corner = np.array(fractions[:2])
    box = np.concatenate([corner, corner + (1 - corner) * fractions[2:]])[None] * (image_size * 2)
    transform = compute_resize_transform(image_size, (416, 416), mode, 32)
    [assignment] = describe_assignments(box, scales, [transform], "yolov3")

    priors = get_anchor_grid(scales, transform.input_size).priors
    logits = torch.full((1, len(priors), 6), 0.123, requires_grad=True)
    ground_truth = GroundTruth(
        boxes=transform.to_input(box), class_ids=np.zeros(1, int), weights=np.ones(1)
    )
    loss_targets = build_targets([ground_truth], scales, transform.input_size, "yolov3")
    compute_yolov3_loss(logits, loss_targets).sum().backward()
    [trained_index] = logits.grad[0, :, :4].abs().sum(dim=1).nonzero()[:, 0].tolist()
    expected_prior = [*assignment.cell, *assignment.anchor, assignment.stride]
    assert priors[trained_index, :5].tolist() == expected_prior

    targets = assignment.targets
    center = np.array([targets.x, targets.y]).clip(1e-9, 1 - 1e-9)
    row = np.array([[*np.log(center / (1 - center)), targets.w, targets.h, 0, 0]])
    decoded_box = transform.to_image(decode_predictions(row, priors[[trained_index]])[:, :4])
    assert decoded_box == pytest.approx(box, abs=0.01)


@pytest.mark.parametrize(
    ("loss", "compute_loss"), [("ciou", compute_ciou_loss), ("yolov3", compute_yolov3_loss)]
)
def test_assignment_positives_are_anchors_that_receive_gradient_of_box(loss, compute_loss):
    rng = np.random.default_rng(0)
    boxes = from_centers(rng.uniform(0, 416, (60, 2)), rng.uniform(8, 200, (60, 2))).clip(0, 416)
    transform = compute_resize_transform((416, 416), (416, 416), "letterbox")
    assignments = describe_assignments(boxes, SCALES, [transform], loss)

    priors = get_anchor_grid(SCALES, (416, 416)).priors
    logits = torch.zeros(1, len(priors), 5 + 60, requires_grad=True)
    ground_truth = GroundTruth(boxes=boxes, class_ids=np.arange(60), weights=np.ones(60))
    targets = build_targets([ground_truth], SCALES, (416, 416), loss)
    compute_loss(logits, targets, label_smoothing=False).sum().backward()
    is_trained = logits.grad[0, :, :4].any(dim=1)
    class_gradients = logits.grad[0, :, 5:]  # Each box has its own class, with the lowest gradient.
    is_positive = (class_gradients == class_gradients.amin(1, keepdim=True)) & is_trained[:, None]
    for class_id, assignment in enumerate(assignments):
        actual = [[*item.cell, *item.anchor, item.stride] for item in assignment.positives]
        assert sorted(actual) == sorted(priors[is_positive[:, class_id].numpy(), :5].tolist())


def test_assignments_with_same_anchor_reference_each_other():
    boxes = np.array([[100, 100, 216, 190], [0, 0, 10, 13], [101, 102, 215, 191]], float)
    transform = compute_resize_transform((416, 416), (416, 416), "letterbox")
    assignments = describe_assignments(boxes, SCALES, [transform], "yolov3")
    assert [item.shares_slot_with for item in assignments] == [2, None, 0]
    first = assignments[0]
    assert (first.anchor, first.cell, first.shape_iou) == ((116, 90), (4, 4), 1)
    assert first.anchor_box == (86, 99, 202, 189)


def test_assignments_and_origins_use_input_of_each_box(predict):
    small_box = [516, 100, 632, 190]
    large_box = [100, 10, 800, 400]
    tiles = {(0, 0, 416, 416): [], (416, 0, 832, 416): [(small_box, 0, 0.9)]}
    predictions = predict([(large_box, 1, 0.8)], image_size=(832, 416), tiles=tiles)
    boxes = np.array([small_box, large_box], float)
    assignments = describe_assignments(boxes, SCALES, predictions.transforms, "yolov3")
    assert [item.region for item in assignments] == [(416, 0, 832, 416), (0, 0, 832, 416)]
    assert assignments[0].anchor_box == (502, 99, 618, 189)
    origins = describe_origins(SCALES, predictions.detections)
    assert [(item["region"], tuple(item["anchor_box"])) for item in origins] == [
        (item.region, item.anchor_box) for item in assignments
    ]

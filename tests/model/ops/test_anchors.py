import numpy as np
import pytest
import torch

from yolomodel.modeling.yolov3 import build_yolov3
from yolomodel.ops.anchors import Scale, get_anchor_grid
from yolomodel.ops.assignment import assign_anchors
from yolomodel.ops.box_coder import decode_predictions, encode_boxes
from yolomodel.ops.boxes import from_centers

SCALES = build_yolov3(80).get_scales()


def test_anchor_grid_of_yolov3_has_10647_anchors():
    assert len(get_anchor_grid(SCALES, (416, 416))) == 10_647


@pytest.mark.parametrize("scale_xy", [1, 1.2, 2])
def test_encoded_boxes_decode_to_same_boxes(scale_xy):
    scales = tuple(Scale(stride=s.stride, anchors=s.anchors, scale_xy=scale_xy) for s in SCALES)
    rng = np.random.default_rng(0)
    input_size = (608, 352)
    boxes = from_centers(rng.uniform(0, input_size, (500, 2)), 2 ** rng.uniform(1, 9, (500, 2)))
    priors = get_anchor_grid(scales, input_size).priors[assign_anchors(boxes, scales, input_size)]
    offset, size = np.hsplit(encode_boxes(boxes, priors), 2)
    logits = np.hstack([np.log(offset / (1 - offset)), size, np.zeros((500, 2))])
    np.testing.assert_allclose(decode_predictions(logits, priors)[:, :4], boxes, atol=1e-3)


@pytest.mark.filterwarnings("error")
def test_decode_predictions_handles_extreme_logits_in_numpy_and_torch():
    logits = np.float32([[1e4] * 6, [-1e4] * 6, [0.3] * 6])
    priors = get_anchor_grid(SCALES, (64, 64)).priors[:3]
    decoded = decode_predictions(logits, priors)
    assert np.isfinite(decoded).all()
    torch_decoded = decode_predictions(torch.tensor(logits), torch.tensor(priors), torch)
    np.testing.assert_allclose(decoded, torch_decoded.numpy(), rtol=1e-5, atol=1e-5)

"""Networks, with OpenCV 4's Darknet reader as the oracle."""

import pickle
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from helpers.images import make_pixels
from helpers.yolov4 import build_yolov4_cfg, build_yolov4_tiny_cfg
from yolomodel import Detector
from yolomodel.export import export_model
from yolomodel.modeling.darknet_config import read_darknet_config
from yolomodel.modeling.loading import load_model
from yolomodel.modeling.yolov3 import VARIANTS, build_yolov3_tiny
from yolomodel.ops.anchors import get_anchor_grid
from yolomodel.ops.box_coder import decode_predictions
from yolomodel.ops.boxes import get_box_centers, get_box_sizes

TOLERANCE = 0.004  # OpenCV's batch norm adds 1e-6 to the variance, where Darknet's adds 1e-5.
# OpenCV 5 has no Darknet reader, so version 4 is installed separately and runs in a subprocess.
OPENCV_4 = Path(sys.prefix) / "opencv4"
ORACLE = """
import pickle, sys, cv2
net = cv2.dnn.readNetFromDarknet(*sys.argv[1:])
net.setInput(cv2.dnn.blobFromImage(pickle.load(sys.stdin.buffer), 1 / 255))
pickle.dump(net.forward(net.getUnconnectedOutLayersNames()), sys.stdout.buffer)
"""


def run_opencv(cfg, weights, image):
    if not OPENCV_4.is_dir():
        pytest.skip("requires OpenCV 4, which `make test` installs")
    command = [sys.executable, "-c", ORACLE, cfg, weights]
    heads = subprocess.check_output(
        command, input=pickle.dumps(image), env={"PYTHONPATH": OPENCV_4}
    )
    return np.vstack(sorted(pickle.loads(heads), key=len))


def measure_error(cfg, weights, image):
    """Return the largest difference from OpenCV in a center, log size, objectness or score."""
    size = image.shape[1::-1]
    network = load_model(str(weights), cfg).network
    with torch.inference_mode():
        logits = network(torch.tensor(image[None]))[0].numpy()
    priors = get_anchor_grid(network.architecture.get_scales(), size).priors
    actual = decode_predictions(logits.astype(float), priors)
    expected = run_opencv(cfg, weights, image)
    assert expected[:, 4].std() > 0.02, "the objectness must be neither saturated nor constant"
    is_reported = expected[:, 5:] > 0  # OpenCV sets low scores to zero.
    errors = [
        get_box_centers(actual[:, :4]) / size - expected[:, :2],
        np.log(get_box_sizes(actual[:, :4]) / size / expected[:, 2:4]),
        actual[:, 4] - expected[:, 4],
        (actual[:, 5:] * actual[:, 4:5] - expected[:, 5:])[is_reported],
    ]
    return max(np.abs(error).max() for error in errors)


@pytest.mark.parametrize("name", ["yolov3", "yolov3-spp"])
def test_variant_equals_upstream_cfg(data, name):
    upstream = read_darknet_config(data / f"darknet/{name}.cfg")
    assert VARIANTS[name](80).with_input_size(upstream.size) == upstream


def test_tiny_variant_differs_from_upstream_only_in_last_mask(data):
    upstream = read_darknet_config(data / "darknet/yolov3-tiny.cfg")
    variant = build_yolov3_tiny(80)
    assert variant.layers[:-1] == upstream.layers[:-1]
    assert variant.layers[-1].anchors == ((23, 27), (37, 58), (81, 82))


@pytest.mark.parametrize("name", VARIANTS)
def test_network_matches_opencv_for_upstream_cfg(data, write_weights, name):
    cfg = data / f"darknet/{name}.cfg"
    weights = write_weights(read_darknet_config(cfg))
    assert measure_error(cfg, weights, make_pixels(160, 96)) < TOLERANCE
    weights.unlink()  # It has up to 250 MB.


@pytest.mark.parametrize("build_cfg", [build_yolov4_cfg, build_yolov4_tiny_cfg])
def test_network_matches_opencv_for_yolov4(write_weights, tmp_path, build_cfg):
    cfg = tmp_path / "yolov4.cfg"
    cfg.write_text(build_cfg())
    weights = write_weights(read_darknet_config(cfg))
    assert measure_error(cfg, weights, make_pixels(160, 96)) < TOLERANCE
    weights.unlink()


@pytest.mark.parametrize("minor", [1, 2], ids=["32-bit header", "64-bit header"])
def test_network_matches_opencv_for_every_layer_type(small_cfg, write_weights, minor):
    weights = write_weights(read_darknet_config(small_cfg), (0, minor, 0))
    assert measure_error(small_cfg, weights, make_pixels(96, 64)) < 1e-4


def test_network_matches_opencv_for_third_party_model(data):
    image = cv2.resize(cv2.imread(data / "photos/dog.jpg", cv2.IMREAD_COLOR_RGB), (320, 320))
    weights = data / "darknet/mobilenetv2-nano-voc.weights"
    assert measure_error(weights.with_suffix(".cfg"), weights, image) < TOLERANCE


def test_network_with_every_layer_type_exports_with_dynamic_shapes(
    small_cfg, write_weights, tmp_path
):
    model = load_model(str(write_weights(read_darknet_config(small_cfg))), small_cfg)
    assert export_model(model, tmp_path / "small.onnx").int8 is not None
    with Detector(tmp_path / "small.onnx", "cpu", "fp32") as detector:
        detections = detector.detect(make_pixels(40, 64))
    input_image = detections.transforms[0].apply_to_image(make_pixels(40, 64))
    with torch.inference_mode():
        probabilities = model.network(torch.tensor(input_image[None]))[0].sigmoid().numpy()
    indices = detections.anchor_indices
    expected = probabilities[indices, 4] * probabilities[indices, 5 + detections.class_ids]
    assert len(detections) > 0
    assert detections.scores == pytest.approx(expected, abs=0.05)

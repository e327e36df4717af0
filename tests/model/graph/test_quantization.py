import numpy as np
import pytest
import torch

from helpers.factories import build_toy_model
from helpers.images import make_image, make_pixels
from yolomodel.export import export_model
from yolomodel.graph.quantization import quantize_weights
from yolomodel.inference import engines
from yolomodel.inference.self_test import compute_logits
from yolomodel.metadata import read_model
from yolomodel.modeling.architecture import Conv, MaxPool, Route, Shortcut
from yolomodel.modeling.yolov3 import ArchitectureBuilder


@pytest.fixture(scope="module")
def model_with_all_layers(tmp_path_factory):
    """A network with each kind of layer, and its calibrated file."""
    builder = ArchitectureBuilder(3)
    directory = tmp_path_factory.mktemp("int8")
    builder.add_conv(16, 3, stride=2)
    pooled = builder.add(MaxPool(size=2, stride=2))
    builder.add(Conv(filters=16, size=3, padding=1, groups=16, activation="swish"))
    fine = builder.add(Shortcut(source=pooled))
    builder.add(Route(sources=(fine,), groups=2, group_id=1))
    builder.add_conv(16, 3, stride=2, activation="relu")
    builder.add_conv(16, 5)
    coarse = builder.add_pyramid_pooling(builder.add(MaxPool(size=2, stride=1)))
    builder.add_head(16, ((40, 60), (60, 40), (80, 80)))
    builder.add_upsample_route(coarse, 8, fine)
    builder.add_head(16, ((6, 8), (10, 14), (16, 12)))
    model = build_toy_model(architecture=builder.build().with_input_size((96, 96)))
    image_paths = [directory / f"{seed}.jpg" for seed in range(12)]
    for seed, path in enumerate(image_paths):
        path.write_bytes(make_image(96, 96, seed))
    export_model(model, directory / "model.onnx", image_paths)
    return model.network, directory / "model.onnx"


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])  # OpenVINO, and ONNX Runtime
@pytest.mark.parametrize("size", [(96, 96), (64, 96)])
def test_int8_logits_match_pytorch_including_borders(
    model_with_all_layers, monkeypatch, machine, size
):
    network, path = model_with_all_layers
    monkeypatch.setattr(engines.platform, "machine", lambda: machine)
    executor = engines.create_engine(*read_model(path), "cpu", "int8").create_executor(0)
    image = make_pixels(*size, seed=99)
    actual = compute_logits(executor, image)
    with torch.no_grad():
        expected = network(torch.from_numpy(image[None]))[0].numpy()
    errors = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1).mean()
    assert errors.mean() < 0.06
    assert errors.max() < 0.25


def test_quantized_weights_cannot_saturate_without_vnni():
    weights = np.random.default_rng(0).normal(size=(16, 7, 3, 3)).astype(np.float32)
    quantized, scales = quantize_weights(weights)
    assert np.abs(quantized[:, 0:6:2].astype(int) + quantized[:, 1:6:2]).max() <= 128
    errors = (quantized * scales - weights) / scales
    assert np.abs(errors).max() <= 1.001
    assert np.abs(errors.sum(axis=(2, 3))).max() <= 0.501

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import yolomodel
from helpers.constants import TOY_CLASSES
from helpers.factories import build_toy_model
from helpers.images import make_image, make_pixels
from yolomodel import Detector
from yolomodel.errors import ModelError
from yolomodel.export import export_model, exporter
from yolomodel.metadata import read_model
from yolomodel.modeling.checkpoint import BEST_FILENAME, Checkpoint, save_checkpoint
from yolomodel.ops.anchors import get_anchor_grid
from yolomodel.ops.box_coder import decode_predictions
from yoloserve.cli.app import app


def run_export(source, path, *options):
    app(["export", str(source), "-o", str(path), *options], standalone_mode=False)
    return read_model(path)


def measure_error(path, size, batch_size):
    """Return the largest difference of plain ONNX Runtime from PyTorch, relative above 1."""
    images = np.stack([make_pixels(*size, seed) for seed in range(batch_size)])
    network = build_toy_model().network
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    predictions, anchor_indices = session.run(["predictions", "slots"], {"images": images})
    with torch.inference_mode():
        logits = network(torch.tensor(images)).numpy()
    all_predictions = decode_predictions(
        logits, get_anchor_grid(network.architecture.get_scales(), size).priors
    )
    assert (np.diff(predictions[..., 4]) <= 1e-6).all()
    expected = np.take_along_axis(all_predictions, anchor_indices[..., None], axis=1)
    return (np.abs(predictions - expected) / np.abs(expected).max(-1, keepdims=True).clip(1)).max()


@pytest.mark.parametrize("batch_size", [1, 2, 5])
def test_export_runs_in_plain_onnxruntime_at_any_batch_size(toy, batch_size):
    assert measure_error(toy, (96, 96), batch_size) < 1e-4


def test_export_writes_valid_graph_with_metadata(toy):
    graph, metadata = read_model(toy)
    onnx.checker.check_model(graph, full_check=True)
    assert (metadata.name, metadata.classes, metadata.size) == ("toy", TOY_CLASSES, (96, 96))
    assert metadata.scales == build_toy_model().network.architecture.get_scales()


def test_export_contains_no_local_paths(toy):
    paths = (sys.prefix, str(Path(yolomodel.__file__).parent), str(toy.parent), '.py"')
    assert [path for path in paths if path.encode() in toy.read_bytes()] == []


def test_export_command_applies_options(tmp_path):
    source = tmp_path / "toy.safetensors"
    path = tmp_path / "new directory/toy.onnx"
    save_checkpoint(Checkpoint(build_toy_model()), source)
    options = ["--size", "160x64", "--resize", "stretch", "--compact", "--no-calibrate"]
    graph, metadata = run_export(source, path, *options)
    assert metadata.int8 is None
    assert (metadata.size, metadata.resize) == ((160, 64), "stretch")
    kernels = {tensor.data_type for tensor in graph.graph.initializer if len(tensor.dims) == 4}
    assert kernels == {onnx.TensorProto.FLOAT16}
    assert measure_error(path, (160, 64), 3) < 0.02


@pytest.fixture(scope="module")
def calibrated_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    model = replace(build_toy_model(), thresholds=(0.1, 0.2, 0.3), tile=640, category_ids=(1, 5, 9))
    image_paths = [directory / f"{seed}.jpg" for seed in range(6)]
    for seed, path in enumerate(image_paths):
        path.write_bytes(make_image(seed=seed))
    save_checkpoint(Checkpoint(model), directory / BEST_FILENAME)
    export_model(model, directory / "model.onnx", image_paths)
    return directory


def test_export_command_keeps_calibration_and_attributes_of_run(calibrated_run, tmp_path):
    _, metadata = run_export(calibrated_run, tmp_path / "large.onnx", "--size", "160")
    assert metadata.int8 == read_model(calibrated_run / "model.onnx")[1].int8
    assert metadata.thresholds == (0.1, 0.2, 0.3)
    assert (metadata.size, metadata.tile, metadata.category_ids) == ((160, 160), 640, (1, 5, 9))
    with Detector(tmp_path / "large.onnx", "cpu", "int8") as detector:
        assert len(detector.detect(make_pixels())) > 0


def test_export_recalibrates_if_previous_export_has_other_weights(calibrated_run, tmp_path):
    _, previous = read_model(calibrated_run / "model.onnx")
    metadata = export_model(build_toy_model(seed=1), tmp_path / "a.onnx", previous_export=previous)
    assert metadata.int8.ranges != previous.int8.ranges


def test_with_input_rejects_size_not_divisible_by_max_stride():
    with pytest.raises(ModelError, match="100x96 is not a multiple of 32"):
        build_toy_model().with_input((100, 96), None)


def test_export_keeps_old_file_if_graph_differs_from_pytorch(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(exporter, "trace_graph", lambda _: onnx.load(toy))
    (path := tmp_path / "model.onnx").write_text("old")
    with pytest.raises(ModelError, match="differs from PyTorch"):
        export_model(build_toy_model(seed=1), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_export_leaves_no_file_if_write_fails(toy, tmp_path, monkeypatch):
    def save_partially(_, path, **__):
        path.write_text("partial")
        raise OSError("disk full")

    monkeypatch.setattr(exporter, "trace_graph", lambda _: onnx.load(toy))
    monkeypatch.setattr(onnx, "save", save_partially)
    with pytest.raises(OSError, match="disk full"):
        export_model(build_toy_model(), tmp_path / "model.onnx", None)
    assert list(tmp_path.iterdir()) == []


def test_export_rejects_nan_output(tmp_path):
    model = build_toy_model()
    model.network.get_conv_blocks()[0].norm.running_var.fill_(-1)
    with pytest.raises(ModelError, match="NaN"):
        export_model(model, tmp_path / "model.onnx")

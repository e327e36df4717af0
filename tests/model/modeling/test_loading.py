import gzip
import pickle

import onnx
import pytest
import torch

from helpers.factories import build_toy_model
from yolomodel.errors import ModelError
from yolomodel.modeling.checkpoint import BEST_FILENAME, Checkpoint, save_checkpoint
from yolomodel.modeling.darknet_config import read_darknet_config
from yolomodel.modeling.loading import load_model
from yolomodel.modeling.yolov3 import build_yolov3_tiny

ONNX_BYTES = onnx.helper.make_model(onnx.GraphProto()).SerializeToString()


@pytest.mark.parametrize("cfg", [None, "darknet/yolov3-tiny.cfg"])
def test_load_model_corrects_mask_of_published_tiny_weights(data, cfg):
    model = load_model(str(data / "darknet/yolov3-tiny.weights"), cfg and data / cfg)
    assert (model.network.architecture, model.classes[16]) == (build_yolov3_tiny(80), "dog")


def test_load_model_requires_cfg_and_reads_names(small_cfg, write_weights, tmp_path):
    weights = str(write_weights(read_darknet_config(small_cfg)))
    names = tmp_path / "names"
    with pytest.raises(ModelError, match="use --cfg"):
        load_model(weights)
    assert load_model(weights, small_cfg).classes == ("class_0", "class_1")
    names.write_text("猫\ncafé\n", "utf-8")
    assert load_model(weights, small_cfg, names).classes == ("猫", "café")
    names.write_text("cat\n")
    with pytest.raises(ModelError, match="1 names for 2 classes"):
        load_model(weights, small_cfg, names)


def test_load_model_reads_best_checkpoint_of_run_and_rejects_cfg(small_cfg, tmp_path):
    save_checkpoint(Checkpoint(build_toy_model()), tmp_path / BEST_FILENAME)
    assert load_model(str(tmp_path)).name == "toy"
    with pytest.raises(ModelError, match="omit --cfg"):
        load_model(str(tmp_path), small_cfg)


@pytest.mark.parametrize(
    ("version", "net_option", "expected"),
    [
        ((0, 2, 0), "", "letterbox"),
        ((0, 2, 5), "", "stretch"),
        ((0, 2, 5), "letter_box=0", "stretch"),
        ((0, 2, 5), "letter_box=1", "letterbox"),
    ],
)
def test_load_model_resizes_as_the_darknet_fork_does(
    small_cfg, write_weights, version, net_option, expected
):
    small_cfg.write_text(small_cfg.read_text().replace("[net]", f"[net]\n{net_option}"))
    weights = write_weights(read_darknet_config(small_cfg), version)
    assert load_model(str(weights), small_cfg).resize == expected


def test_load_model_stretches_for_real_alexeyab_weights(data):
    path = data / "darknet/mobilenetv2-nano-voc.weights"
    assert load_model(str(path), path.with_suffix(".cfg")).resize == "stretch"


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (lambda path: torch.save({}, path), "is a PyTorch pickle"),
        (lambda path: path.write_bytes(pickle.dumps({})), "is a PyTorch pickle"),
        (lambda path: path.write_bytes(ONNX_BYTES), "is an ONNX model"),
        (lambda path: path.write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(64)), "such as a Keras model"),
        (lambda path: path.write_text("\n<!DOCTYPE html><html></html>"), "HTML.*download"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "lfs pull"),
        (lambda path: path.write_text("# tiny\n[net]\nwidth=416"), "is a Darknet cfg"),
        (lambda path: path.write_bytes(gzip.compress(b"weights")), "archive"),
        (lambda path: path.write_text("404: Not Found"), "no known model format"),
        (lambda path: path.touch(), "is empty"),
    ],
)
def test_load_model_names_foreign_format_by_content(small_cfg, tmp_path, write_file, message):
    write_file(tmp_path / "model.weights")
    with pytest.raises(ModelError, match=message):
        load_model(str(tmp_path / "model.weights"), small_cfg)

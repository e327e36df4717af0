import pickle
from dataclasses import replace

import pytest
import safetensors.torch
import torch

from helpers.factories import build_toy_model
from yolomodel.errors import ModelError
from yolomodel.modeling.checkpoint import (
    FORMAT_VERSION,
    Checkpoint,
    load_checkpoint,
    save_checkpoint,
)

MODEL = replace(
    build_toy_model(),
    classes=("猫", "café", '"'),
    resize="stretch",
    thresholds=(0.1, 0.2, 0.3),
    tile=640,
    category_ids=(1, 5, 90),
    train_images="0123",
)


@pytest.fixture
def path(tmp_path):
    checkpoint = Checkpoint(MODEL, progress={"epoch": 3}, tensors={"step": torch.ones(2)})
    save_checkpoint(checkpoint, tmp_path / "saved")
    return tmp_path / "saved"


def test_checkpoint_round_trips_without_unpickling(path, monkeypatch):
    for module, name in ((pickle, "load"), (pickle, "loads"), (torch, "load")):
        monkeypatch.delattr(module, name)
    loaded = load_checkpoint(path)
    assert replace(loaded.model, network=MODEL.network) == MODEL
    assert loaded.model.network.architecture == MODEL.network.architecture
    assert (loaded.progress, loaded.tensors["step"].tolist()) == ({"epoch": 3}, [1, 1])
    torch.testing.assert_close(loaded.model.network.state_dict(), MODEL.network.state_dict())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _, metadata: metadata.update(yoloserve=str(FORMAT_VERSION + 1)), "newer yoloserve"),
        (lambda _, metadata: metadata.pop("yoloserve"), "did not create"),
        (lambda _, metadata: metadata.update(header="{}"), "cannot read"),
        (lambda tensors, _: tensors.pop("model.blocks.0.conv.weight"), "lacks.*blocks.0"),
    ],
)
def test_load_checkpoint_rejects_newer_foreign_or_incomplete_file(path, change, message):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = safetensors.torch.load(path.read_bytes())
    change(tensors, metadata)
    safetensors.torch.save_file(tensors, path, metadata)
    with pytest.raises(ModelError, match=message):
        load_checkpoint(path)


def test_load_checkpoint_rejects_truncated_file(path):
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ModelError, match="cannot read the checkpoint"):
        load_checkpoint(path)


def test_save_checkpoint_uses_default_permissions(path):
    path.with_name("other").touch()
    assert path.stat().st_mode == path.with_name("other").stat().st_mode

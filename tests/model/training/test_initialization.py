from dataclasses import replace

import numpy as np
import pytest
import torch

from helpers.factories import build_toy_model
from yolomodel.datasets import read_dataset
from yolomodel.errors import ModelError, OptionError
from yolomodel.modeling.checkpoint import Checkpoint, save_checkpoint
from yolomodel.modeling.loading import load_model
from yolomodel.modeling.yolov3 import build_yolov3
from yolomodel.ops.anchors import get_anchor_sizes
from yolomodel.ops.boxes import compute_shape_iou
from yolomodel.training import TrainingOptions
from yolomodel.training.crops import select_training_crops
from yolomodel.training.initialization import initialize_model, select_anchors

SCALES = build_yolov3(1).get_scales()


@pytest.fixture(scope="module")
def create_model(squares):
    crops = select_training_crops(read_dataset(squares).samples, None)
    return lambda classes, **options: initialize_model(
        TrainingOptions(**options), "run", classes, crops
    )


@pytest.fixture
def checkpoint(tmp_path):
    save_checkpoint(Checkpoint(build_toy_model()), tmp_path / "toy.safetensors")
    return str(tmp_path / "toy.safetensors")


def get_head_weights(model):
    """Return the last head's weights (anchors, 5 + classes, inputs)."""
    return model.network.get_conv_blocks()[-1].conv.weight.view(3, 5 + len(model.classes), -1)


def test_initialize_model_keeps_box_objectness_and_same_name_classes(create_model, checkpoint):
    old = build_toy_model()
    new, pretrained_count = create_model(("Motorcycle", "yak"), source=checkpoint)
    assert (new.classes, pretrained_count) == (
        ("Motorcycle", "yak"),
        len(old.network.get_conv_blocks()),
    )
    assert torch.equal(get_head_weights(new)[:, :6], get_head_weights(old)[:, [0, 1, 2, 3, 4, 6]])
    assert get_head_weights(new)[:, 6].std() < 0.05  # A new class has new random weights.
    torch.testing.assert_close(*(model.network.blocks[0].state_dict() for model in (old, new)))


@pytest.mark.parametrize(
    ("options", "loss", "scale_xy"),
    [({}, "ciou", 2), ({"loss": "yolov3"}, "yolov3", 1), ({"ignore_thresh": 0.7}, "yolov3", 1)],
)
def test_initialize_model_selects_loss(create_model, cfg, options, loss, scale_xy):
    model, _ = create_model(("a",), cfg=cfg, **options)
    assert model.loss == loss
    assert {scale.scale_xy for scale in model.network.architecture.get_scales()} == {scale_xy}


@pytest.mark.parametrize("loss", ["ciou", "yolov3"])
def test_initialize_model_keeps_loss_of_source(create_model, tmp_path, loss):
    save_checkpoint(Checkpoint(replace(build_toy_model(), loss=loss)), tmp_path / "a.safetensors")
    assert create_model(("a",), source=str(tmp_path / "a.safetensors"))[0].loss == loss


def test_initialize_model_rejects_ignore_thresh_with_ciou_loss(create_model, cfg):
    with pytest.raises(OptionError, match="requires loss yolov3"):
        create_model(("a",), cfg=cfg, loss="ciou", ignore_thresh=0.5)


@pytest.mark.parametrize("edited", [False, True])
def test_initialize_model_accepts_upstream_or_edited_cfg(create_model, data, tmp_path, edited):
    weights = str(data / "darknet/yolov3-tiny.weights")
    text = (data / "darknet/yolov3-tiny.cfg").read_text()
    if edited:
        text = text.replace("classes=80", "classes=1").replace("filters=255", "filters=18")
    (tmp_path / "my.cfg").write_text(text)
    model, pretrained_count = create_model(("dog",), source=weights, cfg=tmp_path / "my.cfg")
    assert pretrained_count == 13
    assert torch.equal(
        get_head_weights(model)[:, 5], get_head_weights(load_model(weights))[:, 5 + 16]
    )


def test_initialize_model_loads_backbone_into_first_layers(create_model, cfg, tmp_path):
    values = np.full(4 * 16 + 16 * 3 * 3 * 3, 0.5, "<f4")
    (tmp_path / "thin.conv.1").write_bytes(np.int32([0, 2, 0, 0, 0]).tobytes() + values.tobytes())
    model, pretrained_count = create_model(
        ("a", "b"), source=str(tmp_path / "thin.conv.1"), cfg=cfg
    )
    is_loaded = [
        bool((block.conv.weight == 0.5).all()) for block in model.network.get_conv_blocks()
    ]
    assert (pretrained_count, is_loaded) == (1, [True] + [False] * 5)


def test_initialize_model_rejects_conflicting_options(create_model, checkpoint, cfg):
    for options in (
        {"source": checkpoint, "arch": "yolov3"},
        {"source": checkpoint, "cfg": cfg},
        {"cfg": cfg, "arch": "yolov3"},
    ):
        with pytest.raises(ModelError, match="omit"):
            create_model(("cat",), **options)


def test_initialize_model_lists_valid_architectures(create_model):
    with pytest.raises(ModelError, match="expected one of yolov3, "):
        create_model(("cat",), arch="yolov9")


def test_select_anchors_keeps_good_fit():
    sizes = np.tile(get_anchor_sizes(SCALES), (20, 1)) * np.random.default_rng(0).uniform(
        0.8, 1.2, (180, 2)
    )
    assert select_anchors(sizes, SCALES) == SCALES


@pytest.mark.parametrize("count", [1, 300])
def test_select_anchors_refits_poor_fit(count):
    tall_sizes = np.random.default_rng(0).uniform((6, 200), (14, 400), (count, 2))
    assert compute_shape_iou(tall_sizes, get_anchor_sizes(SCALES)).max(axis=1).mean() < 0.3
    assert (
        compute_shape_iou(tall_sizes, get_anchor_sizes(select_anchors(tall_sizes, SCALES)))
        .max(axis=1)
        .mean()
        > 0.8
    )


def test_select_anchors_keeps_small_anchors_off_coarse_strides():
    small_sizes = np.random.default_rng(0).uniform(3, 7, (300, 2))
    refitted = select_anchors(small_sizes, SCALES)
    assert refitted[:2] == SCALES[:2]
    assert get_anchor_sizes(refitted[2:]).max() < 7

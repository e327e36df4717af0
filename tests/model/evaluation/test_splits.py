from dataclasses import replace
from pathlib import Path

import pytest

from helpers.evaluation import CLASSES, make_box, make_sample
from yolomodel.datasets import Dataset
from yolomodel.datasets.fingerprint import compute_fingerprint
from yolomodel.errors import DataError
from yolomodel.evaluation.splits import select_samples, select_tuning_samples
from yolomodel.metadata import read_model


def make_dataset(*splits):
    """Return one image for each of `splits`, which may be None."""
    samples = [
        replace(
            make_sample([make_box(0)]),
            path=Path(f"{index}.jpg"),
            digest=bytes([index] * 8),
            declared_splits=frozenset({split} - {None}),
        )
        for index, split in enumerate(splits)
    ]
    return Dataset(root=Path("data"), format="yolo", classes=CLASSES, samples=samples)


def get_indices(samples):
    return [int(sample.path.stem) for sample in samples]


@pytest.fixture(scope="module")
def make_metadata(toy):
    def make_metadata(trained_samples):
        train_images = compute_fingerprint(CLASSES, trained_samples, []).train_images
        return read_model(toy)[1].model_copy(update={"train_images": train_images or None})

    return make_metadata


@pytest.mark.parametrize(
    ("splits", "split", "expected"),
    [
        (["train", "val", "test"], None, ("test", [2], 0)),
        (["train", "val", "val"], None, ("val", [1, 2], 0)),
        (["val", "val", "test"], "Validation", ("val", [1], 0)),
        ([None, None, None], None, ("all", [1, 2], 0)),
        ([None, None, None], "all", ("all", [0, 1, 2], 1)),
        (["train", "val", "test"], "train", ("train", [0], 1)),
    ],
)
def test_select_samples_includes_trained_image_only_on_request(
    make_metadata, splits, split, expected
):
    dataset = make_dataset(*splits)
    selection = select_samples(dataset, make_metadata(dataset.samples[:1]), split)
    assert (
        selection.split,
        get_indices(selection.samples),
        selection.trained_image_count,
    ) == expected


def test_select_samples_warns_if_training_images_are_unknown(make_metadata, caplog):
    assert len(select_samples(make_dataset(None, None), make_metadata([]), None).samples) == 2
    assert "use --split val" in caplog.text


@pytest.mark.parametrize(
    ("splits", "expected"),
    [(["val", "val", "train", "test"], [1]), ([None, None, None, "test"], [1, 2])],
)
def test_select_tuning_samples_excludes_trained_and_test_images(make_metadata, splits, expected):
    dataset = make_dataset(*splits)
    samples = select_tuning_samples(dataset, make_metadata(dataset.samples[:1]))
    assert get_indices(samples) == expected


def test_select_tuning_samples_rejects_only_test_images(make_metadata):
    dataset = make_dataset("test", "test")
    with pytest.raises(DataError, match="only test images"):
        select_tuning_samples(dataset, make_metadata(dataset.samples[:1]))

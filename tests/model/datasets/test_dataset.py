import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from yolomodel.datasets import Dataset, Sample
from yolomodel.errors import DataError


def make_dataset(declared_splits):
    """Return a dataset with one labeled image for each string of split names."""
    samples = [
        Sample(
            path=Path(str(index)),
            size=(9, 9),
            boxes=np.ones((1, 4)),
            class_ids=np.zeros(1, int),
            difficult=np.zeros(1, bool),
            crowd=np.zeros(1, bool),
            declared_splits=frozenset(names.split()),
        )
        for index, names in enumerate(declared_splits)
    ]
    return Dataset(root=Path("data"), format="YOLO", classes=("cat",), samples=samples)


def get_indices(splits):
    return [[int(sample.path.name) for sample in split] for split in splits]


def test_training_splits_follow_declared_splits():
    dataset = make_dataset(["test", "train trainval", "val trainval"])
    assert get_indices(dataset.get_training_splits()) == [[1], [2]]


def test_training_splits_include_images_only_in_trainval():
    dataset = make_dataset(["trainval", "train trainval", "val trainval"])
    assert get_indices(dataset.get_training_splits()) == [[0, 1], [2]]


@pytest.mark.parametrize("names", ["", "train", "trainval", "train val"])
def test_training_splits_hold_out_same_tenth_as_release_0_1(names):
    dataset = make_dataset([names] * 50)
    train, val = get_indices(dataset.get_training_splits())
    assert val == [24, 48, 26, 2, 16]
    assert sorted(train + val) == list(range(50))
    assert get_indices([dataset.get_split("train"), dataset.get_split("valid")]) == [train, val]


@pytest.mark.parametrize("train_split", [None, "all", "trainval"])
def test_assign_splits_is_disjoint_and_keeps_test_images_out(train_split):
    rng = random.Random(0)
    for _ in range(100):
        names = [[n for n in ("train", "val", "test") if rng.random() < 0.4] for _ in range(20)]
        declared_splits = [*map(" ".join, names), *["train trainval"] * 3]
        splits = make_dataset(declared_splits).assign_splits(train_split)
        train, val, test = get_indices(splits.values())
        assert len({*train, *val, *test}) == len(train + val + test)
        assert test == [index for index, text in enumerate(declared_splits) if "test" in text]


def test_training_splits_reject_dataset_with_only_test_images():
    with pytest.raises(DataError, match="outside the test split"):
        make_dataset(["test"] * 9).get_training_splits("test")


def test_get_split_returns_val_of_dataset_without_training_images():
    assert get_indices([make_dataset(["val"] * 3).get_split("val")]) == [[0, 1, 2]]


def test_get_split_lists_valid_names_for_unknown_name():
    with pytest.raises(DataError, match="no split 'dev': expected one of train, val, all"):
        make_dataset(["train"]).get_split("dev")


def test_find_untrained_classes_names_split_or_absence():
    dataset = replace(make_dataset(["train", "test"]), classes=("cat", "dog", "ghost"))
    dataset.samples[1].class_ids[0] = 1
    assert [issue.detail for issue in dataset.find_untrained_classes(dataset.samples[:1])] == [
        "it shows 'dog', and its split is test",
        "no image shows 'ghost'",
    ]

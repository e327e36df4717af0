import pytest

from helpers.datasets import make_yolo_files
from helpers.images import make_image
from yolomodel.datasets.fingerprint import (
    DatasetFingerprint,
    compute_fingerprint,
    find_trained_samples,
)

DOG_LINE = "1 0.5 0.5 0.2 0.4\n"
FILES = make_yolo_files("train/a.jpg", "train/b.jpg", "val/c.jpg") | {
    "classes.txt": "cat\ndog\nbird",
    "train/b.txt": DOG_LINE,
}


def compute_dataset_fingerprint(dataset):
    return compute_fingerprint(dataset.classes, *dataset.get_training_splits())


@pytest.mark.parametrize(
    ("changed_files", "expected"),
    [
        ({"train/b.txt": "1  .5 .5 .2 .4\r\n"} | make_yolo_files("test/d.jpg"), []),
        (
            {"train/a.txt": DOG_LINE, "train/b.txt": FILES["train/a.txt"]},
            ["the labels of 'cat', 'dog' changed"],
        ),
        ({"val/c.txt": "0 0.5 0.5 0.21 0.4"}, ["the labels of 'cat' changed"]),
        (make_yolo_files("train/d.jpg"), ["the training images changed (1 added, 0 removed)"]),
        ({"val/c.jpg": make_image()}, ["the validation images changed (1 added, 1 removed)"]),
        (
            {"classes.txt": "dog\ncat"},
            ["the classes were ['cat', 'dog', 'bird'], now ['dog', 'cat']"],
        ),
    ],
)
def test_fingerprint_describes_changes(read_files, changed_files, expected):
    stored_json = compute_dataset_fingerprint(read_files(FILES)).model_dump_json()
    current = compute_dataset_fingerprint(read_files(changed_files))
    assert DatasetFingerprint.model_validate_json(stored_json).describe_changes(current) == expected


def test_find_trained_samples_recognizes_moved_and_renamed_image(read_files, tmp_path):
    fingerprint = compute_dataset_fingerprint(read_files(FILES))
    for suffix in (".jpg", ".txt"):
        (tmp_path / f"train/a{suffix}").rename(tmp_path / f"val/z{suffix}")
    val = read_files({}).get_split("val")
    assert [item.path.stem for item in find_trained_samples(val, fingerprint.train_images)] == ["z"]
    assert find_trained_samples(val, None) == []

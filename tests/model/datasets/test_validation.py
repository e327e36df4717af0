import io

import pytest
from PIL import ExifTags, Image

from helpers.datasets import (
    CAT,
    IMAGE,
    get_contents,
    get_issue_kinds,
    get_split_stems,
    make_voc_xml,
    make_yolo_files,
)
from helpers.images import make_image

BASE_FILES = {"a.xml": make_voc_xml(), "a.jpg": IMAGE}


@pytest.mark.parametrize(
    "content",
    [b"", b"<html>", make_image()[:-200], make_image(format="PNG")[:-200]],
    ids=["empty", "html", "truncated JPEG", "truncated PNG"],
)
def test_validation_skips_corrupt_image(read_files, content):
    dataset = read_files(BASE_FILES | {"b.jpg": content, "b.xml": make_voc_xml()})
    assert list(get_contents(dataset)) == ["a.jpg"]
    assert get_issue_kinds(dataset) == {"b.jpg": "unreadable image, skipped"}


def test_validation_requires_labels_for_upright_image(read_files):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    rotated = io.BytesIO()
    Image.new("RGB", (100, 200)).save(rotated, "JPEG", exif=exif)
    images = dict.fromkeys(["a.jpg", "b.jpg"], rotated.getvalue())
    dataset = read_files({"a.xml": make_voc_xml(), "b.xml": make_voc_xml(size=(100, 200))} | images)
    assert get_contents(dataset) == {"a.jpg": [CAT]}
    assert dataset.samples[0].size == (200, 100)
    assert "rotation" in get_issue_kinds(dataset)["b.xml"]


@pytest.mark.parametrize(
    ("changes", "kind", "expected"),
    [
        ({"box": (5, 5, 5, 5)}, "empty box", []),
        ({"box": (5, 5, "nan", 9)}, "empty box", []),
        ({"box": (5, 5, "inf", 9)}, "empty box", []),
        ({"box": (300, 5, 400, 9)}, "box outside", []),
        ({"box": (151, 21, 400, 60)}, "box partly outside", [("cat", 150, 20, 200, 60)]),
        ({"name": ""}, "box of an unknown class", []),
    ],
)
def test_validation_reports_invalid_box(read_files, changes, kind, expected):
    dataset = read_files(BASE_FILES | {"b.xml": make_voc_xml(**changes), "b.jpg": IMAGE})
    assert get_issue_kinds(dataset)["b.xml"].startswith(kind)
    assert get_contents(dataset)["b.jpg"] == expected


def test_validation_reports_identical_files_only_across_splits(read_files):
    names = ["train/a.jpg", "train/b.jpg", "val/c.jpg", "val/d.jpg"]
    copies = dict.fromkeys(names[:3], make_image(200, 100))
    (issue,) = read_files({"obj.names": "cat"} | make_yolo_files(*names) | copies).issues
    assert issue.path.name == "c.jpg"
    assert issue.kind.startswith("identical images in two splits")


@pytest.mark.parametrize(
    ("manifest", "expected_counts", "detail"),
    [
        (
            "train: images/a\nval: images/a",
            {"train": 3, "val": 1},
            "4 images are in train and val; using 3 only for train and 1 only for val",
        ),
        (
            "train: images\nval: images/a",
            {"train": 2, "val": 4},
            "4 images are in train and val; using 4 only for val",
        ),
        (
            "train: images/a\nval: images/b\ntest: images/b",
            {"train": 3, "val": 1, "test": 2},
            "2 images are in test and val; using 2 only for test",
        ),
    ],
)
def test_validation_reports_overlapping_splits(read_files, manifest, expected_counts, detail):
    files = make_yolo_files(*(f"images/{name}/{index}.jpg" for index, name in enumerate("aaaabb")))
    dataset = read_files(files | {"data.yaml": f"names: [cat]\n{manifest}"})
    assert {name: len(stems) for name, stems in get_split_stems(dataset).items()} == expected_counts
    assert dataset.issues[0].detail == detail

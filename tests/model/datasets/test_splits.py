import pytest

from helpers.datasets import (
    CAT,
    IMAGE,
    get_contents,
    get_issue_kinds,
    get_split_stems,
    make_voc_xml,
    make_yolo_files,
)


def make_voc_files(directories, class_names=None):
    files = {}
    for directory, name in zip(directories, class_names or ["cat"] * len(directories), strict=True):
        files |= {f"{directory}/a.xml": make_voc_xml(name), f"{directory}/a.jpg": IMAGE}
    return files


@pytest.mark.parametrize(
    "expected",
    [
        {"test/train": "test", "train/car": "train"},
        {"test_data/train": "train", "test_data/val": "val"},
        {"test": "test", "train_val": "trainval"},
        {"test": "test"},
        {"TestSet": "test", "obj_Validation_data": "val", "train2017": "train", "docs": ""},
        {"pets-train": "train", "pets-test": "test", "extra": ""},
        {"train": "train", "my_val": "val"},
        {"train/test_tube": "train", "train/beaker": "train", "val": "val"},
        {"test_tube": "", "beaker": ""},
        {"test_tube_images": "", "beaker_images": ""},
        {"freight_train": "", "blood_test": "", "car": ""},
    ],
    ids=" ".join,
)
def test_directory_names_denote_splits(read_files, expected):
    contents = get_contents(read_files(make_voc_files(expected)))
    assert {
        name.removesuffix("/a.jpg"): "".join(row[:-1]) for name, row in contents.items()
    } == expected


def test_directory_name_not_read_as_split_is_reported(read_files):
    dataset = read_files(make_voc_files(["test_tube", "beaker"]))
    assert get_issue_kinds(dataset) == {"test_tube": "directory name not read as a split"}


@pytest.mark.parametrize(("class_name", "expected"), [("train", []), ("tube", ["train"])])
def test_directory_named_train_may_be_class(read_files, class_name, expected):
    dataset = read_files(make_voc_files(["train", "car"], [class_name, "car"]))
    assert dataset.declared_split_names == expected


def test_image_directory_denotes_split_when_label_directory_does_not(read_files):
    dataset = read_files({"xml/a.xml": make_voc_xml(), "images/TestSet/a.jpg": IMAGE})
    assert get_contents(dataset) == {"images/TestSet/a.jpg": ["test", CAT]}


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("test_list.txt", "a"),
        ("test2017.txt", "a"),
        ("autosplit_test.txt", "./a.jpg"),
        ("2007_test.txt", "/home/me/a.jpg"),
        ("test.txt", "a.jpg a.xml"),
    ],
)
def test_split_list_accepts_common_names_and_lines(read_files, name, line):
    dataset = read_files({name: line, "a.xml": make_voc_xml(), "a.jpg": IMAGE})
    assert get_contents(dataset) == {"a.jpg": ["test", CAT]}


def test_split_lists_override_directory_names(read_files):
    files = {
        "obj.names": "cat\n",
        "train.txt": "data/obj_train_data/a 1.jpg\n",
        "valid.txt": "data/obj_train_data/b.jpg",
    }
    dataset = read_files(files | make_yolo_files("obj_train_data/a 1.jpg", "obj_train_data/b.jpg"))
    assert get_split_stems(dataset) == {"train": ["a 1"], "val": ["b"]}
    assert dataset.issues == []


def test_manifest_overrides_stale_split_list(read_files):
    files = {"data.yaml": "train: images/x\nval: images/y\nnames: [cat]", "train.txt": "a\nb"}
    dataset = read_files(files | make_yolo_files("images/x/a.jpg", "images/y/b.jpg"))
    assert get_split_stems(dataset) == {"train": ["a"], "val": ["b"]}


def test_directories_denote_splits_that_manifest_does_not_resolve(read_files):
    manifest = {"data.yaml": "train: moved\nval: images/val\ntest:\nnames: [cat]"}
    files = make_yolo_files(*(f"images/{split}/1.jpg" for split in ("test", "train", "val")))
    contents = get_contents(read_files(manifest | files))
    assert list(contents.values()) == [["test", CAT], ["train", CAT], ["val", CAT]]


def test_separate_cvat_exports_take_split_of_their_directory(read_files):
    files = {}
    for split, stem in (("train", "a"), ("val", "b"), ("test", "c")):
        files |= make_yolo_files(f"{split}/obj_train_data/{stem}.jpg") | {
            f"{split}/obj.data": "classes = 1\ntrain = data/train.txt\nnames = data/obj.names",
            f"{split}/obj.names": "cat",
            f"{split}/train.txt": f"data/obj_train_data/{stem}.jpg",
        }
    dataset = read_files(files)
    assert get_split_stems(dataset) == {"train": ["a"], "val": ["b"], "test": ["c"]}
    assert dataset.issues == []


def test_split_lists_with_qualified_names_are_reported(read_files):
    lists = {"pets_train.txt": "images/a.jpg", "pets_val.txt": "images/b.jpg"}
    files = lists | {"obj.names": "cat"} | make_yolo_files("images/a.jpg", "images/b.jpg")
    expected = dict.fromkeys(lists, "file name not read as a split")
    assert get_issue_kinds(read_files(files)) == expected


def test_test_split_that_repeats_training_path_is_not_held_out(read_files):
    manifest = {"data.yaml": "train: images/a\nval: images/b\ntest: images/a\nnames: [cat]"}
    dataset = read_files(manifest | make_yolo_files("images/a/1.jpg", "images/b/2.jpg"))
    assert get_split_stems(dataset) == {"train": ["1"], "val": ["2"]}
    assert [issue.kind for issue in dataset.issues] == ["test split contains the training split"]

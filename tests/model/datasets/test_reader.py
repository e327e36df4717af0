import pytest

from helpers.datasets import (
    CAT,
    IMAGE,
    YOLO_LINE,
    get_contents,
    get_issue_kinds,
    make_voc_xml,
    make_yolo_files,
)
from yolomodel.errors import DataError

BASE_FILES = {"obj.names": "cat"} | make_yolo_files("a.jpg")


def test_reader_treats_empty_or_absent_label_file_as_background(read_files):
    dataset = read_files(BASE_FILES | {"b.jpg": IMAGE, "b.txt": "", "c.jpg": IMAGE})
    assert get_contents(dataset) == {"a.jpg": [CAT], "b.jpg": [], "c.jpg": []}
    assert list(get_issue_kinds(dataset)) == ["c.jpg"]


def test_reader_reports_images_that_training_ignores(read_files):
    files = {"train.txt": "a.jpg", "b.jpg": IMAGE, "b.txt": YOLO_LINE, "more/c.jpg": IMAGE}
    assert set(get_issue_kinds(read_files(BASE_FILES | files))) == {"b.jpg", "more"}


def test_reader_treats_listed_image_in_unlabeled_directory_as_background(read_files):
    dataset = read_files(BASE_FILES | {"train.txt": "a.jpg\nempty/b.jpg", "empty/b.jpg": IMAGE})
    assert get_contents(dataset) == {"a.jpg": ["train", CAT], "empty/b.jpg": ["train"]}


def test_reader_skips_split_without_any_labels(read_files):
    files = {"data.yaml": "train: images/a\ntest: images/b\nnames: [cat]", "images/b/2.jpg": IMAGE}
    dataset = read_files(files | make_yolo_files("images/a/1.jpg"))
    assert list(get_contents(dataset)) == ["images/a/1.jpg"]
    assert get_issue_kinds(dataset) == {"b": "directory of images without labels, skipped"}


def test_reader_never_uses_converted_copy_as_background(read_files):
    dataset = read_files(BASE_FILES | {"a.png": IMAGE})
    assert get_contents(dataset) == {"a.jpg": [CAT]}
    assert list(get_issue_kinds(dataset)) == ["a.png"]


def test_reader_merges_and_reports_two_spellings_of_class(read_files):
    images = dict.fromkeys(["a.jpg", "b.jpg"], IMAGE)
    dataset = read_files({"a.xml": make_voc_xml("Cat"), "b.xml": make_voc_xml("cat")} | images)
    assert dataset.classes == ("Cat",)
    assert [issue.detail for issue in dataset.issues] == ["'cat', 'Cat'"]


def test_log_issues_counts_each_kind_and_names_first_files(read_files, caplog):
    read_files(BASE_FILES | {f"{index}.jpg": IMAGE for index in range(7)}).log_issues()
    assert caplog.messages[0].startswith("7 x image without a label file")
    assert caplog.messages[1].endswith("0.jpg")
    assert caplog.messages[-1] == "    and 2 more"


def test_reader_error_lists_formats_and_issues_without_usable_labels(read_files):
    with pytest.raises(DataError, match=r"(?s)expected Pascal VOC XML.*outside.*a\.txt"):
        read_files(BASE_FILES | {"a.txt": "0 100 50 40 40"})


@pytest.mark.parametrize(
    ("path", "message"),
    [("data.yaml", "does not exist"), ("a.jpg", "not a dataset"), ("pets.zip", "extract")],
)
def test_reader_rejects_path_that_is_not_dataset(read_files, path, message):
    with pytest.raises(DataError, match=message):
        read_files(BASE_FILES | {"pets.zip": b"PK"}, path)


@pytest.mark.parametrize("name", ["cafe\u0301", "caf\u00e9\0", "\x1b[32mcaf\u00e9\x1b[0m "])
def test_reader_normalizes_class_name(read_files, name):
    dataset = read_files(BASE_FILES | {"obj.names": name})
    assert get_contents(dataset) == {"a.jpg": [("caf\u00e9", *CAT[1:])]}


def test_reader_error_names_empty_json_file(read_files):
    with pytest.raises(DataError, match=r"coco\.json is empty"):
        read_files({"a.jpg": IMAGE, "coco.json": ""})

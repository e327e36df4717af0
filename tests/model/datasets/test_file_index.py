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

NAMES_FILE = {"a.names": "cat"}
OTHER_LINE = "0 0.1 0.1 0.1 0.1"


@pytest.mark.parametrize(
    ("label_name", "image_name"),
    [
        ("a.xml", "a.JPG"),
        ("a.v2.xml", "a.v2.png"),
        ("a.jpg.xml", "a.jpg"),
        ("a.jpg.xml", "a.jpg.jpg"),
        ("caf\u00e9.xml", "cafe\u0301.jpg"),
        ("caf%C3%A9%201.xml", "caf\u00e9 1.jpg"),
        ("a b.xml", "a%20b.jpg"),
        ("0f3a9c1d-a.xml", "a.jpg"),
        ("renamed.xml", "stated.jpg"),
    ],
)
def test_find_image_matches_spellings_of_name(read_files, label_name, image_name):
    text = make_voc_xml(filename=r"C:\photos\stated.jpg")
    assert get_contents(read_files({label_name: text, image_name: IMAGE})) == {image_name: [CAT]}


def test_find_image_prefers_exact_spelling(read_files):
    dataset = read_files(NAMES_FILE | make_yolo_files("a b.jpg", "a%20b.jpg"))
    assert get_contents(dataset) == {"a b.jpg": [CAT], "a%20b.jpg": [CAT]}


def test_find_image_ignores_segmentation_masks(read_files):
    labels = dict.fromkeys(["a.xml", "b.xml"], make_voc_xml())
    dataset = read_files(labels | {"a.jpg": IMAGE, "SegmentationClass/b.png": IMAGE})
    assert get_issue_kinds(dataset) == {"b.xml": "missing image"}


def test_find_image_ignores_same_stem_in_other_split(read_files):
    files = make_yolo_files("images/train/1.jpg", "images/test/2.jpg")
    dataset = read_files(NAMES_FILE | files | {"labels/test/1.txt": OTHER_LINE})
    assert get_contents(dataset)["images/train/1.jpg"] == ["train", CAT]
    assert get_issue_kinds(dataset) == {"1.txt": "missing image"}


def test_find_image_ignores_same_stem_in_sibling_directory(read_files):
    files = {"labels/cam1/1.txt": OTHER_LINE, "images/cam2/1.jpg": IMAGE}
    files |= make_yolo_files("images/cam1/0.jpg", "images/cam2/0.jpg")
    dataset = read_files(NAMES_FILE | files)
    assert get_contents(dataset)["images/cam2/1.jpg"] == []
    assert get_issue_kinds(dataset)["1.txt"] == "missing image"


@pytest.mark.parametrize("label_directory", ["labels", "yolo"])
def test_find_image_distinguishes_permuted_directory_names(read_files, label_directory):
    files = dict.fromkeys(["images/01/02/1.jpg", "images/02/01/1.jpg"], IMAGE)
    files[f"{label_directory}/01/02/1.txt"] = YOLO_LINE
    files[f"{label_directory}/02/01/1.txt"] = ""
    assert list(get_contents(read_files(NAMES_FILE | files)).values()) == [[CAT], []]


def test_find_image_prefers_images_directory_to_copy_beside_label(read_files):
    files = make_yolo_files("images/a.jpg", "images/b.jpg") | {"labels/a.jpg": IMAGE}
    dataset = read_files(NAMES_FILE | files)
    assert get_contents(dataset) == {"images/a.jpg": [CAT], "images/b.jpg": [CAT]}


def test_find_image_matches_longest_suffix_of_foreign_path(read_files):
    lists = {"train.txt": "/home/me/s1/frames/1.jpg", "val.txt": r"D:\data\s2\frames\1.jpg"}
    files = make_yolo_files("videos/s1/frames/1.jpg", "videos/s2/frames/1.jpg")
    contents = get_contents(read_files(NAMES_FILE | lists | files))
    assert list(contents.values()) == [["train", CAT], ["val", CAT]]

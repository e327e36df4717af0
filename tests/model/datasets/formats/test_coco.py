import json

import pytest

from helpers.datasets import CAT, IMAGE, get_contents, get_issue_kinds
from yolomodel.errors import DataError

CATEGORIES = [{"id": 17, "name": "cat"}, {"id": 3, "name": "größe"}]


def make_coco(*image_names, categories=CATEGORIES, **changes):
    """Return a document with a cat in each image. `changes` apply to the last annotation."""
    images = [{"id": index, "file_name": name} for index, name in enumerate(image_names)]
    annotations = [
        {"image_id": image["id"], "category_id": 17, "bbox": [80, 30, 40, 40]} for image in images
    ]
    annotations[-1] |= changes
    return {"images": images, "annotations": annotations, "categories": categories}


def make_images(*names):
    return dict.fromkeys(names, IMAGE)


OFFICIAL_LAYOUT = make_images("train2017/1.jpg", "val2017/1.jpg") | {
    "annotations/instances_train2017.json": make_coco("1.jpg"),
    "annotations/instances_val2017.json": make_coco("1.jpg", category_id=3),
    "annotations/captions_val2017.json": {"images": [], "annotations": [{"caption": "a cat"}]},
}


def test_coco_reads_file_beside_images(read_files):
    document = make_coco("a.jpg", iscrowd=1)
    document["images"].append({"id": "empty", "file_name": "b.jpg", "width": None})
    dataset = read_files({"labels.json": document} | make_images("images/a.jpg", "images/b.jpg"))
    assert get_contents(dataset) == {"images/a.jpg": [CAT], "images/b.jpg": []}
    assert dataset.classes == ("größe", "cat")
    assert dataset.category_ids == (3, 17)
    assert dataset.samples[0].crowd.tolist() == [True]


def test_coco_reads_official_layout(read_files):
    assert get_contents(read_files(OFFICIAL_LAYOUT)) == {
        "train2017/1.jpg": ["train", CAT],
        "val2017/1.jpg": ["val", ("größe", *CAT[1:])],
    }


def test_coco_reads_only_selected_file(read_files):
    dataset = read_files(OFFICIAL_LAYOUT, "annotations/instances_train2017.json")
    assert get_contents(dataset) == {"train2017/1.jpg": ["train", CAT]}


def test_coco_reads_roboflow_export_without_supercategory(read_files):
    categories = [
        {"id": 0, "name": "pets", "supercategory": "none"},
        {"id": 17, "name": "cat", "supercategory": "pets"},
    ]
    files = {}
    for split in ("train", "valid", "test"):
        files[f"{split}/_annotations.coco.json"] = make_coco("a.rf.1.jpg", categories=categories)
        files[f"{split}/a.rf.1.jpg"] = IMAGE
    dataset = read_files(files)
    assert list(get_contents(dataset).values()) == [["test", CAT], ["train", CAT], ["val", CAT]]
    assert (dataset.classes, dataset.category_ids) == (("cat",), (17,))


def test_coco_matches_classes_by_name_when_files_disagree_on_ids(read_files):
    renumbered = make_coco("b.jpg", categories=[{"id": 1, "name": "cat"}], category_id=1)
    files = {"train.json": make_coco("a.jpg"), "val.json": renumbered}
    dataset = read_files(files | make_images("a.jpg", "b.jpg"))
    assert get_contents(dataset) == {"a.jpg": ["train", CAT], "b.jpg": ["val", CAT]}
    assert dataset.category_ids is None
    assert dataset.issues[0].kind.startswith("inconsistent category ids")


def test_coco_file_name_overrides_split_of_image_directory(read_files):
    files = {"pets_train.json": make_coco("a.jpg"), "pets_val.json": make_coco("b.jpg")}
    dataset = read_files(files | make_images("train/a.jpg", "train/b.jpg"))
    assert get_contents(dataset) == {"train/a.jpg": ["train", CAT], "train/b.jpg": ["val", CAT]}


def test_coco_resolves_windows_path_among_same_stem_images(read_files):
    files = {"a.json": make_coco(r"night\1.jpg")} | make_images("day/1.jpg", "night/1.jpg")
    assert get_contents(read_files(files)) == {"night/1.jpg": [CAT]}


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        ({"category_id": 99}, "box of an unknown class"),
        ({"image_id": 99}, "missing image"),
        ({"bbox": [5, 5, 0, 9]}, "empty box"),
        ({"bbox": []}, "empty box"),
    ],
)
def test_coco_reports_invalid_annotation_and_keeps_others(read_files, changes, kind):
    files = {"a.json": make_coco("a.jpg", "b.jpg", **changes)} | make_images("a.jpg", "b.jpg")
    dataset = read_files(files)
    assert get_issue_kinds(dataset)["a.json"].startswith(kind)
    assert get_contents(dataset) == {"a.jpg": [CAT], "b.jpg": []}


def test_coco_reports_conflicting_labels_for_one_image(read_files):
    files = {"a.json": make_coco("a.jpg"), "b.json": make_coco("a.jpg", category_id=3)}
    assert "different labels" in get_issue_kinds(read_files(files | {"a.jpg": IMAGE}))["b.json"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (json.dumps(make_coco("a.jpg"))[:45], "Invalid JSON"),
        (json.dumps(make_coco("a.jpg", bbox=[1, 2, 3])), r"annotations\.0\.bbox"),
        (json.dumps(make_coco("a.jpg", "b.jpg")).replace('"id": 1,', '"id": 0,'), "have id 0"),
    ],
    ids=["truncated", "short box", "duplicate id"],
)
def test_coco_error_names_invalid_file(read_files, text, reason):
    with pytest.raises(DataError, match=rf"a\.json is not valid COCO JSON.*{reason}"):
        read_files({"a.json": text, "a.jpg": IMAGE})


@pytest.mark.parametrize(
    "files",
    [
        {"a/l.json": make_coco("0.jpg", "1.jpg")} | make_images("a/0.jpg", "b/1.jpg"),
        {"l.json": make_coco("a/0.jpg", "c/0.jpg")} | make_images("a/0.jpg", "b/0.jpg"),
    ],
)
def test_coco_never_assigns_labels_of_missing_image_to_same_stem(read_files, files):
    dataset = read_files(files)
    assert get_contents(dataset) == {"a/0.jpg": [CAT]}
    assert get_issue_kinds(dataset)["l.json"] == "missing image"


def test_coco_reports_unlisted_images(read_files):
    dataset = read_files({"a.json": make_coco("a.jpg")} | make_images("a.jpg", "b.jpg"))
    assert get_issue_kinds(dataset) == {"b.jpg": "image in no label file, skipped"}


def test_coco_rejects_normalized_boxes(read_files):
    with pytest.raises(DataError, match="smaller than a pixel"):
        read_files({"a.json": make_coco("a.jpg", bbox=[0.1, 0.1, 0.5, 0.5]), "a.jpg": IMAGE})


def test_coco_keeps_category_id_of_class_named_as_roboflow_supercategory(read_files):
    categories = [
        {"id": 0, "name": "cat", "supercategory": "none"},
        {"id": 17, "name": "cat", "supercategory": "cat"},
    ]
    dataset = read_files({"a.json": make_coco("a.jpg", categories=categories), "a.jpg": IMAGE})
    assert (dataset.category_ids, dataset.issues) == ((17,), [])


def test_coco_reads_cvat_subsets_with_same_file_names(read_files):
    files = {
        "annotations/instances_day.json": make_coco("1.jpg"),
        "annotations/instances_night.json": make_coco("1.jpg", category_id=3),
    }
    dataset = read_files(files | make_images("images/day/1.jpg", "images/night/1.jpg"))
    assert get_contents(dataset) == {
        "images/day/1.jpg": [CAT],
        "images/night/1.jpg": [("größe", *CAT[1:])],
    }


def test_coco_reads_keypoint_file_if_there_is_no_other(read_files):
    files = {"annotations/person_keypoints_default.json": make_coco("a.jpg"), "images/a.jpg": IMAGE}
    assert get_contents(read_files(files)) == {"images/a.jpg": [CAT]}

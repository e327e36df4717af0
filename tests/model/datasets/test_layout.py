import pytest

from helpers.datasets import (
    CAT,
    IMAGE,
    YOLO_LINE,
    get_contents,
    get_issue_kinds,
    get_split_stems,
    make_yolo_files,
)
from yolomodel.errors import DataError

MANIFEST = "train: images/day\nval: images/night\nnames: [cat]\n"
EXPECTED_SPLITS = {"train": ["a"], "val": ["b"]}


def make_split_files(prefix="", stems="ab"):
    return make_yolo_files(
        f"{prefix}images/day/{stems[0]}.jpg", f"{prefix}images/night/{stems[1]}.jpg"
    )


@pytest.mark.parametrize(
    "prefix", ["", "./", "../", "../datasets/pets/", "/content/pets/", "C:\\Users\\me\\pets\\"]
)
@pytest.mark.parametrize("layout", ["images/{}", "{}/images"])
def test_manifest_paths_of_another_machine_resolve(read_files, layout, prefix):
    day, night, absent = map(layout.format, ("day", "night", "absent"))
    manifest = f"train: {prefix}{day}\nval: {prefix}{night}\ntest: {prefix}{absent}\nnames: [cat]"
    dataset = read_files(
        {"data.yaml": manifest} | make_yolo_files(f"{day}/1.jpg", f"{night}/1.jpg")
    )
    assert get_contents(dataset) == {f"{day}/1.jpg": ["train", CAT], f"{night}/1.jpg": ["val", CAT]}
    assert get_issue_kinds(dataset) == {"data.yaml": "split path not found"}


def test_manifest_paths_ignore_case(read_files):
    manifest = {"data.yaml": "Train: images/Day\nValidation: images/Night\nnames: [cat]"}
    assert get_split_stems(read_files(manifest | make_split_files())) == EXPECTED_SPLITS


@pytest.mark.parametrize("path", [".", "data.yaml"])
@pytest.mark.parametrize("base", ["v2", "./v2/", "../datasets/pets/v2", "D:\\pets\\v2"])
def test_manifest_path_key_selects_one_version(read_files, base, path):
    files = make_split_files("v1/", "xy") | make_split_files("v2/")
    files |= make_yolo_files("v1/images/test/z.jpg") | {"data.yaml": f"path: {base}\n{MANIFEST}"}
    dataset = read_files(files, path)
    assert get_split_stems(dataset) == EXPECTED_SPLITS
    assert len(dataset.samples) == 2


@pytest.mark.parametrize("path", ["config", "config/pets.yaml"])
@pytest.mark.parametrize("base", ["../pets", "{}/pets"])
def test_manifest_reaches_images_outside_its_directory(read_files, tmp_path, base, path):
    manifest = {"config/pets.yaml": f"path: {base.format(tmp_path)}\n{MANIFEST}"}
    dataset = read_files(manifest | make_split_files("pets/"), path)
    assert get_split_stems(dataset) == EXPECTED_SPLITS
    assert dataset.issues == []


def test_manifest_in_copied_dataset_resolves_to_copy(read_files, tmp_path):
    manifest = {"copy/data.yaml": f"path: {tmp_path}/original\n{MANIFEST}"}
    files = manifest | make_split_files("copy/") | make_split_files("original/", "xy")
    assert get_split_stems(read_files(files, "copy")) == EXPECTED_SPLITS


@pytest.mark.parametrize("path", [".", "cfg/pets.data"])
def test_darknet_data_file_names_lists_and_classes(read_files, path):
    files = {
        "cfg/pets.data": "classes= 1\ntrain  = data/1.txt\nvalid=data/test.txt\nnames=data/p.names",
        "data/1.txt": "data/obj/a.jpg",
        "data/test.txt": "data/obj/b.jpg",
        "data/p.names": "cat",
        "data/coco.names": "person",
    }
    dataset = read_files(files | make_yolo_files("data/obj/a.jpg", "data/obj/b.jpg"), path)
    assert get_split_stems(dataset) == EXPECTED_SPLITS
    assert dataset.classes == ("cat",)
    assert dataset.issues == []


def test_manifest_split_may_mix_directories_and_lists(read_files):
    manifest = "train: [images/day, more.txt]\nval: images/night\nnames: [cat]"
    files = {"data.yaml": manifest, "more.txt": "./images/c.jpg"} | make_yolo_files("images/c.jpg")
    dataset = read_files(files | make_split_files())
    assert get_split_stems(dataset) == {"train": ["a", "c"], "val": ["b"]}


@pytest.mark.parametrize("value", ["", "null", "~", "''", "[]", "# optional"])
def test_manifest_accepts_empty_test_key(read_files, value):
    assert read_files({"data.yaml": f"{MANIFEST}test: {value}"} | make_split_files()).issues == []


def test_manifest_with_preferred_name_wins_and_other_is_reported(read_files):
    files = {"data.yaml": MANIFEST, "all.yaml": "train: images\nnames: [cat]", "net.yaml": "nc: 80"}
    dataset = read_files(files | make_split_files())
    assert get_split_stems(dataset) == EXPECTED_SPLITS
    assert list(get_issue_kinds(dataset)) == ["all.yaml"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data.yaml": "train: moved\ntest: gone\nnames: [cat]"}, "cannot be distinguished"),
        ({"data.yaml": "names: obj.names"}, "`names` must be a list"),
        ({"data.yaml": "names: [cat"}, "cannot parse"),
        ({"data.yaml": "names: [cat]\ntrain: {a: b}"}, "invalid `train`"),
        ({"a/data.yaml": "names: [cat]", "b/data.yaml": "names: [car]"}, "different classes"),
        ({"a.yaml": "names: [cat]", "b.yaml": "names: [car]"}, "different classes"),
        ({}, "YOLO labels without a data.yaml"),
    ],
)
def test_manifest_that_would_mislead_is_rejected(read_files, files, message):
    with pytest.raises(DataError, match=message):
        read_files(files | make_yolo_files("images/1.jpg"))


def test_manifest_in_subdirectory_resolves_paths_of_another_machine(read_files):
    manifest = {"config/data.yaml": MANIFEST.replace("images/", "/content/pets/images/")}
    assert get_split_stems(read_files(manifest | make_split_files())) == EXPECTED_SPLITS


def test_manifest_search_ignores_unrelated_files(read_files):
    files = {"data.yaml": MANIFEST, "chart.yaml": "a: {{ b", "net.onnx.data": bytes(range(256))}
    assert read_files(files | make_split_files()).issues == []


@pytest.mark.parametrize(
    "manifest",
    [MANIFEST.replace(" ", "\xa0"), MANIFEST.replace(" ", "\t"), MANIFEST.partition("names")[0]],
    ids=["no-break spaces", "tabs", "no names"],
)
def test_manifest_variant_defines_splits(read_files, manifest):
    dataset = read_files({"data.yaml": manifest, "classes.txt": "cat"} | make_split_files())
    assert get_split_stems(dataset) == EXPECTED_SPLITS


def test_manifest_without_content_is_reported(read_files):
    dataset = read_files({"obj.data": "", "obj.names": "cat"} | make_split_files())
    assert list(get_issue_kinds(dataset)) == ["obj.data"]


def test_manifest_paths_of_another_machine_match_directory_of_any_name(read_files):
    manifest = {"data.yaml": "train: /content/pets/day\nval: /content/pets/night\nnames: [cat]"}
    dataset = read_files(manifest | make_yolo_files("day/images/a.jpg", "night/images/b.jpg"))
    assert get_contents(dataset) == {
        "day/images/a.jpg": ["train", CAT],
        "night/images/b.jpg": ["val", CAT],
    }


@pytest.mark.parametrize("run_directory", ["detect", "val/exp2"])
def test_ultralytics_predictions_are_not_labels(read_files, run_directory):
    files = {
        "data.yaml": MANIFEST,
        "images/night/background.jpg": IMAGE,
        f"runs/{run_directory}/labels/background.txt": YOLO_LINE,
    }
    dataset = read_files(files | make_split_files())
    assert get_contents(dataset)["images/night/background.jpg"] == ["val"]
    assert "output directory of Ultralytics, skipped" in get_issue_kinds(dataset).values()

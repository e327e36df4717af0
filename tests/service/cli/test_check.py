import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from helpers.datasets import make_yolo_files, write_files
from yoloserve.cli.app import app

CASE_NAMES = """
    background-directory-under-train blank-line-in-names cvat-xml empty-names-file
    image-copies-beside-labels labelme names-in-windows-1250 obj-data-names-its-lists
    percent-encoded-label-names score-and-track-columns score-column
    validation-list-inside-train-directory yaml-class-count-without-names yaml-null-test
    yaml-path-key yaml-val-is-train
""".split()  # noqa: SIM905
FILES = {"classes.txt": "cat\ndog"} | make_yolo_files("a.jpg", "b.jpg", "c.jpg")


def run_check(*arguments):
    return CliRunner().invoke(app, ["check", *map(str, arguments)])


@pytest.mark.parametrize("name", CASE_NAMES)
def test_check_json_gives_expected_result(data, name):
    directory = data.parent / "cases/datasets" / name
    expected = json.loads((directory / "expected.json").read_text())
    result = run_check(directory / "data", "--json")
    assert result.exit_code == 0
    document = json.loads(result.stdout)
    messages = [issue["message"] for issue in document["issues"]]
    actual = {"classes": document["classes"], "no_issues": not messages, "splits": {}, "boxes": {}}
    for image in document["images"]:
        stem = Path(image["path"]).stem
        actual["splits"].setdefault(image["split"], []).append(stem)
        actual["boxes"][stem] = [[box["label"], box["box"]] for box in image["boxes"]]

    if text := expected.pop("message", None):
        assert any(text in message for message in messages)
    is_reported = (text := expected.pop("or_message", None)) and any(text in m for m in messages)
    assert is_reported or {key: actual[key] for key in expected} == expected


def test_check_prints_counts_box_sizes_and_issues(tmp_path):
    write_files(tmp_path, FILES)
    output = " ".join(run_check(tmp_path).stdout.split())
    assert "YOLO, 3 images, 2 classes val is held out" in output
    assert "images 2 1 0 background images 0 0 0 boxes 2 1 0 cat 2 1 0 dog 0 0 0" in output
    assert "in the image 40 40 40 40 40 at 416x416 83 83 83 83 83" in output
    assert "no image shows 'dog'" in output


def test_check_advises_tiling_for_small_boxes(tmp_path):
    write_files(tmp_path, FILES | dict.fromkeys(["a.txt", "b.txt", "c.txt"], "0 .5 .5 .01 .02"))
    assert "train --tile" in run_check(tmp_path).stdout


def test_check_reports_dataset_that_cannot_be_trained_on(tmp_path):
    write_files(tmp_path, {"classes.txt": "cat"} | make_yolo_files("test/a.jpg"))
    assert "cannot be trained on" in run_check(tmp_path).stdout


def test_check_draws_boxes_on_sample_images(tmp_path):
    write_files(tmp_path / "data", FILES)
    run_check(tmp_path / "data", "-o", tmp_path / "previews")
    previews = sorted((tmp_path / "previews").iterdir())
    assert [path.name for path in previews] == ["train-1-a.jpg", "train-2-c.jpg", "val-1-b.jpg"]
    original = np.asarray(Image.open(tmp_path / "data/a.jpg"), float)
    difference = np.abs(np.asarray(Image.open(previews[0])) - original)
    assert difference[69:71, 80:120].mean() > 5 * difference[80:].mean()


def test_check_json_exits_1_with_reason_for_unreadable_dataset(tmp_path):
    result = run_check(tmp_path, "--json")
    assert result.exit_code == 1
    assert "no labeled images" in json.loads(result.stdout)["issues"][0]["message"]

"""The toy model is scored against its own detections, so the right results are known."""

import json
import shutil

import onnx
import pytest
from typer.testing import CliRunner

from helpers.constants import TOY_CLASSES
from helpers.evaluation import write_self_labeled_dataset
from yolomodel import Options
from yolomodel.datasets import read_dataset
from yolomodel.datasets.fingerprint import compute_fingerprint
from yolomodel.errors import DataError, OptionError
from yolomodel.metadata import read_model
from yoloserve.cli.app import app


def run_eval(*arguments):
    arguments = ["eval", *map(str, arguments), "--device", "cpu", "--precision", "fp32"]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def run_eval_json(*arguments, trial_image_count=0):
    return json.loads(run_eval(*arguments, "--json", "--trial-images", trial_image_count).stdout)


def update_metadata(model_path, output_path, **fields):
    graph, metadata = read_model(model_path)
    metadata.model_copy(update=fields).write_to_graph(graph)
    onnx.save(graph, output_path)
    return output_path


def record_training_images(model_path, output_path, samples):
    train_images = compute_fingerprint(TOY_CLASSES, samples, []).train_images
    return update_metadata(model_path, output_path, train_images=train_images)


@pytest.fixture(scope="module")
def dataset_path(toy, tmp_path_factory):
    splits = {"train": 3, "val": 4, "test": 10}
    return write_self_labeled_dataset(toy, tmp_path_factory.mktemp("dataset"), splits)


def test_eval_json_scores_test_split(toy, dataset_path):
    result = run_eval_json(toy, dataset_path)
    settings = [result[key] for key in ("model", "device", "precision", "split", "pictures")]
    assert settings == ["toy", "cpu", "fp32", "test", 10]
    for scores in (result, *result["classes"].values()):
        assert [scores[key] for key in ("ap", "ap50", "voc_map", "voc07_map")] == [1] * 4
    box_count = sum(len(sample.boxes) for sample in read_dataset(dataset_path).get_split("test"))
    assert sum(scores["boxes"] for scores in result["classes"].values()) == box_count
    kinds = ["localization", "classification", "both", "duplicate", "background", "missed"]
    assert {kind: total["ap50_gain"] for kind, total in result["errors"].items()} == dict.fromkeys(
        kinds, 0
    )
    assert result["errors"]["missed"]["count"] == 0


def test_eval_warns_of_serving_thresholds_and_recommends_tune(toy, dataset_path, caplog):
    """The labels are the detections from 0.3, and serving reports those from 0.25."""
    result = run_eval_json(toy, dataset_path)
    assert result["serving"]["recall"] == 1
    assert result["serving"]["precision"] < 0.6
    [action] = result["actions"]
    assert action["kind"] == "thresholds"
    assert 0.2 < action["f1_gain"] <= 1 - result["serving"]["f1"]
    assert "the serving thresholds give an F1 of" in caplog.text


def test_eval_prints_tables_then_actions(toy, dataset_path):
    lines = run_eval(toy, dataset_path, "--split", "val", "--trial-images", 0).stdout.splitlines()
    assert lines[0].startswith("toy in fp32 on cpu: 4 images (val)")
    assert lines[0].endswith("at most 100 detections per image")
    assert any(line.strip().startswith(TOY_CLASSES[2]) for line in lines)
    assert "yoloserve tune" in lines[-1]


def test_eval_attributes_each_miss_to_verdict_and_anchor(toy, tmp_path):
    options = Options(confidence=0.2, max_detections=1000)
    result = run_eval_json(toy, write_self_labeled_dataset(toy, tmp_path, {"test": 2}, options))
    classes = result["classes"].values()
    miss_count = round(sum(item["boxes"] * (1 - item["recall"]) for item in classes))
    misses = result["misses"]
    assert next(iter(misses["verdicts"])) == "low_confidence"
    assert sum(misses["verdicts"].values()) == miss_count > 0
    assert sum(anchor["missed"] for anchor in misses["anchors"]) == miss_count
    assert sum(a["boxes"] for a in misses["anchors"]) == sum(item["boxes"] for item in classes)


def test_eval_limit_follows_dense_images(toy, tmp_path):
    options = Options(confidence=0.01, max_detections=300)
    result = run_eval_json(toy, write_self_labeled_dataset(toy, tmp_path, {"test": 1}, options))
    assert (result["max_detections"], result["ap50"]) == (500, 1)


def test_eval_warns_of_more_detections_than_serving_returns(toy, tmp_path, caplog):
    write_self_labeled_dataset(toy, tmp_path, {"test": 1}, Options(confidence=0.01))
    model_path = update_metadata(toy, tmp_path / "model.onnx", thresholds=(0.01,) * 3)
    run_eval_json(model_path, tmp_path)
    assert "1 of the images reach the default limit of 300" in caplog.text


def test_eval_reports_class_that_model_lacks(toy, tmp_path, caplog):
    names = ["person", "yak", TOY_CLASSES[2]]
    result = run_eval_json(toy, write_self_labeled_dataset(toy, tmp_path, {"test": 4}, names=names))
    assert result["classes"]["yak"]["ap50"] == 0
    assert result["misses"]["verdicts"] == {"unknown_class": result["classes"]["yak"]["boxes"]}
    assert "the model lacks these classes, which score 0: yak" in caplog.text


def test_eval_measures_gain_of_tiling(toy, tmp_path):
    options = Options(tile="auto")
    write_self_labeled_dataset(toy, tmp_path, {"test": 2}, options, size=(260, 150))
    whole = run_eval_json(toy, tmp_path, trial_image_count=20)
    tiled = run_eval_json(toy, tmp_path, "--tile", "auto")
    [action] = (action for action in whole["actions"] if action["kind"] == "tile")
    assert (whole["tile"], tiled["tile"]) == (None, "auto")
    assert tiled["serving"]["f1"] == 1
    assert action["ap50_gain"] == pytest.approx(tiled["ap50"] - whole["ap50"])
    assert action["f1_gain"] == pytest.approx(tiled["serving"]["f1"] - whole["serving"]["f1"])
    limited = run_eval_json(toy, tmp_path, trial_image_count=2)
    image_counts = {trial["kind"]: trial["image_count"] for trial in limited["trials"]}
    assert (action["image_count"], image_counts["tile"], image_counts["size"]) == (2, 1, 2)


def test_eval_measures_gain_of_input_size(toy, dataset_path):
    result = run_eval_json(toy, dataset_path, trial_image_count=10)
    larger = run_eval_json(toy, dataset_path, "--size", 160)
    [trial] = (trial for trial in result["trials"] if trial["kind"] == "size")
    assert "--size 160" in trial["description"]
    assert trial["ap50_gain"] == pytest.approx(larger["ap50"] - 1)
    assert trial not in result["actions"]


def test_eval_recommends_nms_setting_of_labels(toy, tmp_path):
    write_self_labeled_dataset(toy, tmp_path, {"test": 3}, Options(confidence=0.25, agnostic=True))
    result = run_eval_json(toy, tmp_path, trial_image_count=3)
    [action] = (action for action in result["actions"] if action["kind"] == "nms")
    assert "agnostic=true" in action["description"]
    assert action["f1_gain"] == pytest.approx(1 - result["serving"]["f1"])


def test_eval_skips_trained_images_in_held_out_split(toy, dataset_path, tmp_path, caplog):
    samples = read_dataset(dataset_path).get_split("test")[:7]
    model_path = record_training_images(toy, tmp_path / "model.onnx", samples)
    result = run_eval_json(model_path, dataset_path)
    assert (result["pictures"], result["trained_images"]) == (3, 0)
    assert "skipping 7 of the 10 images" in caplog.text
    result = run_eval_json(model_path, dataset_path, "--split", "all")
    assert (result["pictures"], result["trained_images"]) == (17, 7)


def test_eval_rejects_split_without_held_out_image(toy, dataset_path, tmp_path):
    samples = read_dataset(dataset_path).get_split("val")
    model_path = record_training_images(toy, tmp_path / "model.onnx", samples)
    with pytest.raises(DataError, match="trained on all 4 images"):
        run_eval(model_path, dataset_path, "--split", "val")


def test_eval_scores_only_held_out_image_if_val_names_training_directory(toy, tmp_path):
    write_self_labeled_dataset(toy, tmp_path, {"train": 8})
    config = {"train": "images/train", "val": "images/train", "names": TOY_CLASSES}
    (tmp_path / "data.yaml").write_text(json.dumps(config))
    result = run_eval_json(toy, tmp_path)
    assert (result["split"], result["pictures"]) == ("val", 1)


def test_eval_report_replaces_only_earlier_report(toy, dataset_path, tmp_path):
    for split in ("test", "val"):
        assert run_eval_json(toy, dataset_path, "--split", split, "--report", tmp_path / "report")
    assert "4 images (val)" in (tmp_path / "report/index.html").read_text()
    shutil.copy(dataset_path / "classes.txt", tmp_path / "index.html")
    with pytest.raises(OptionError, match="is not a report"):
        run_eval(toy, dataset_path, "--report", tmp_path)


@pytest.mark.parametrize("tile", ["large", "8"])
def test_eval_rejects_invalid_tile(toy, dataset_path, tile):
    with pytest.raises(OptionError, match="tile"):
        run_eval(toy, dataset_path, "--tile", tile)


def test_eval_default_trials_continue_past_pilot_only_if_they_gain(toy, tmp_path):
    write_self_labeled_dataset(toy, tmp_path, {"test": 10}, Options(tile="auto"), size=(260, 150))
    trials = json.loads(run_eval(toy, tmp_path, "--json").stdout)["trials"]
    image_counts = {trial["kind"]: trial["image_count"] for trial in trials}
    assert image_counts == {"thresholds": 10, "nms": 10, "tile": 10, "size": 8}


def test_eval_rejects_split_without_boxes(toy, tmp_path):
    write_self_labeled_dataset(toy, tmp_path, {"train": 1, "test": 1})
    (tmp_path / "labels/test/2.txt").write_text("")
    with pytest.raises(DataError, match="no boxes to score against"):
        run_eval(toy, tmp_path)

"""Whole runs, with a dataset and a network that are small enough to train in seconds."""

import csv
import json
import logging
import shutil
import subprocess
import sys
import time
from unittest.mock import Mock

import filelock
import numpy as np
import pytest
import torch
from PIL import Image

from yolomodel import Detector, hardware
from yolomodel.datasets import read_dataset
from yolomodel.datasets.fingerprint import find_trained_samples
from yolomodel.errors import DeviceError, TrainingError
from yolomodel.evaluation.metrics import evaluate_detector
from yolomodel.metadata import read_model
from yolomodel.modeling.checkpoint import BEST_FILENAME, LAST_FILENAME, load_checkpoint
from yolomodel.training import TrainingOptions, run_directory, train
from yolomodel.training import run as run_module

EPOCHS = 40


def make_arguments(dataset, cfg, run, epochs=EPOCHS):
    options = ["--cfg", cfg, "--epochs", epochs, "--learning-rate", 0.01, "--device", "cpu"]
    return ["-m", "yoloserve", "train", *map(str, [dataset, "-o", run, *options])]


def run_python(*arguments):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def read_metrics(run):
    return list(csv.DictReader((run / "metrics.csv").read_text().splitlines()))


def read_weights(run):
    return load_checkpoint(run / LAST_FILENAME).model.network.state_dict()


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def finished_run(squares, cfg, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "first run"
    assert "next: yoloserve serve" in run_python(*make_arguments(squares, cfg, run)).stderr
    return run


@pytest.fixture
def mock_finalize(monkeypatch):
    mock = Mock()
    monkeypatch.setattr(run_module, "finalize_run", mock)
    return mock


@pytest.fixture(scope="module")
def large_images(squares, tmp_path_factory):
    """The squares, 16 to an image. The model's input shows each one 6 pixels wide."""
    directory = tmp_path_factory.mktemp("large")
    rng = np.random.default_rng(0)
    samples = read_dataset(squares).samples
    for image_index in range(6):
        image = Image.new("RGB", (256, 256))
        lines = []
        for cell_index, sample_index in enumerate(rng.integers(len(samples), size=16)):
            sample = samples[sample_index]
            origin = (cell_index % 4 * 64, cell_index // 4 * 64)
            image.paste(Image.open(sample.path), origin)
            for box, class_id in zip(sample.boxes, sample.class_ids, strict=True):
                x1, y1, x2, y2 = (box + origin * 2) / 256
                lines.append(f"{class_id} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}")
        image.save(directory / f"{image_index}.png")
        (directory / f"{image_index}.txt").write_text("\n".join(lines))
    (directory / "classes.txt").write_text("röt\nblue $^$\n", "utf-8")
    return directory


def test_train_exports_accurate_calibrated_model(finished_run, squares):
    dataset = read_dataset(squares)
    with Detector(finished_run / "model.onnx", "cpu") as detector:
        scores = evaluate_detector(detector, dataset.samples, dataset.classes)
    metadata = detector.metadata
    assert (metadata.name, metadata.classes) == ("first run", ("röt", "blue $^$"))
    assert (metadata.category_ids, metadata.loss) == ((3, 17), "ciou")
    assert metadata.int8 is not None
    assert scores.get_means()["ap50"] > 0.8


def test_train_stores_tuned_thresholds_and_writes_validation_report(finished_run, squares):
    _, metadata = read_model(finished_run / "model.onnx")
    assert len(metadata.thresholds) == 2
    assert load_checkpoint(finished_run / BEST_FILENAME).model.thresholds == metadata.thresholds
    assert "röt" in (finished_run / "report/index.html").read_text("utf-8")
    dataset = read_dataset(squares)
    trained_samples = find_trained_samples(dataset.samples, metadata.train_images)
    assert [s.path for s in trained_samples] == [s.path for s in dataset.get_split("train")]


def test_train_writes_metrics_plots_and_dataset_issues(finished_run):
    rows = read_metrics(finished_run)
    assert [int(row["epoch"]) for row in rows] == list(range(1, EPOCHS + 1))
    assert float(rows[-1]["objectness_loss"]) < float(rows[0]["objectness_loss"]) / 2
    for name in ("curves.png", "precision-recall.png", "batch-1.jpg"):
        with Image.open(finished_run / name) as image:
            assert image.entropy() > 0.5
    assert "missing.png" in (finished_run / "problems.txt").read_text("utf-8")


def test_resume_after_kill_reaches_same_weights(
    finished_run, squares, cfg, tmp_path, mock_finalize
):
    command = [sys.executable, *make_arguments(squares, cfg, tmp_path)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (
            (tmp_path / "metrics.csv").exists() and len(read_metrics(tmp_path)) > EPOCHS // 4
        ):
            time.sleep(0.02)
        process.kill()
    assert 0 < len(load_checkpoint(tmp_path / LAST_FILENAME).progress["history"]) < EPOCHS
    train(squares, tmp_path, resume=True, device="cpu")
    assert len(read_metrics(tmp_path)) == EPOCHS
    torch.testing.assert_close(read_weights(tmp_path), read_weights(finished_run))


def test_train_uses_loader_workers_in_script_without_main_guard(squares, cfg, tmp_path):
    script = tmp_path / "no_main_guard.py"
    script.write_text(
        "import os\n"
        "from yolomodel import hardware\n"
        "from yolomodel.training import run\n"
        "from yoloserve.cli import main\n"
        "run.finalize_run = lambda *_: None\n"
        f"hardware.{hardware.get_cpu_count.__name__} = lambda: 4\n"
        "os.register_at_fork(before=lambda: print('fork', flush=True))\n"
        "main()\n"
    )
    result = run_python(script, *make_arguments(squares, cfg, tmp_path / "run", epochs=1)[2:])
    assert "fork" in result.stdout
    assert len(read_metrics(tmp_path / "run")) == 1


def test_resume_of_finished_run_only_exports(finished_run, squares, tmp_path, mock_finalize):
    run = shutil.copytree(finished_run, tmp_path / "copy")
    options = TrainingOptions(loss="ciou")  # The run's default.
    assert train(squares, run, options, resume=True, device="cpu") is mock_finalize.return_value
    assert (run / BEST_FILENAME).read_bytes() == (finished_run / BEST_FILENAME).read_bytes()


@pytest.mark.parametrize(
    ("options", "resume", "message"),
    [
        (TrainingOptions(), False, "add --resume"),
        (TrainingOptions(epochs=1), True, f"started with epochs={EPOCHS}"),
        (TrainingOptions(batch_size=2), True, "started with batch=None, not 2"),
    ],
)
def test_train_never_overwrites_existing_run(finished_run, squares, options, resume, message):
    expected = read_files(finished_run)
    with pytest.raises(TrainingError, match=message):
        train(squares, finished_run, options, resume=resume, device="cpu")
    assert read_files(finished_run) == expected


def test_train_never_overwrites_concurrently_started_run(squares, cfg, tmp_path, monkeypatch):
    def read_dataset_during_other_run(path):
        (tmp_path / LAST_FILENAME).write_text("other run")
        return read_dataset(path)

    monkeypatch.setattr(run_module, "read_dataset", read_dataset_during_other_run)
    with pytest.raises(TrainingError, match="not empty"):
        train(squares, tmp_path, TrainingOptions(cfg=cfg), device="cpu")
    assert (tmp_path / LAST_FILENAME).read_text() == "other run"


def test_train_rejects_locked_directory(squares, cfg, tmp_path, monkeypatch):
    monkeypatch.setattr(run_directory, "_LOCK_TIMEOUT_SECONDS", 0)
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(TrainingError, match="another"):
        train(squares, tmp_path, TrainingOptions(cfg=cfg), device="cpu")


def test_resume_rejects_removed_image(finished_run, squares, tmp_path):
    dataset = shutil.copytree(squares, tmp_path / "dataset")
    (dataset / "1.png").unlink()
    with pytest.raises(TrainingError, match=r"cannot resume: .*train.* images"):
        train(dataset, finished_run, resume=True, device="cpu")


def test_resume_rejects_swapped_labels(finished_run, squares, tmp_path):
    dataset = shutil.copytree(squares, tmp_path / "dataset")
    content = json.loads((dataset / "labels.json").read_bytes())
    for annotation in content["annotations"]:
        annotation["category_id"] = {3: 17, 17: 3}[annotation["category_id"]]
    (dataset / "labels.json").write_text(json.dumps(content))
    with pytest.raises(TrainingError, match=r"cannot resume: .*röt"):
        train(dataset, finished_run, resume=True, device="cpu")


def test_train_stops_if_loss_is_not_finite(squares, cfg, tmp_path):
    options = TrainingOptions(cfg=cfg, epochs=2, learning_rate=1e30)
    with pytest.raises(TrainingError, match=r"finite.*lower --learning-rate"):
        train(squares, tmp_path, options, device="cpu")
    assert not (tmp_path / "model.onnx").exists()


def test_train_warns_about_small_boxes_and_model_that_learned_nothing(
    large_images, cfg, tmp_path, caplog
):
    options = TrainingOptions(cfg=cfg, epochs=1, learning_rate=1e-9)
    with caplog.at_level(logging.INFO, "yolomodel"):
        train(large_images, tmp_path, options, device="cpu")
    for expected in ("--tile", "learned nothing", "increase --epochs", "random weights"):
        assert expected in caplog.text
    assert "yoloserve serve" not in caplog.text


def test_train_with_tile_exports_model_that_tiles_by_default(
    finished_run, large_images, tmp_path, caplog
):
    options = TrainingOptions(source=str(finished_run), tile=64, epochs=3)
    model_path = train(large_images, tmp_path, options, device="cpu")
    assert read_model(model_path)[1].tile == 64
    assert "--tile" not in caplog.text
    dataset = read_dataset(large_images)
    with Detector(model_path, "cpu", "fp32") as detector:
        scores = evaluate_detector(detector, dataset.get_split("val"), dataset.classes)
    best_ap50 = max(float(row["ap50"]) for row in read_metrics(tmp_path))
    assert scores.get_means()["ap50"] == pytest.approx(best_ap50, abs=0.1)
    assert best_ap50 > 0.5


def test_train_fine_tunes_run_with_non_default_options(
    finished_run, squares, tmp_path, mock_finalize
):
    options = TrainingOptions(
        source=str(finished_run),
        size=(96, 64),
        resize="stretch",
        split="all",
        epochs=1,
        batch_size=3,
        mixup=1,
        flip=False,
        label_smoothing=False,
    )
    train(squares, tmp_path, options, device="cpu")
    model = load_checkpoint(tmp_path / BEST_FILENAME).model
    assert (model.network.architecture.size, model.resize) == ((96, 64), "stretch")
    assert float(read_metrics(tmp_path)[0]["ap50"]) > 0.2


def test_fine_tuned_model_records_training_images_of_both_runs(
    finished_run, squares, tmp_path, mock_finalize, caplog
):
    changed = shutil.copytree(squares, tmp_path / "changed")
    source_train, source_val = read_dataset(squares).get_training_splits()
    (changed / "train.txt").write_text("\n".join(sample.path.name for sample in source_val))
    (changed / "val.txt").write_text("\n".join(sample.path.name for sample in source_train[:3]))
    options = TrainingOptions(source=str(finished_run), epochs=1)
    train(changed, tmp_path / "run", options, device="cpu")
    train_images = load_checkpoint(tmp_path / "run" / BEST_FILENAME).model.train_images
    samples = [*source_train, *source_val]
    assert len(find_trained_samples(samples, train_images)) == len(samples)
    assert "3 of the 3 validation images are also training images" in caplog.text


def test_train_runs_in_two_processes_under_torchrun(squares, cfg, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    run_python(*launcher, *rendezvous, *make_arguments(squares, cfg, tmp_path, epochs=6))
    rows = read_metrics(tmp_path)
    assert load_checkpoint(tmp_path / LAST_FILENAME).progress["schedule"]["processes"] == 2
    assert float(rows[-1]["objectness_loss"]) < float(rows[0]["objectness_loss"])
    assert (len(rows), (tmp_path / "model.onnx").exists()) == (6, True)


def test_train_on_cuda_never_falls_back_to_cpu(squares, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(DeviceError, match="cannot use a GPU"):
        train(squares, tmp_path, device="cuda")

"""The speed of `yoloserve train` against a plain PyTorch loop, and its memory by dataset size."""

import csv
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import batched, islice
from pathlib import Path

import numpy as np
import psutil
import torch
import typer
from PIL import Image

from benchmarks import workloads
from benchmarks.results import Row, record_table
from yolomodel.datasets import read_dataset
from yolomodel.modeling.checkpoint import LAST_FILENAME, load_checkpoint
from yolomodel.ops.boxes import get_box_centers, get_box_sizes
from yolomodel.ops.resize import compute_resize_transform
from yolomodel.training.loss import compute_ciou_loss
from yolomodel.training.progress import Progress
from yolomodel.training.targets import GroundTruth, build_targets

_WARMUP_STEPS = 2


@dataclass(frozen=True, kw_only=True)
class _Measurement:
    images_per_second: float
    """In the last epoch."""
    peak_megabytes: float
    """Until the end of the last epoch."""


def measure_training(dataset_path: Path, run_directory: Path, *options: str) -> _Measurement:
    """Run `yoloserve train` on the CPU, until it starts to export."""
    arguments = ["train", str(dataset_path), "-o", str(run_directory), "--device=cpu", *options]
    command = [sys.executable, "-m", "yoloserve", *arguments]
    process = psutil.Popen(command, stderr=subprocess.PIPE, text=True)
    peak_kilobytes = 0
    for line in process.stderr:
        if line.startswith("exporting"):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak_kilobytes = int(status.partition("VmHWM:")[2].split()[0])
            process.kill()
    process.wait()
    *_, last_epoch = csv.DictReader((run_directory / "metrics.csv").read_text().splitlines())
    return _Measurement(
        images_per_second=float(last_epoch["pictures_per_second"]),
        peak_megabytes=peak_kilobytes / 1024,
    )


def measure_plain_loop(dataset_path: Path, run_directory: Path, step_count: int) -> float:
    """Return the images/s of a run's network and batch size in fp32, square and unaugmented."""
    checkpoint = load_checkpoint(run_directory / LAST_FILENAME)
    batch_size = Progress.model_validate(checkpoint.progress).schedule.batch_size
    network = checkpoint.model.network.train().requires_grad_()
    network.to(memory_format=torch.contiguous_format)
    input_size = network.architecture.size
    scales = network.architecture.get_scales()
    optimizer = torch.optim.AdamW(network.parameters(), 1e-4)
    batches = batched(read_dataset(dataset_path).samples, batch_size, strict=False)
    start_time = 0.0
    for step, samples in enumerate(islice(batches, _WARMUP_STEPS + step_count)):
        if step == _WARMUP_STEPS:
            start_time = time.monotonic()
        inputs = []
        ground_truths = []
        for sample in samples:
            transform = compute_resize_transform(sample.size, input_size, "letterbox")
            pixels = np.asarray(Image.open(sample.path).convert("RGB"))
            inputs.append(transform.apply_to_image(pixels))
            boxes = transform.to_input(sample.boxes)
            ground_truths.append(
                GroundTruth(boxes=boxes, class_ids=sample.class_ids, weights=np.ones(len(boxes)))
            )
        images = torch.from_numpy(np.stack(inputs)).permute(0, 3, 1, 2).contiguous()
        logits = network(images.permute(0, 2, 3, 1))  # The memory layout remains NCHW.
        optimizer.zero_grad()
        losses = compute_ciou_loss(logits, build_targets(ground_truths, scales, input_size, "ciou"))
        torch.autograd.backward(losses.mean(dim=0).sum())
        optimizer.step()
    return step_count * batch_size / (time.monotonic() - start_time)


def _write_enlarged_dataset(dataset_path: Path, directory: Path) -> Path:
    """Write a YOLO dataset with each training image ten times, and each validation image once."""
    dataset = read_dataset(dataset_path)
    for split, copy_count in (("train", 10), ("val", 1)):
        for kind in ("images", "labels"):
            (directory / kind / split).mkdir(parents=True)
        for index, sample in enumerate(dataset.get_split(split) * copy_count):
            (directory / f"images/{split}/{index}.jpg").symlink_to(sample.path)
            boxes = sample.boxes / (sample.size * 2)
            rows = np.column_stack([sample.class_ids, get_box_centers(boxes), get_box_sizes(boxes)])
            np.savetxt(directory / f"labels/{split}/{index}.txt", rows, "%g")
    (directory / "classes.txt").write_text("\n".join(dataset.classes))
    return directory


def main(steps: int = 20) -> None:
    """Train yolov3-tiny and the default ResNet on BCCD, on the CPU."""
    dataset_path = workloads.get_data_directory() / "bccd"
    tiny_options = ("--from", str(workloads.get_data_directory() / "darknet/yolov3-tiny.weights"))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        speed_rows: list[Row] = []
        for network, options in (("yolov3-tiny", tiny_options), ("resnet18", ())):
            result = measure_training(dataset_path, directory / network, *options, "--epochs=3")
            plain_rate = measure_plain_loop(dataset_path, directory / network, steps)
            speed_rows.append(
                {
                    "Network": network,
                    "Images/s": result.images_per_second,
                    "Plain loop, images/s": plain_rate,
                }
            )
        record_table("training/speed", speed_rows)
        # Both runs have the same step count, so that they use as many input sizes.
        enlarged_path = _write_enlarged_dataset(dataset_path, directory / "dataset")
        memory_rows: list[Row] = []
        for label, path, epochs in (("BCCD", dataset_path, 10), ("BCCD x 10", enlarged_path, 1)):
            step_options = ("--batch=4", f"--epochs={epochs}")
            result = measure_training(path, directory / label, *tiny_options, *step_options)
            memory_rows.append({"Dataset": label, "Peak memory, MB": result.peak_megabytes})
        record_table("training/memory", memory_rows)


if __name__ == "__main__":
    typer.run(main)

"""The metrics table, plots and batch previews in a run's directory."""

import csv
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from yolomodel.evaluation.metrics import RECALLS, Scores
from yolomodel.io.files import write_atomically
from yolomodel.training.data_loading import Batch
from yolomodel.visualization import draw_boxes

LOSS_COLUMNS = ("box_loss", "objectness_loss", "class_loss")
_CSV_COLUMNS = (
    "epoch",
    "seconds",
    "pictures_per_second",
    "learning_rate",
    *LOSS_COLUMNS,
    "ap",
    "ap50",
)
_MAX_LEGEND_ENTRIES = 20
_MAX_PREVIEW_IMAGES = 16
_PREVIEW_COLUMN_COUNT = 4


def write_metrics(history: Sequence[Mapping[str, float]], path: Path) -> None:
    """Write a row for each epoch. The scores are empty for epochs that were not validated."""
    with write_atomically(path) as temporary_path, temporary_path.open("w", newline="") as file:
        writer = csv.DictWriter(file, _CSV_COLUMNS)
        writer.writeheader()
        writer.writerows({key: f"{value:.5g}" for key, value in row.items()} for row in history)


def plot_curves(history: Sequence[Mapping[str, float]], path: Path) -> None:
    """Plot the losses and the validation scores by epoch."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = {"Training loss": LOSS_COLUMNS, "Validation": ("ap50", "ap")}
    for axes, (title, names) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for name in names:
            rows = [row for row in history if name in row]
            axes.plot([row["epoch"] for row in rows], [row[name] for row in rows], ".-", label=name)
        axes.set(title=title, xlabel="epoch", ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend()
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=100)


def plot_precision_recall(scores: Scores, path: Path) -> None:
    """Plot each class's curve at IoU 0.5."""
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    lines = [axes.plot(RECALLS, item.precision)[0] for item in scores.classes.values()]
    axes.set(title="Validation, at IoU 0.5", xlabel="recall", ylabel="precision")
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    if len(lines) <= _MAX_LEGEND_ENTRIES:
        labels = [f"{name} {item.ap50:.2f}" for name, item in scores.classes.items()]
        for text in figure.legend(lines, labels, loc="outside right upper").get_texts():
            text.set_parse_math(False)  # A class name may contain dollar signs.
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=100)


def draw_batch(batch: Batch, classes: Sequence[str], path: Path) -> None:
    """Draw the model inputs of a batch in a grid, with their ground-truth boxes."""
    image_count, height, width, _ = batch.images[:_MAX_PREVIEW_IMAGES].shape
    column_count = min(image_count, _PREVIEW_COLUMN_COUNT)
    grid = Image.new("RGB", (column_count * width, math.ceil(image_count / column_count) * height))
    for index in range(image_count):
        is_object = batch.targets.weights[index] > 0
        boxes = batch.targets.boxes[index, is_object].numpy()
        class_ids = batch.targets.class_ids[index, is_object].numpy()
        # The targets repeat a box for each of its positive anchors.
        boxes, first_indices = np.unique(boxes, axis=0, return_index=True)
        class_ids = class_ids[first_indices]
        captions = [classes[class_id] for class_id in class_ids]
        row, column = divmod(index, column_count)
        image = draw_boxes(batch.images[index].numpy(), boxes, class_ids, captions)
        grid.paste(image, (column * width, row * height))
    with write_atomically(path) as temporary_path:
        grid.save(temporary_path, quality=88)

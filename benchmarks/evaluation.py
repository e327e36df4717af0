"""How well `eval` finds label errors and `tune` chooses thresholds, and what `eval` costs."""

import random
import resource
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated
from xml.etree import ElementTree

import numpy as np
import typer

from benchmarks.results import record_table
from yolomodel import Detector
from yolomodel.datasets import read_dataset
from yolomodel.diagnostics.matching import MATCH_IOU
from yolomodel.evaluation.analysis import analyze_model
from yolomodel.evaluation.label_errors import find_label_errors
from yolomodel.evaluation.matching import match_detections
from yolomodel.evaluation.metrics import make_evaluation_options, match_detector, run_detector
from yolomodel.evaluation.report import write_report
from yolomodel.evaluation.thresholds import Counts
from yolomodel.evaluation.tuning import tune_model
from yolomodel.ops.boxes import compute_iou

app = typer.Typer(help=__doc__, add_completion=False)

_CORRUPTED_FRACTION = 0.05
_SMALL_IMAGE_COUNT = 300


@dataclass(frozen=True, kw_only=True)
class LabelChange:
    stem: str
    box: list[float]
    is_removed: bool


@app.command("corrupt")
def corrupt_labels(data: Path, output_directory: Path, seed: int = 0) -> list[LabelChange]:
    """Copy a VOC dataset, and remove or relabel 5% of its boxes, with equal probability."""
    shutil.copytree(data, output_directory, copy_function=shutil.copyfile)
    trees = {path: ElementTree.parse(path) for path in sorted(output_directory.rglob("*.xml"))}
    objects = [(path, item) for path, tree in trees.items() for item in tree.findall("object")]
    classes = sorted({item.findtext("name", "") for _, item in objects})
    rng = random.Random(seed)
    changes = []
    for path, item in rng.sample(objects, round(_CORRUPTED_FRACTION * len(objects))):
        if is_removed := rng.choice([True, False]):
            trees[path].getroot().remove(item)
        else:
            name = item.findall("name")[0]
            name.text = rng.choice([other for other in classes if other != name.text])
        box = [
            float(item.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax")
        ]
        changes.append(LabelChange(stem=path.stem, box=box, is_removed=is_removed))
    for path, tree in trees.items():
        tree.write(path)
    return changes


@app.command("label-errors")
def measure_label_errors(
    model: str, data: Path, seed_count: Annotated[int, typer.Option("--seeds")] = 6
) -> None:
    """For each seed of `corrupt`, count the changes among twice as many top suspects."""
    samples = read_dataset(data).samples
    with Detector(model) as detector:
        results = run_detector(detector, samples, make_evaluation_options(samples))
        detections = [result.detections for result in results]
    rows = []
    for seed in range(seed_count):
        with tempfile.TemporaryDirectory() as directory:
            changes = corrupt_labels(data, Path(directory, "data"), seed)
            dataset = read_dataset(Path(directory, "data"))
        matches = match_detections(dataset.samples, dataset.classes, detections)
        suspects = find_label_errors(matches)[: 2 * len(changes)]
        stems = np.array([samples[suspect.image_index].path.stem for suspect in suspects])
        iou = compute_iou(np.array([c.box for c in changes]), np.array([s.box for s in suspects]))
        is_same_image = np.array([[change.stem] for change in changes]) == stems
        is_found = ((iou >= MATCH_IOU) & is_same_image).any(axis=1)
        is_removed = np.array([change.is_removed for change in changes])
        rows.append(
            {
                "Seed": str(seed),
                "Changes found (%)": 100 * is_found.mean(),
                "Swapped labels (%)": 100 * is_found[~is_removed].mean(),
                "Removed labels (%)": 100 * is_found[is_removed].mean(),
            }
        )
    record_table("evaluation/label-errors", rows)


@app.command("thresholds")
def measure_thresholds(model: str, data: Path) -> None:
    """Tune on `val`, and compare the F1 on `test` with that of the best thresholds for `test`."""
    dataset = read_dataset(data)
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "tuned.onnx")
        result = tune_model(model, output_path, dataset.get_split("val"), dataset.classes)
    with Detector(model) as detector:
        matches = match_detector(detector, dataset.get_split("test"), dataset.classes)
    tuned_f1 = Counts.from_thresholds(matches, result.thresholds).f1
    best_f1 = Counts.from_candidate_thresholds(matches).f1.max(axis=1)
    rows = [
        {
            "Class": name,
            "Stored threshold": f"{result.thresholds[class_id]:g}",
            "Test F1": 100 * tuned_f1[class_id],
            "Best possible test F1": 100 * best_f1[class_id],
        }
        for class_id, name in enumerate(dataset.classes)
    ]
    record_table("evaluation/thresholds", rows)


@app.command("cost")
def measure_cost(model: str, data: Path) -> None:
    """Run `eval --trial-images 0 --report` on 300 images, then on all."""
    # Each run gets its own process: loading a second engine raises the peak memory by itself.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        rows = executor.map(partial(_run_analysis, model, data), (_SMALL_IMAGE_COUNT, None))
        record_table("evaluation/cost", list(rows))


def _run_analysis(model: str, data: Path, max_image_count: int | None) -> dict[str, float]:
    dataset = read_dataset(data)
    samples = dataset.samples[:max_image_count]
    start_time = time.process_time()
    analysis = analyze_model(model, samples, dataset.classes, split="all", trial_image_count=0)
    analysis_seconds = time.process_time() - start_time
    with tempfile.TemporaryDirectory() as directory:
        report_bytes = write_report(analysis, Path(directory)).stat().st_size
    return {
        "Images": len(samples),
        "eval (CPU s)": analysis_seconds,
        "With --report (CPU s)": time.process_time() - start_time,
        "Report (MB)": report_bytes / 1e6,
        "Peak memory (MiB)": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


if __name__ == "__main__":
    app()

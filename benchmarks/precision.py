"""The speedup of the default precision over fp32, and what it and dynamic shapes cost in AP."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks import servers, workloads
from benchmarks.load import run_closed_loop
from benchmarks.results import Row, record_table
from yolomodel import Detector
from yolomodel.datasets import read_dataset
from yolomodel.evaluation.metrics import evaluate_detector
from yolomodel.inference.engines.base import Precision
from yolomodel.inference.loading import start_scheduler

app = typer.Typer(help=__doc__, add_completion=False)

Model = Annotated[str, typer.Argument(help="tiny, starter, or the path of an exported model.")]


@app.command("speed")
def measure_speed(model: Model, seconds: int = 5, rounds: int = 3) -> None:
    """Serve a model in its default precision and in fp32, alternately."""
    path = _resolve_model(model)
    images = workloads.list_images()
    with (
        servers.run_yoloserve(path) as default,
        servers.run_yoloserve(path, "--precision", "fp32") as fp32,
    ):
        runs = [
            [run_closed_loop(server, images, seconds).rate for server in (default, fp32)]
            for _ in range(rounds)
        ]
    default_rate, fp32_rate = np.median(runs, axis=0)
    row = {
        "Model": Path(model).stem,
        "Default precision (images/s)": default_rate,
        "fp32 (images/s)": fp32_rate,
        "Ratio": default_rate / fp32_rate,
    }
    record_table(f"precision/speed/{Path(model).stem}", [row])


@app.command("accuracy")
def measure_accuracy(
    model: Model,
    data: Path,
    step: Annotated[int, typer.Option(help="Score every Nth image.", min=1)] = 1,
    square: Annotated[bool, typer.Option(help="Also score fp32 on square inputs.")] = True,
) -> None:
    """Score a model in its default precision and in fp32."""
    path = _resolve_model(model)
    dataset = read_dataset(data)
    samples = dataset.get_split("test" if "test" in dataset.declared_split_names else "all")[::step]
    title = f"{Path(model).stem} on {len(samples):,} images of {data.name}"

    def score_model(precision: Precision, *, is_square: bool = False) -> Row:
        scheduler = start_scheduler(path, precision=precision)
        if is_square:
            scheduler.config = replace(scheduler.config, dynamic_shapes=False)
        with Detector(scheduler) as detector:
            means = evaluate_detector(detector, samples, dataset.classes).get_means()
        return {
            title: scheduler.config.precision,
            "Input shape": "dynamic" if scheduler.config.dynamic_shapes else "square",
            "AP": 100 * means["ap"],
            "AP50": 100 * means["ap50"],
            "VOC mAP": 100 * means["voc_map"],
        }

    rows = [score_model("auto"), score_model("fp32")]
    if square:
        rows.append(score_model("fp32", is_square=True))
    record_table(f"precision/accuracy/{Path(model).stem}/{data.name}", rows)


def _resolve_model(model: str) -> Path:
    return Path(model) if Path(model).is_file() else workloads.prepare_model(model)


if __name__ == "__main__":
    app()

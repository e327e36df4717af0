"""`yoloserve anchors`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from yolomodel import model_zoo
from yolomodel.diagnostics.fit import (
    AnchorUsage,
    Comparison,
    compare_anchors,
    compute_input_box_sizes,
)
from yolomodel.errors import OptionError
from yolomodel.metadata import read_model
from yoloserve.cli.options import MODEL_HELP, Data, Json
from yoloserve.cli.tables import print_table


def analyze_anchors(
    data: Data,
    model: Annotated[str, typer.Option(help=MODEL_HELP)] = "starter",
    split: Annotated[str, typer.Option(help="The split whose boxes to use.")] = "all",
    plot: Annotated[Path, typer.Option(help="The output path of the plot.")] = Path("anchors.png"),
    seed: Annotated[int, typer.Option(min=0, help="The random seed of k-means.")] = 0,
    as_json: Json = False,
) -> None:
    """Show how well a model's anchors fit a dataset, and refit them with k-means."""
    from yolomodel.datasets import read_dataset
    from yolomodel.diagnostics.plot import plot_fit

    if plot.suffix.lower() not in (".png", ".jpg", ".svg", ".pdf"):
        raise OptionError(f"invalid --plot {plot}: expected a .png, .jpg, .svg or .pdf file")
    metadata = read_model(model_zoo.resolve_model_path(model))[1]
    dataset = read_dataset(data)
    dataset.log_issues()
    images = ((sample.size, sample.boxes[~sample.crowd]) for sample in dataset.get_split(split))
    box_sizes = compute_input_box_sizes(images, metadata.size, metadata.resize)
    comparison = compare_anchors(box_sizes, metadata.scales, seed)
    plot_fit(box_sizes, comparison, plot)
    if as_json:
        print(comparison.model_dump_json(indent=2))
        return
    input_size = "{}x{}".format(*metadata.size)
    print(f"{len(box_sizes):,} boxes, in pixels of {metadata.name}'s {input_size} input")
    _print_comparison(comparison)
    ascending_sizes = sorted(comparison.anchors, key=math.prod)
    cfg_anchors = ", ".join(f"{width:.0f},{height:.0f}" for width, height in ascending_sizes)
    print(f"For a cfg: anchors = {cfg_anchors}")
    print(*comparison.advice, f"The plot is in {plot}.", sep="\n")


def _print_comparison(comparison: Comparison) -> None:
    fits = (comparison.before, comparison.after)

    def format_cells(usage: AnchorUsage) -> list[object]:
        return ["{:g}x{:g}".format(*usage.anchor), usage.boxes]

    print_table(
        ["stride", "anchor", "boxes", "refitted", "boxes"],
        [
            [old.stride, *format_cells(old), *format_cells(new)]
            for old, new in zip(comparison.before.anchors, comparison.after.anchors, strict=True)
        ],
    )
    print_table(
        ["fit", "current", "refitted"],
        [
            ["mean best IoU", *(f"{item.mean_best_iou:.3f}" for item in fits)],
            *(
                [f"recall at IoU {threshold}", *(f"{item.recall[threshold]:.1%}" for item in fits)]
                for threshold in comparison.before.recall
            ),
            ["best possible recall", *(f"{item.best_possible_recall:.1%}" for item in fits)],
        ],
    )

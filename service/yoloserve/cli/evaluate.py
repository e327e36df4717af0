"""`yoloserve eval`."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from yolomodel.errors import OptionError
from yolomodel.inference.request import Tile
from yolomodel.metadata import read_model
from yolomodel.model_zoo import resolve_model_path
from yoloserve.cli.options import (
    Data,
    DeviceOption,
    Json,
    Model,
    PrecisionOption,
    SizeOption,
    parse_size,
)
from yoloserve.cli.tables import print_table
from yoloserve.schemas.parameters import parse_tile

if TYPE_CHECKING:
    from yolomodel.evaluation.analysis import Analysis

logger = logging.getLogger(__name__)


def evaluate(
    model: Model,
    data: Data,
    split: Annotated[
        str | None,
        typer.Option(help="By default the dataset's test split, else its val, else all images."),
    ] = None,
    report_directory: Annotated[
        Path | None, typer.Option("--report", metavar="DIR", help="Write DIR/index.html.")
    ] = None,
    tile: Annotated[
        str | None, typer.Option(metavar="N|auto|off", help="The tile size in image pixels.")
    ] = None,
    size: SizeOption = None,
    trial_image_count: Annotated[
        int | None,
        typer.Option(
            "--trial-images",
            min=0,
            help="Try other NMS settings, tiling and a larger input on this many images. "
            "By default, on a sample that grows with the dataset. 0 skips the trials.",
        ),
    ] = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    as_json: Json = False,
) -> None:
    """Score a model on labeled images through the serving pipeline, and explain its errors."""
    from yolomodel.datasets import read_dataset
    from yolomodel.evaluation.analysis import analyze_model
    from yolomodel.evaluation.report import check_report_directory, write_report
    from yolomodel.evaluation.serialization import serialize_analysis
    from yolomodel.evaluation.splits import select_samples
    from yolomodel.evaluation.summary import list_warnings

    if report_directory:
        check_report_directory(report_directory)
    model_path = resolve_model_path(model)
    metadata = read_model(model_path)[1]
    dataset = read_dataset(data)
    dataset.log_issues()
    selection = select_samples(dataset, metadata, split)
    analysis = analyze_model(
        model_path,
        selection.samples,
        dataset.classes,
        split=selection.split,
        trained_image_count=selection.trained_image_count,
        device=device,
        precision=precision,
        size=parse_size(size),
        tile=_parse_tile(tile),
        trial_image_count=trial_image_count,
    )
    if as_json:
        print(json.dumps(serialize_analysis(analysis), indent=2))
    else:
        _print_tables(analysis)
    for warning in list_warnings(analysis):
        logger.warning("warning: %s", warning)
    if not as_json:
        _print_actions(analysis)
    if report_directory:
        typer.echo(f"report: {write_report(analysis, report_directory)}", err=True)


def _parse_tile(text: str | None) -> Tile | None:
    try:
        return None if text is None else parse_tile(text)
    except ValueError as error:
        raise OptionError(f"invalid --tile {text!r}: {error}") from None


def _print_tables(analysis: Analysis) -> None:
    from yolomodel.evaluation.summary import build_tables, describe_settings

    print(describe_settings(analysis), end="\n\n")
    for table in build_tables(analysis).values():
        if table.rows:
            print(table.title)
            print_table(table.header, [row.cells for row in table.rows])


def _print_actions(analysis: Analysis) -> None:
    from yolomodel.evaluation.summary import describe_gain

    if analysis.actions:
        print("\nWhat would gain most")
    for number, action in enumerate(analysis.actions, 1):
        print(f"  {number}. {action.description}: {describe_gain(action)}")

"""`yoloserve tune`."""

import logging
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from yolomodel.errors import OptionError
from yolomodel.metadata import read_model
from yolomodel.model_zoo import resolve_model_path
from yoloserve.cli.options import Data, DeviceOption, Model, PrecisionOption
from yoloserve.cli.tables import print_table

if TYPE_CHECKING:
    from yolomodel.evaluation.thresholds import Requirement
    from yolomodel.evaluation.tuning import TuningResult

logger = logging.getLogger(__name__)


def tune(
    model: Model,
    data: Data,
    output_path: Annotated[
        Path, typer.Option("--output", "-o", help="The .onnx file to write. It may be MODEL.")
    ],
    min_precision: Annotated[
        float | None, typer.Option(help="Maximize recall at this precision, from 0 to 1.")
    ] = None,
    min_recall: Annotated[
        float | None, typer.Option(help="Maximize precision at this recall, from 0 to 1.")
    ] = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
) -> None:
    """Store a confidence threshold for each class in a model: by default, that of the best F1."""
    from yolomodel.datasets import read_dataset
    from yolomodel.evaluation.splits import select_tuning_samples
    from yolomodel.evaluation.tuning import tune_model

    requirement = _parse_requirement(min_precision, min_recall)
    if output_path.suffix != ".onnx" or output_path.is_dir():
        raise OptionError(f"invalid --output {output_path}: expected the path of an .onnx file")
    model_path = resolve_model_path(model)
    metadata = read_model(model_path)[1]
    dataset = read_dataset(data)
    dataset.log_issues()
    samples = select_tuning_samples(dataset, metadata)
    result = tune_model(
        model_path,
        output_path,
        samples,
        dataset.classes,
        requirement=requirement,
        device=device,
        precision=precision,
    )
    print(f"{metadata.name}: {len(samples)} validation images")
    _print_thresholds(result, dataset.classes)
    if requirement:
        is_unmet = getattr(result.counts, requirement.metric) < requirement.min_value
        is_unmet &= result.counts.box_counts > 0
        if names := [dataset.classes[i] for i in result.class_ids if is_unmet[i]]:
            logger.warning(
                "warning: these classes do not reach a %s of %g: %s",
                requirement.metric,
                requirement.min_value,
                ", ".join(names),
            )
    print(result.describe())
    print(f"next: yoloserve serve {shlex.quote(str(output_path))}")


def _parse_requirement(min_precision: float | None, min_recall: float | None) -> Requirement | None:
    from yolomodel.evaluation.thresholds import Requirement

    if min_precision is not None and min_recall is not None:
        raise OptionError("--min-precision and --min-recall are mutually exclusive")
    if min_precision is not None:
        return Requirement(metric="precision", min_value=min_precision)
    return None if min_recall is None else Requirement(metric="recall", min_value=min_recall)


def _print_thresholds(result: TuningResult, classes: tuple[str, ...]) -> None:
    from yolomodel.evaluation.summary import format_percent

    counts = result.counts
    columns = (counts.precision, counts.recall, counts.f1, result.previous_counts.f1)
    print_table(
        ["class", "boxes", "threshold", "precision", "recall", "F1", "previous F1"],
        [
            [
                classes[class_id],
                counts.box_counts[class_id],
                f"{result.thresholds[class_id]:g}",
                *(format_percent(column[class_id]) for column in columns),
            ]
            for class_id in result.class_ids
        ],
    )

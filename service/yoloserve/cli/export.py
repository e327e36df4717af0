"""`yoloserve export`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from yolomodel.errors import ModelError, OptionError
from yolomodel.io.image import find_images
from yolomodel.metadata import ModelMetadata, read_model
from yolomodel.model_zoo import RUN_MODEL_FILENAME
from yoloserve.cli.options import Cfg, ResizeOption, SizeOption, parse_size


def export(
    source: Annotated[
        str, typer.Argument(help="A run, a checkpoint, Darknet weights, or a published name.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx file to write.")],
    cfg: Cfg = None,
    names: Annotated[Path | None, typer.Option(help="A file of class names, one per line.")] = None,
    size: SizeOption = None,
    resize: ResizeOption = None,
    calibrate: Annotated[
        Path | None,
        typer.Option(
            help="A directory of typical images for int8 calibration. "
            "By default, a run keeps its calibration, and other models use built-in photos."
        ),
    ] = None,
    no_calibrate: Annotated[
        bool, typer.Option("--no-calibrate", help="Skip int8 calibration, which only CPUs use.")
    ] = False,
    compact: Annotated[
        bool, typer.Option("--compact", help="Store the weights as fp16, at half the size.")
    ] = False,
) -> None:
    """Convert weights to one self-describing ONNX file."""
    from yolomodel.export import export_model
    from yolomodel.modeling.loading import load_model

    if output.suffix.lower() != ".onnx" or output.is_dir():
        raise OptionError(f"invalid output {output}: expected the path of an .onnx file")
    if calibrate and no_calibrate:
        raise OptionError("--calibrate and --no-calibrate conflict: omit one")
    image_paths = find_images([calibrate]) if calibrate else []
    calibration = None if no_calibrate else image_paths
    model = load_model(source, cfg, names).with_input(parse_size(size), resize)
    previous_export = None if calibrate else _read_run_metadata(Path(source))
    metadata = export_model(
        model, output, calibration, compact=compact, previous_export=previous_export
    )
    width, height = metadata.size
    print(f"{output}: {len(metadata.classes)} classes, {width}x{height}, {metadata.resize}")
    if metadata.int8:
        print(metadata.int8.describe())


def _read_run_metadata(source: Path) -> ModelMetadata | None:
    """Return the metadata of the run's own export, if `source` is a run or is in one."""
    with suppress(ModelError):
        return read_model((source if source.is_dir() else source.parent) / RUN_MODEL_FILENAME)[1]
    return None

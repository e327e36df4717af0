"""Arguments that several subcommands share."""

from pathlib import Path
from typing import Annotated

import typer

from yolomodel.arrays import Size
from yolomodel.errors import OptionError
from yolomodel.inference.engines.base import Device, Precision
from yolomodel.ops.resize import ResizeMode
from yoloserve import settings

MODEL_HELP = "An exported .onnx file, or starter, yolov3, yolov3-tiny or yolov3-spp."

Model = Annotated[str, typer.Argument(help=MODEL_HELP)]
Data = Annotated[
    Path,
    typer.Argument(help="A dataset directory, or its data.yaml, Darknet .data or COCO JSON file."),
]
DeviceOption = Annotated[Device, typer.Option(help="auto selects a GPU if one is visible.")]
PrecisionOption = Annotated[Precision, typer.Option(help="auto selects the fastest accurate one.")]
Cfg = Annotated[Path | None, typer.Option(help="The Darknet cfg for the weights.")]
SizeOption = Annotated[
    str | None, typer.Option(metavar="N|WxH", help="The input size, instead of the model's.")
]
ResizeOption = Annotated[
    ResizeMode | None,
    typer.Option(help="How images are fitted to the input. By default, as in training."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]


def parse_size(text: str | None) -> Size | None:
    """Parse `416` or `608x352`."""
    try:
        return None if text is None else settings.parse_size(text)
    except ValueError as error:
        raise OptionError(f"--size: {error}") from None

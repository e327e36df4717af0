"""Registers the subcommands, and prints each expected error as one line."""

import logging
import sys
from importlib.metadata import version
from typing import Annotated

import typer
from pydantic import ValidationError

from yolomodel.errors import YoloError
from yolomodel.io.process_settings import configure_image_libraries
from yoloserve.cli import anchors, check, detect, evaluate, export, serve, train, tune
from yoloserve.errors import format_validation_errors

_EXTRAS_BY_MODULE = {
    "av": "video",
    "faster_coco_eval": "train",
    "huggingface_hub": "train",
    "jinja2": "train",
    "matplotlib": "train",
    "onnxscript": "train",
    "safetensors": "train",
    "torch": "train",
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(serve.serve)
app.command()(detect.detect)
app.command()(check.check)
app.command()(train.train)
app.command()(export.export)
app.command("eval")(evaluate.evaluate)
app.command()(tune.tune)
app.command("anchors")(anchors.analyze_anchors)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(version("yoloserve"))
        raise typer.Exit


@app.callback()
def _configure_process(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train YOLOv3, export it to ONNX, serve it fast, and see why it missed."""
    configure_image_libraries()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("yolomodel").setLevel(logging.INFO)


def main() -> None:
    """Run the command line."""
    try:
        app(prog_name="yoloserve")
    except (YoloError, OSError) as error:
        sys.exit(f"error: {error}")
    except ValidationError as error:
        sys.exit(f"error: {format_validation_errors(error.errors())}")
    except ModuleNotFoundError as error:
        if not (extra := _EXTRAS_BY_MODULE.get(error.name or "")):
            raise
        sys.exit(f'error: this command requires {error.name}: pip install ".[{extra}]"')

"""`yoloserve detect`: its options, and the loop over its inputs."""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer
from tqdm import tqdm

from yolomodel.datasets.writers import LabelFormat
from yolomodel.errors import DataError, ImageError, OptionError
from yolomodel.inference.streaming import detect_in_frames, submit_ahead
from yolomodel.io.files import list_files
from yolomodel.io.image import find_images
from yolomodel.io.video import (
    DEFAULT_RECONNECT_TIMEOUT_SECONDS,
    STANDARD_INPUT,
    VideoReader,
    is_url,
    is_video_source,
    redact_source,
)
from yoloserve.cli.detect_clients import DetectionClient, LocalClient, RemoteClient
from yoloserve.cli.detect_outputs import Output, is_annotated_file, open_output
from yoloserve.cli.options import MODEL_HELP, DeviceOption, PrecisionOption, SizeOption, parse_size
from yoloserve.errors import serialize_error
from yoloserve.schemas.detection import OptionsQuery

_HELP = {name: field.description for name, field in OptionsQuery.model_fields.items()}
_DEFAULTS = OptionsQuery()

type _Line = dict[str, Any]


def detect(
    model: Annotated[str, typer.Argument(help=f"{MODEL_HELP} Or a server's URL.")],
    paths: Annotated[
        list[str],
        typer.Argument(
            help="Images, videos, directories, a stream's URL, or - for standard input."
        ),
    ],
    output_directory: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A directory for annotated copies, or for --labels."),
    ] = None,
    labels: Annotated[
        LabelFormat | None, typer.Option(help="Write the images and detections as a dataset.")
    ] = None,
    confidence: Annotated[str | None, typer.Option(help=_HELP["confidence"])] = None,
    iou: Annotated[float, typer.Option(help=_HELP["iou"])] = _DEFAULTS.iou,
    max_detections: Annotated[
        int, typer.Option(help=_HELP["max_detections"])
    ] = _DEFAULTS.max_detections,
    classes: Annotated[str, typer.Option(help=_HELP["classes"])] = "",
    agnostic: Annotated[bool, typer.Option("--agnostic", help=_HELP["agnostic"])] = False,
    tile: Annotated[str | None, typer.Option(help=_HELP["tile"])] = None,
    overlap: Annotated[float, typer.Option(help=_HELP["overlap"])] = _DEFAULTS.overlap,
    region: Annotated[str | None, typer.Option(help=_HELP["region"])] = None,
    fps: Annotated[
        float | None, typer.Option(help="Sample at most this many frames per second of video.")
    ] = None,
    reconnect_timeout: Annotated[
        float, typer.Option(min=0, help="Fail after a live stream is down for this many seconds.")
    ] = DEFAULT_RECONNECT_TIMEOUT_SECONDS,
    size: SizeOption = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    model_name: Annotated[
        str | None, typer.Option("--model", help="One of the server's models, by name.")
    ] = None,
    api_key: Annotated[
        str | None, typer.Option(envvar="YOLOSERVE_API_KEY", help="The server's API key.")
    ] = None,
) -> None:
    """Detect objects in images and videos, and print a line of JSON for each image or frame."""
    parameters = {
        "confidence": confidence,
        "iou": iou,
        "max_detections": max_detections,
        "classes": classes,
        "agnostic": agnostic,
        "tile": tile,
        "overlap": overlap,
        "region": region,
    }
    query = OptionsQuery.model_validate(parameters)
    if labels and not output_directory:
        raise OptionError("--labels requires --output, the directory of the dataset")
    if is_url(model) and (size, device, precision) != (None, "auto", "auto"):
        raise OptionError("--size, --device and --precision do not apply to a server's model")
    if model_name is not None and not is_url(model):
        raise OptionError("--model selects one of a server's models, so MODEL must be a URL")
    sources = _find_sources(paths, skip_annotated=output_directory is not None)

    client: DetectionClient
    if is_url(model):
        client = RemoteClient(model, model_name, parameters, api_key)
    else:
        client = LocalClient(model, query, device, precision, parse_size(size))
    failure_count = 0
    with (
        _interrupt_on_sigterm(),
        closing(client),
        open_output(output_directory, labels, sources, client) as output,
    ):
        for line in _process_sources(sources, client, output, fps, reconnect_timeout):
            failure_count += "error" in line
            tqdm.write(json.dumps(line))
            sys.stdout.flush()
            if "error" in line and is_video_source(line["filename"]):
                tqdm.write(f"{line['filename']}: {line['error']['message']}", sys.stderr)
    if failure_count:
        noun = "inputs" if any(map(is_video_source, sources)) else "images"
        raise DataError(f"{failure_count} of {len(sources)} {noun} could not be read")


@contextmanager
def _interrupt_on_sigterm() -> Iterator[None]:
    """Only a signal ends a live stream, and the output files must then be completed."""
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _find_sources(paths: list[str], *, skip_annotated: bool) -> list[Path | str]:
    """Return each file as a path, and a URL or `-` as a string."""
    sources: list[Path | str] = []
    for path in paths:
        if path == STANDARD_INPUT or is_url(path):
            sources.append(path)
            continue
        # A photo library holds a short video next to each live photo, so images take precedence.
        files = find_images([Path(path)]) or list(filter(is_video_source, list_files(Path(path))))
        sources += [file for file in files if not (skip_annotated and is_annotated_file(file))]
    if not sources:
        raise DataError(f"no images or videos in {', '.join(paths)}")
    return sources


def _process_sources(
    sources: list[Path | str],
    client: DetectionClient,
    output: Output,
    fps: float | None,
    reconnect_timeout: float,
) -> Iterator[_Line]:
    for is_video, group in groupby(sources, is_video_source):
        if not is_video:
            yield from _process_images([Path(source) for source in group], client, output)
            continue
        for source in group:
            try:
                reader = VideoReader(source, fps, reconnect_timeout)
                if reader.is_live and source is not sources[-1]:
                    raise OptionError("a live stream never ends, so it must be the last PATH")
                yield from _process_video(source, reader, client, output)
            except ImageError as error:
                yield {"filename": redact_source(source), "error": serialize_error(error)}


def _process_images(paths: list[Path], client: DetectionClient, output: Output) -> Iterator[_Line]:
    results = submit_ahead(paths, client.submit, client.max_pending)
    with closing(output.write_images(results)) as written:
        for path, future in tqdm(
            written, total=len(paths), unit="image", disable=None, leave=False
        ):
            try:
                yield {"filename": str(path), **future.result().to_dict()}
            except (ImageError, OptionError) as error:  # A region or a tile size may not fit.
                yield {"filename": str(path), "error": serialize_error(error)}


def _process_video(
    source: Path | str, reader: VideoReader, client: DetectionClient, output: Output
) -> Iterator[_Line]:
    name = redact_source(source)
    results = detect_in_frames(reader, client.submit, client.max_pending)
    with (
        closing(results),
        output.open_video(source, reader.frame_rate) as write_frame,
        tqdm(total=reader.frame_count, unit="frame", disable=None, leave=False) as progress,
    ):
        for frame, detections in results:
            write_frame(frame, detections)
            progress.update(frame.index + 1 - progress.n)
            position = {"frame": frame.index, "time": round(frame.time, 6)}
            yield {"filename": name, **position, **detections.to_dict()}

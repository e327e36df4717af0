"""What `yoloserve detect` writes to its output directory: annotated copies, or a dataset."""

import io
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import override

import numpy as np
from PIL import Image

from yolomodel import Detections, hardware
from yolomodel.datasets.formats.writer import LabelWriter
from yolomodel.datasets.writers import LabelFormat, open_label_writer
from yolomodel.inference.streaming import submit_ahead
from yolomodel.io.files import write_atomically
from yolomodel.io.image import LazyImage
from yolomodel.io.video import STANDARD_INPUT, Frame, redact_source
from yolomodel.visualization import draw_detections, render_detections
from yoloserve.cli.detect_clients import DetectionClient

_IMAGE_SUFFIX = ".detected.jpg"
_VIDEO_SUFFIX = ".detected.mp4"
_FRAME_JPEG_QUALITY = 95

type ImageResult = tuple[Path, Future[Detections]]
type FrameWriter = Callable[[Frame, Detections], None]


class Output:
    """Writes nothing."""

    def write_images(self, results: Iterable[ImageResult]) -> Generator[ImageResult]:
        """Yield each result, with a future that is done when its files are written."""
        yield from results

    @contextmanager
    def open_video(self, source: Path | str, frame_rate: float) -> Iterator[FrameWriter]:
        yield lambda frame, detections: None


@contextmanager
def open_output(
    directory: Path | None,
    label_format: LabelFormat | None,
    sources: Sequence[Path | str],
    client: DetectionClient,
) -> Iterator[Output]:
    if directory is None:
        yield Output()
    elif label_format is None:
        yield _AnnotatedOutput(directory, sources)
    else:
        writer = open_label_writer(label_format, directory, client.classes, client.category_ids)
        with writer:
            yield _DatasetOutput(writer)


def is_annotated_file(path: Path) -> bool:
    """Whether an earlier run wrote `path`, so that it is no input."""
    return path.name.endswith((_IMAGE_SUFFIX, _VIDEO_SUFFIX))


class _AnnotatedOutput(Output):
    """Mirrors the directories of the inputs, so that no file names collide."""

    def __init__(self, directory: Path, sources: Sequence[Path | str]) -> None:
        self._directory = directory
        files = (source for source in sources if isinstance(source, Path))
        parents = [os.path.abspath(file.parent) for file in files]  # noqa: PTH100
        self._input_root = os.path.commonpath(parents or [os.curdir])

    @override
    def write_images(self, results: Iterable[ImageResult]) -> Generator[ImageResult]:
        thread_count = hardware.get_cpu_count()
        with ThreadPoolExecutor(thread_count, "draw") as pool:
            for (path, _), future in submit_ahead(
                results, lambda result: pool.submit(self._write_image, *result), 2 * thread_count
            ):
                yield path, future

    @override
    @contextmanager
    def open_video(self, source: Path | str, frame_rate: float) -> Iterator[FrameWriter]:
        from yolomodel.io.video_codec import VideoEncoder  # Requires the `video` extra.

        with closing(VideoEncoder(self._get_path(source, _VIDEO_SUFFIX), frame_rate)) as encoder:
            yield lambda frame, detections: encoder.write_frame(
                np.asarray(draw_detections(frame.pixels, detections)), frame.time
            )

    def _write_image(self, path: Path, future: Future[Detections]) -> Detections:
        detections = future.result()
        with write_atomically(self._get_path(path, _IMAGE_SUFFIX)) as temporary_path:
            temporary_path.write_bytes(render_detections(LazyImage(path), detections))
        return detections

    def _get_path(self, source: Path | str, suffix: str) -> Path:
        if isinstance(source, Path):
            return self._directory / f"{os.path.relpath(source, self._input_root)}{suffix}"
        return self._directory / f"{_to_file_stem(source)}{suffix}"


class _DatasetOutput(Output):
    def __init__(self, writer: LabelWriter) -> None:
        self._writer = writer

    @override
    def write_images(self, results: Iterable[ImageResult]) -> Generator[ImageResult]:
        for path, future in results:
            if not future.exception():
                self._add_sample(path, future.result())
            yield path, future

    @override
    @contextmanager
    def open_video(self, source: Path | str, frame_rate: float) -> Iterator[FrameWriter]:
        def write_frame(frame: Frame, detections: Detections) -> None:
            jpeg = io.BytesIO()
            Image.fromarray(frame.pixels).save(jpeg, "JPEG", quality=_FRAME_JPEG_QUALITY)
            path = Path(f"{_to_file_stem(source)}-{frame.index:06}.jpg")
            self._add_sample(path, detections, jpeg.getvalue())

        yield write_frame

    def _add_sample(self, path: Path, detections: Detections, data: bytes | None = None) -> None:
        self._writer.add(
            path,
            size=detections.size,
            boxes=detections.boxes,
            class_ids=detections.class_ids,
            scores=detections.scores,
            image_data=data,
        )


def _to_file_stem(source: Path | str) -> str:
    if isinstance(source, Path):
        return source.stem
    if source == STANDARD_INPUT:
        return "stdin"
    return "-".join(re.findall(r"\w+", redact_source(source).partition("://")[2]))

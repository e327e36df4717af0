"""Writes detections as a dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from yolomodel.datasets.formats.coco import CocoWriter
from yolomodel.datasets.formats.label_studio import LabelStudioWriter
from yolomodel.datasets.formats.voc import VocWriter
from yolomodel.datasets.formats.writer import LabelWriter
from yolomodel.datasets.formats.yolo import YoloWriter

LabelFormat = Literal["yolo", "voc", "coco", "label-studio"]

_WRITER_CLASSES: dict[LabelFormat, type[LabelWriter]] = {
    "yolo": YoloWriter,
    "voc": VocWriter,
    "coco": CocoWriter,
    "label-studio": LabelStudioWriter,
}


def open_label_writer(
    label_format: LabelFormat,
    output_directory: Path,
    classes: Sequence[str],
    category_ids: Sequence[int] | None = None,
) -> LabelWriter:
    """Return a writer, to be used as a context manager.

    Args:
        label_format: The format to write.
        output_directory: It may contain images, but no label files.
        classes: The class names, by class id.
        category_ids: COCO's id for each class. By default they count from 1.
    """
    return _WRITER_CLASSES[label_format](output_directory, classes, category_ids)

"""Label Studio: a JSON list of tasks. Coordinates are in percent of the upright image's size."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pydantic import BaseModel, FiniteFloat, PositiveInt, TypeAdapter

from yolomodel.arrays import Size
from yolomodel.datasets.annotations import (
    Annotation,
    Box,
    ImageRecord,
    ParsedLabels,
    Point,
    compute_bounding_box,
    rotate_box,
    translate_schema_errors,
)
from yolomodel.datasets.formats.writer import LabelWriter, ScoredBox
from yolomodel.datasets.layout import Layout
from yolomodel.datasets.split_names import parse_sibling_split_names

_LOCAL_FILES_URL = "/data/local-files/?d="


class _Value(BaseModel):
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0
    rotation: FiniteFloat = 0
    points: list[Point] = []


class _Region(BaseModel):
    value: _Value = _Value()
    original_width: PositiveInt = 1
    original_height: PositiveInt = 1


class _Result(BaseModel):
    result: list[_Region] = []
    was_cancelled: bool = False


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Result] = []
    predictions: list[_Result | int] = []
    """Exports may have the predictions' ids only."""


_TASK_LIST = TypeAdapter(list[_Task])


def read_label_studio(layout: Layout, files: Sequence[Path]) -> ParsedLabels:
    """Read each task's last annotation, or its prediction if no task is annotated yet."""
    labels = ParsedLabels(has_file_per_image=False)
    tasks_by_file = {}
    for file in files:
        with translate_schema_errors(file, "Label Studio JSON"):
            tasks_by_file[file] = _TASK_LIST.validate_json(labels.read_text(file))
    is_annotated = any(task.annotations for tasks in tasks_by_file.values() for task in tasks)
    splits_by_stem = parse_sibling_split_names({file.stem for file in files})
    for file, tasks in tasks_by_file.items():
        split = splits_by_stem.get(file.stem)
        for task in tasks:
            candidates = task.annotations if is_annotated else task.predictions
            results = [r for r in candidates if isinstance(r, _Result) and not r.was_cancelled]
            if not results:
                continue
            url = str(task.data.get("image") or next(iter(task.data.values()), ""))
            name = unquote(url.rpartition("?d=")[2].partition("?")[0])
            if not (image := layout.index.find_image(name, file.parent)):
                labels.issues.report("missing image", file, name)
                continue
            record = ImageRecord(
                image=image,
                label_file=file,
                annotations=[
                    Annotation(class_name=class_name, box=_parse_region(region), location=name)
                    for region in results[-1].result
                    for class_name in region.value.rectanglelabels + region.value.polygonlabels
                ],
                splits=frozenset([split] if split else []),
                is_normalized=True,
            )
            labels.records.append(record)
    labels.add_annotated_classes()
    return labels


def _parse_region(region: _Region) -> Box:
    """Return the bounding box, in fractions of the image size."""
    value = region.value
    if value.points:
        return compute_bounding_box((x / 100, y / 100) for x, y in value.points)
    # Rotation preserves lengths only when both axes have the same unit.
    aspect_ratio = region.original_width / region.original_height
    left = value.x * aspect_ratio
    box = (left, value.y, left + value.width * aspect_ratio, value.y + value.height)
    x1, y1, x2, y2 = rotate_box(box, value.rotation, origin=box[:2])
    return x1 / aspect_ratio / 100, y1 / 100, x2 / aspect_ratio / 100, y2 / 100


class LabelStudioWriter(LabelWriter):
    """Writes `tasks.json`, for local storage, and the labeling interface `label_config.xml`."""

    def __init__(
        self, output_directory: Path, classes: Sequence[str], category_ids: Sequence[int] | None
    ) -> None:
        super().__init__(output_directory, classes, category_ids)
        self._tasks: list[dict[str, Any]] = []

    def _write_labels(self, image: Path, size: Size, boxes: Sequence[ScoredBox]) -> None:
        width, height = size
        regions = []
        for index, item in enumerate(boxes):
            x1, y1, x2, y2 = item.box
            regions.append(
                {
                    "id": f"box{index}",
                    "type": "rectanglelabels",
                    "from_name": "label",
                    "to_name": "image",
                    "original_width": width,
                    "original_height": height,
                    "image_rotation": 0,
                    "score": item.score,
                    "value": {
                        "x": 100 * x1 / width,
                        "y": 100 * y1 / height,
                        "width": 100 * (x2 - x1) / width,
                        "height": 100 * (y2 - y1) / height,
                        "rotation": 0,
                        "rectanglelabels": [self.classes[item.class_id]],
                    },
                }
            )
        url = _LOCAL_FILES_URL + quote(image.as_posix(), errors="surrogateescape")
        prediction = {"model_version": "yoloserve", "result": regions}
        self._tasks.append({"data": {"image": url}, "predictions": [prediction]})

    def _write_index(self) -> None:
        self._create_file("tasks.json", json.dumps(self._tasks))
        view = Element("View")
        SubElement(view, "Image", name="image", value="$image")
        control = SubElement(view, "RectangleLabels", name="label", toName="image")
        for name in self.classes:
            SubElement(control, "Label", value=name)
        indent(view)
        self._create_file("label_config.xml", tostring(view, encoding="unicode") + "\n")

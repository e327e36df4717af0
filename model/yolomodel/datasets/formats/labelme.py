"""LabelMe: a JSON file for each image."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, Field

from yolomodel.datasets.annotations import (
    Annotation,
    ImageRecord,
    ParsedLabels,
    Point,
    compute_bounding_box,
    translate_schema_errors,
)
from yolomodel.datasets.layout import Layout
from yolomodel.errors import DataError

_SHAPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class _Shape(BaseModel, coerce_numbers_to_str=True):
    label: str
    points: list[Point]
    shape_type: str | None = None
    group_id: int | None = None


class _Document(BaseModel):
    shapes: list[_Shape]
    image_path: str | None = Field(default=None, alias="imagePath")
    width: int | None = Field(default=None, alias="imageWidth")
    height: int | None = Field(default=None, alias="imageHeight")


def read_labelme(layout: Layout, files: Sequence[Path]) -> ParsedLabels:
    """The classes are sorted by name."""
    labels = ParsedLabels(has_file_per_image=True)
    for file in files:
        image = layout.index.find_image(file.stem, file.parent)
        try:
            with translate_schema_errors(file, "LabelMe JSON"):
                document = _Document.model_validate_json(labels.read_text(file))
        except DataError as error:
            labels.skip_image(image, file, error)
            continue
        image = image or layout.index.find_image(document.image_path or "", file.parent)
        if image is None:
            labels.issues.report("missing image", file, document.image_path or "")
            continue
        record = ImageRecord(
            image=image,
            label_file=file,
            annotations=_convert_shapes(document.shapes, file, labels),
            stated_size=(document.width or 0, document.height or 0),
        )
        labels.records.append(record)
    labels.add_annotated_classes()
    return labels


def _convert_shapes(shapes: Sequence[_Shape], file: Path, labels: ParsedLabels) -> list[Annotation]:
    """Return the bounding box of each shape. Polygons with one label and group are one object."""
    points_by_object: dict[tuple[str, int], list[Point]] = defaultdict(list)
    first_indices: dict[tuple[str, int], int] = {}
    for index, shape in enumerate(shapes):
        if shape.shape_type in _SHAPES_WITHOUT_AREA or len(shape.points) < 2:
            detail = f"shapes[{index}], {shape.shape_type}"
            labels.issues.report("shape without an area, skipped", file, detail)
            continue
        name = shape.label.strip()
        points = shape.points
        object_index = index
        if shape.shape_type == "circle":
            x, y = points[0]
            radius = math.dist(points[0], points[1])
            points = [(x - radius, y - radius), (x + radius, y + radius)]
        if shape.group_id is not None and shape.shape_type != "rectangle":
            object_index = first_indices.setdefault((name, shape.group_id), index)
        points_by_object[name, object_index] += points
    return [
        Annotation(class_name=name, box=compute_bounding_box(points), location=f"shapes[{index}]")
        for (name, index), points in points_by_object.items()
    ]

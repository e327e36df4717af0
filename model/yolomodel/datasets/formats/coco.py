"""COCO: one JSON file for all images, or one for each split."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, FiniteFloat

from yolomodel.arrays import Size
from yolomodel.datasets.annotations import (
    Annotation,
    Box,
    ImageRecord,
    ParsedLabels,
    translate_schema_errors,
)
from yolomodel.datasets.file_index import FileIndex
from yolomodel.datasets.formats.writer import LabelWriter, ScoredBox
from yolomodel.datasets.layout import Layout
from yolomodel.datasets.split_names import contains_split_name, parse_sibling_split_names
from yolomodel.errors import DataError

# The official download has these beside `instances_*.json`, for the same images.
_OTHER_TASK_PREFIXES = ("captions_", "person_keypoints_", "panoptic_", "stuff_")


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: FiniteFloat | None = None
    height: FiniteFloat | None = None


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int | str
    bbox: Annotated[Box | None, BeforeValidator(lambda box: box or None)] = None
    iscrowd: bool | None = None


class _Category(BaseModel, coerce_numbers_to_str=True):
    id: int
    name: str
    supercategory: str | None = None


class _Document(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation] | None = None
    """None in a file that only lists images."""
    categories: list[_Category]


def read_coco(layout: Layout, files: Sequence[Path]) -> ParsedLabels:
    """The classes are in the order of their ids."""
    labels = ParsedLabels(has_file_per_image=False)
    files = [file for file in files if not file.name.startswith(_OTHER_TASK_PREFIXES)] or files
    splits_by_stem = parse_sibling_split_names({file.stem for file in files})
    categories: dict[tuple[str, int], None] = {}
    for file in files:
        with translate_schema_errors(file, "COCO JSON"):
            document = _Document.model_validate_json(labels.read_text(file))
        if document.annotations is None:
            labels.issues.report("file without annotations, skipped", file)
            continue
        split = splits_by_stem.get(file.stem)
        if not split and len(files) > 1 and contains_split_name(file.stem):
            detail = "if it is a split, name it train.json, val.json or test.json"
            labels.issues.report("file name not read as a split", file, detail)
        class_names = _get_class_names(document)
        categories |= {(name, int(category_id)): None for category_id, name in class_names.items()}
        _add_records(labels, layout.index, file, document, class_names, split)
    category_ids = dict(categories.keys())
    labels.classes = list(category_ids)
    if len(categories) == len(category_ids) == len(set(category_ids.values())):
        labels.category_ids = category_ids
    else:
        kind = "inconsistent category ids, classes matched by name"
        labels.issues.report(kind, layout.index.root)
    return labels


def _get_class_names(document: _Document) -> dict[str, str]:
    """Return names by id, without the unused supercategory that Roboflow lists as a category."""
    used_ids = {str(annotation.category_id) for annotation in document.annotations or []}
    categories = sorted(document.categories, key=lambda category: category.id)
    parent_names = {item.supercategory for item in categories if item.supercategory != "none"}
    return {
        str(item.id): item.name.strip()
        for item in categories
        if str(item.id) in used_ids or item.name not in parent_names or item.supercategory != "none"
    }


def _add_records(
    labels: ParsedLabels,
    index: FileIndex,
    file: Path,
    document: _Document,
    class_names: dict[str, str],
    split: str | None,
) -> None:
    id_counts = Counter(
        image_id for image_id, _ in {(str(i.id), i.file_name) for i in document.images}
    )
    if duplicate_ids := sorted(key for key, id_count in id_counts.items() if id_count > 1):
        raise DataError(f"{file} is not valid COCO JSON: several images have id {duplicate_ids[0]}")
    annotations_by_image = defaultdict(list)
    for number, item in enumerate(document.annotations or []):
        x, y, width, height = item.bbox or (math.nan,) * 4
        annotation = Annotation(
            class_name=class_names.get(str(item.category_id)),
            box=(x, y, x + width, y + height),
            location=f"annotations[{number}]" + ("" if item.bbox else " has no bbox"),
            crowd=bool(item.iscrowd),
        )
        annotations_by_image[str(item.image_id)].append(annotation)

    split = split or index.infer_split(file.parent)
    subset = file.stem.removeprefix("instances_")  # CVAT puts its images in `images/SUBSET`.
    has_subset_directory = any(path.name == subset for path in index.images_by_directory)
    is_subset = has_subset_directory and file.parent not in index.images_by_directory
    directory = file.parent / (subset if is_subset else split or "")
    for entry in document.images:
        if image := index.find_image(entry.file_name, directory):
            record = ImageRecord(
                image=image,
                label_file=file,
                annotations=annotations_by_image.get(str(entry.id), []),
                splits=frozenset([split] if split else []),
                stated_size=(int(entry.width or 0), int(entry.height or 0)),
            )
            labels.records.append(record)
        else:
            labels.issues.report("missing image", file, entry.file_name)
    for image_id in sorted(annotations_by_image.keys() - id_counts.keys()):
        labels.issues.report("missing image", file, f"image_id {image_id} is not in `images`")


class CocoWriter(LabelWriter):
    """Writes `annotations.json`, whose file names are relative to its directory."""

    def __init__(
        self, output_directory: Path, classes: Sequence[str], category_ids: Sequence[int] | None
    ) -> None:
        super().__init__(output_directory, classes, category_ids)
        self._images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []

    def _write_labels(self, image: Path, size: Size, boxes: Sequence[ScoredBox]) -> None:
        image_id = len(self._images) + 1
        self._images.append(
            {"id": image_id, "file_name": image.as_posix(), "width": size[0], "height": size[1]}
        )
        for item in boxes:
            x1, y1, x2, y2 = item.box
            self._annotations.append(
                {
                    "id": len(self._annotations) + 1,
                    "image_id": image_id,
                    "category_id": self.category_ids[item.class_id],
                    "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
                    "area": round((x2 - x1) * (y2 - y1), 2),
                    "iscrowd": 0,
                    "score": item.score,
                }
            )

    def _write_index(self) -> None:
        categories = zip(self.category_ids, self.classes, strict=True)
        document = {
            "info": {},
            "categories": [{"id": category_id, "name": name} for category_id, name in categories],
            "images": self._images,
            "annotations": self._annotations,
        }
        self._create_file("annotations.json", json.dumps(document))

"""YOLO text: a file for each image, with a `class x y width height` line for each object."""

import json
from collections.abc import Sequence
from pathlib import Path

from yolomodel.arrays import Size
from yolomodel.datasets.annotations import (
    Annotation,
    ImageRecord,
    ParsedLabels,
)
from yolomodel.datasets.formats.writer import LabelWriter, ScoredBox
from yolomodel.datasets.formats.yolo_lines import (
    BOX_VALUE_COUNT,
    find_undeclared_keypoints,
    parse_box,
    split_fields,
)
from yolomodel.datasets.formats.yolo_names import is_names_file, resolve_class_names
from yolomodel.datasets.layout import Layout
from yolomodel.datasets.split_names import parse_split_list_name
from yolomodel.errors import MAX_QUOTED_LENGTH, DataError


def read_yolo(layout: Layout, files: Sequence[Path]) -> ParsedLabels:
    """The classes are in the order of their ids."""
    if layout.manifest_error:
        raise layout.manifest_error
    if any(resolved.manifest.has_keypoints for resolved in layout.manifests):
        return _read_files(layout, files, has_keypoints=True)
    evidence = find_undeclared_keypoints(files)
    labels = _read_files(layout, files, has_keypoints=bool(evidence and evidence.is_likely))
    if evidence:
        reading = "a box and keypoints" if evidence.is_likely else "a polygon"
        detail = f"read as {reading} in every file; `kpt_shape` in data.yaml declares keypoints"
        labels.issues.report("extra columns", evidence.file, detail)
    return labels


def _read_files(layout: Layout, files: Sequence[Path], *, has_keypoints: bool) -> ParsedLabels:
    index = layout.index
    labels = ParsedLabels(has_file_per_image=True)
    has_names = bool(layout.manifests) or any(map(is_names_file, index.files))
    class_ids: list[float] = []
    # If an image has a label file both in `labels/` and beside it, Ultralytics reads the former.
    for file in sorted(files, key=lambda file: "labels" not in file.parts):
        image = index.find_image(file.stem, file.parent)
        if image is None:
            if has_names and _is_label_file(file, layout):
                labels.issues.report("missing image", file)
        elif not has_names:
            labels.issues.report("YOLO labels without a data.yaml or a classes.txt", file)
        else:
            try:
                rows = _parse_file(file, labels, has_keypoints)
            except (ValueError, DataError) as error:
                labels.skip_image(image, file, error)
                continue
            class_ids += [class_id for class_id, _ in rows]
            annotations = [annotation for _, annotation in rows]
            labels.records.append(
                ImageRecord(
                    image=image, label_file=file, annotations=annotations, is_normalized=True
                )
            )
    if labels.records:
        _assign_class_names(labels, class_ids, layout)
    return labels


def _is_label_file(file: Path, layout: Layout) -> bool:
    root = layout.index.root
    if file.parent == root and root not in layout.index.images_by_directory:
        return False
    is_manifest_source = any(
        file == resolved.names_file
        or any(file in paths for paths in resolved.split_sources.values())
        for resolved in layout.manifests
    )
    is_readme = file.name.lower().startswith("readme")
    return not (
        is_manifest_source or is_readme or parse_split_list_name(file) or is_names_file(file)
    )


def _assign_class_names(labels: ParsedLabels, class_ids: Sequence[float], layout: Layout) -> None:
    """Name every annotation. `class_ids` is in the order of the records and their annotations."""
    used_ids = {int(class_id) for class_id in set(class_ids) if class_id.is_integer()}
    names = resolve_class_names(layout, used_ids, labels.issues)
    labels.classes = [names[class_id] for class_id in sorted(names)]
    annotations = (annotation for record in labels.records for annotation in record.annotations)
    for annotation, class_id in zip(annotations, class_ids, strict=True):
        annotation.class_name = names.get(int(class_id)) if class_id.is_integer() else None
        if not annotation.class_name:
            annotation.location += f", id {class_id:g} is not one of the {len(names)} with a name"


def _parse_file(
    file: Path, labels: ParsedLabels, has_keypoints: bool
) -> list[tuple[float, Annotation]]:
    """Return the class id and the unnamed annotation of each line."""
    rows = []
    first_ambiguity = None
    for number, line in enumerate(labels.read_text(file).splitlines(), start=1):
        if not (fields := split_fields(line)):
            continue
        try:
            class_id, *values = map(float, fields)
        except ValueError:
            values = []
        if len(values) < BOX_VALUE_COUNT:
            quoted_line = repr(line[:MAX_QUOTED_LENGTH])
            raise ValueError(f"line {number}: expected `class x y width height`, got {quoted_line}")
        box, reading = parse_box(values[:BOX_VALUE_COUNT] if has_keypoints else values)
        if reading and not first_ambiguity:
            first_ambiguity = f"line {number} has {len(fields)} columns, read as {reading}"
        rows.append((class_id, Annotation(class_name=None, box=box, location=f"line {number}")))
    if first_ambiguity:
        labels.issues.report("extra columns", file, first_ambiguity)
    return rows


class YoloWriter(LabelWriter):
    """Writes `labels/NAME.txt` for each image, and `data.yaml`."""

    def _write_labels(self, image: Path, size: Size, boxes: Sequence[ScoredBox]) -> None:
        lines = []
        for item in boxes:
            x1, y1, x2, y2 = item.box
            values = ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)
            fields = [f"{value / side:.6f}" for value, side in zip(values, size * 2, strict=True)]
            lines.append(f"{item.class_id} {' '.join(fields)}\n")
        self._create_file(self._get_label_path(image, "labels", ".txt"), "".join(lines))

    def _write_index(self) -> None:
        # A JSON string is a quoted YAML scalar, which every loader reads as text.
        names = [json.dumps(name, ensure_ascii=False) for name in self.classes]
        lines = [f"  {class_id}: {name}\n" for class_id, name in enumerate(names)]
        self._create_file("data.yaml", "".join(["names:\n", *lines]))

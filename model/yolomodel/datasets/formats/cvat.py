"""CVAT XML 1.1, for images and for video: one file for a task or a project."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from yolomodel.arrays import Size
from yolomodel.datasets.annotations import (
    Annotation,
    Box,
    ImageRecord,
    ParsedLabels,
    compute_bounding_box,
    rotate_box,
)
from yolomodel.datasets.file_index import FileIndex
from yolomodel.datasets.formats.xml_parsing import get_text, parse_xml
from yolomodel.datasets.layout import Layout
from yolomodel.datasets.split_names import parse_sibling_split_names
from yolomodel.errors import DataError


def read_cvat(layout: Layout, files: Sequence[Path]) -> ParsedLabels:
    """The classes are in the order of the task's labels."""
    labels = ParsedLabels(has_file_per_image=False)
    splits_by_stem = parse_sibling_split_names({file.stem for file in files})
    for file in files:
        try:
            root = parse_xml(labels.read_text(file))
            elements = _list_image_elements(root)
            subsets = {element.get("subset", "") for element in elements}
            splits_by_subset = parse_sibling_split_names(subsets)
            for element in elements:
                subset = element.get("subset", "")
                split = splits_by_subset.get(subset) or splits_by_stem.get(file.stem)
                _add_record(labels, layout.index, file, element, split)
        except (ValueError, OverflowError) as error:
            raise DataError(f"{file} is not valid CVAT XML: {error}") from error
        for element in root.iterfind("meta//labels/label"):
            name = get_text(element, "name")
            if get_text(element, "type") != "tag" and name not in labels.classes:
                labels.classes.append(name)
    labels.add_annotated_classes()
    return labels


def _list_image_elements(root: Element) -> list[Element]:
    """Return the `<image>` elements, and an equivalent for each frame that a track appears in."""
    # In the export of a task or a job. A project has one size for each task, at a greater depth.
    video_size = {
        side: get_text(root, f"meta/original_size/{side}")
        or get_text(root, f"meta/task/original_size/{side}")
        for side in ("width", "height")
    }
    frames: dict[tuple[str, int], Element] = defaultdict(lambda: Element("image", video_size))
    for track in root.iterfind("track"):
        subset = track.get("subset", "")
        for shape in track:
            if shape.get("outside") != "1":
                shape.set("label", track.get("label", ""))
                frame_number = int(shape.get("frame", ""))
                frame = frames[subset, frame_number]
                frame.attrib |= {"name": f"frame_{frame_number:06d}", "subset": subset}
                frame.append(shape)
    return [*root.iterfind("image"), *frames.values()]


def _add_record(
    labels: ParsedLabels, index: FileIndex, file: Path, element: Element, split: str | None
) -> None:
    name = element.get("name", "")
    subset = element.get("subset", "")
    image = index.find_image(name, file.parent / "images" / (subset or split or ""))
    if image is None:
        labels.issues.report("missing image", file, name)
        return
    annotations = []
    for shape in element:
        location = f"{name}, <{shape.tag}>"
        if box := _parse_shape(shape):
            class_name = shape.get("label", "").strip()
            annotations.append(Annotation(class_name=class_name, box=box, location=location))
        elif shape.tag != "tag":
            labels.issues.report("shape without an area, skipped", file, location)
    record = ImageRecord(
        image=image,
        label_file=file,
        annotations=annotations,
        splits=frozenset([split] if split else []),
        stated_size=_parse_size(element),
    )
    labels.records.append(record)


def _parse_size(element: Element) -> Size:
    return int(float(element.get("width") or 0)), int(float(element.get("height") or 0))


def _parse_shape(shape: Element) -> Box | None:
    degrees = float(shape.get("rotation") or 0)
    match shape.tag:
        case "box":
            x1, y1, x2, y2 = _parse_numbers(shape, "xtl", "ytl", "xbr", "ybr")
            return rotate_box((x1, y1, x2, y2), degrees, ((x1 + x2) / 2, (y1 + y2) / 2))
        case "polygon":
            points = (point.split(",") for point in shape.get("points", "").split(";"))
            return compute_bounding_box((float(x), float(y)) for x, y in points)
        case "mask":
            x, y, width, height = _parse_numbers(shape, "left", "top", "width", "height")
            return x, y, x + width, y + height
        case "ellipse":
            x, y, radius_x, radius_y = _parse_numbers(shape, "cx", "cy", "rx", "ry")
            angle = math.radians(degrees)
            half_width = math.hypot(radius_x * math.cos(angle), radius_y * math.sin(angle))
            half_height = math.hypot(radius_x * math.sin(angle), radius_y * math.cos(angle))
            return x - half_width, y - half_height, x + half_width, y + half_height
    return None


def _parse_numbers(shape: Element, *names: str) -> list[float]:
    try:
        return [float(shape.get(name, "")) for name in names]
    except ValueError:
        values = {name: shape.get(name) for name in names}
        raise ValueError(f"expected numbers in <{shape.tag}>, got {values}") from None

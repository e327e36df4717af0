"""Pascal VOC: an XML file for each image, in the devkit's layout or beside the image."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from yolomodel.arrays import Size
from yolomodel.datasets.annotations import Annotation, ImageRecord, ParsedLabels
from yolomodel.datasets.formats.writer import LabelWriter, ScoredBox
from yolomodel.datasets.formats.xml_parsing import get_text, parse_xml
from yolomodel.datasets.layout import Layout
from yolomodel.errors import DataError

_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(layout: Layout, files: Sequence[Path]) -> ParsedLabels:
    """The classes are sorted by name."""
    labels = ParsedLabels(has_file_per_image=True)
    for file in files:
        image = layout.index.find_image(file.stem, file.parent)
        try:
            root = parse_xml(labels.read_text(file))
            if root.tag != "annotation":
                if image is not None:
                    raise ValueError(f"expected <annotation>, got <{root.tag}>")
                labels.issues.report("XML file that is not Pascal VOC, skipped", file)
                continue
            image = image or layout.index.find_image(get_text(root, "filename"), file.parent)
            if image is None:
                labels.issues.report("missing image", file)
                continue
            objects = enumerate(root.findall("object"), start=1)
            record = ImageRecord(
                image=image,
                label_file=file,
                annotations=[_parse_object(element, number) for number, element in objects],
                stated_size=(_parse_side(root, "width"), _parse_side(root, "height")),
            )
            labels.records.append(record)
        except (ValueError, OverflowError, DataError) as error:
            labels.skip_image(image, file, error)
    labels.add_annotated_classes()
    return labels


def _parse_side(root: Element, tag: str) -> int:
    return int(float(get_text(root, f"size/{tag}") or 0))


def _parse_object(element: Element, number: int) -> Annotation:
    box_element = element.find("bndbox")
    corners = [] if box_element is None else [get_text(box_element, tag) for tag in _CORNER_TAGS]
    try:
        x1, y1, x2, y2 = map(float, corners)
    except ValueError:
        raise ValueError(f"object {number}: expected 4 numbers in bndbox, got {corners}") from None
    offset = 1 if x1 < x2 and y1 < y2 else 0  # VOC counts pixels from 1, and includes the last.
    return Annotation(
        class_name=get_text(element, "name") or None,
        box=(x1 - offset, y1 - offset, x2, y2),
        location=f"object {number}",
        difficult=get_text(element, "difficult").lower() in ("1", "true"),
    )


class VocWriter(LabelWriter):
    """Writes `annotations/NAME.xml` for each image."""

    def _write_labels(self, image: Path, size: Size, boxes: Sequence[ScoredBox]) -> None:
        root = Element("annotation")
        _append_values(root, folder=image.parent.name, filename=image.name)
        _append_values(SubElement(root, "size"), width=size[0], height=size[1], depth=3)
        for item in boxes:
            element = SubElement(root, "object")
            name = self.classes[item.class_id]
            _append_values(element, name=name, pose="Unspecified", truncated=0, difficult=0)
            # Many tools accept only integers, but these could collapse a box under 3 pixels wide.
            x1, y1, x2, y2 = item.box
            digit_count = None if min(x2 - x1, y2 - y1) >= 3 else 2
            corners = [round(value, digit_count) for value in (x1 + 1, y1 + 1, x2, y2)]
            values = dict(zip(_CORNER_TAGS, corners, strict=True))
            _append_values(SubElement(element, "bndbox"), **values)
        indent(root)
        text = tostring(root, encoding="unicode") + "\n"
        self._create_file(self._get_label_path(image, "annotations", ".xml"), text)


def _append_values(parent: Element, /, **values: object) -> None:
    for tag, value in values.items():
        SubElement(parent, tag).text = str(value)

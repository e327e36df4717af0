"""Detects the format of a dataset's labels, and names the formats that are not supported."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from yolomodel.datasets.annotations import ParsedLabels
from yolomodel.datasets.file_index import FileIndex
from yolomodel.datasets.formats.coco import read_coco
from yolomodel.datasets.formats.cvat import read_cvat
from yolomodel.datasets.formats.label_studio import read_label_studio
from yolomodel.datasets.formats.labelme import read_labelme
from yolomodel.datasets.formats.voc import read_voc
from yolomodel.datasets.formats.yolo import read_yolo
from yolomodel.datasets.issues import Issue, format_issues
from yolomodel.datasets.layout import Layout
from yolomodel.errors import DataError

# The first of two formats that label equally many images is read, unless a manifest selects YOLO.
_READERS: dict[str, Callable[[Layout, Sequence[Path]], ParsedLabels]] = {
    "COCO": read_coco,
    "Pascal VOC": read_voc,
    "YOLO": read_yolo,
    "LabelMe": read_labelme,
    "CVAT": read_cvat,
    "Label Studio": read_label_studio,
}
# For each suffix, the formats in order of precedence, with patterns that a file must all contain.
_SIGNATURES: dict[str, list[tuple[str, list[bytes]]]] = {
    ".json": [
        ("LabelMe", [rb'"shapes"\s*:', rb'"(imagePath|points)"']),
        ("Label Studio", [rb'"data"\s*:', rb'"result"\s*:']),
        ("COCO", [rb'"file_name"']),
        ("COCO", [rb'"images"', rb'"annotations"']),
        ("Label Studio JSON-MIN", [rb'"rectanglelabels"']),
        ("Create ML JSON", [rb'"coordinates"', rb'"annotations?"']),
        ("VGG Image Annotator (VIA) JSON", [rb'"shape_attributes"']),
        ("Supervisely JSON", [rb'"classTitle"']),
        ("Datumaro JSON", [rb'"items"', rb'"label_id"']),
        ("BDD100K JSON", [rb'"box2d"']),
        ("VoTT JSON", [rb'"boundingBox"', rb'"regions"']),
        ("FiftyOne JSON", [rb'"bounding_box"', rb'"(labels|samples)"']),
        ("COCO results without a list of images", [rb'"image_id"', rb'"bbox"']),
    ],
    ".xml": [
        ("CVAT", [rb"<annotations[\s>]", rb"<(image|track|meta)[\s>]"]),
        ("dlib XML", [rb"<dataset[\s>]", rb"<box\s"]),
        ("LabelMe XML", [rb"<annotation[\s>]", rb"<imagesize>", rb"<pt>"]),
        ("Pascal VOC", []),
    ],
    ".txt": [
        ("KITTI text", [rb"\A[A-Za-z]\S*( -?[\d.]+){14}"]),
        ("DOTA text", [rb"(?m)^(-?[\d.]+ ){8}[A-Za-z]"]),
        ("MOT or VisDrone text", [rb"\A(-?[\d.]+,){7}"]),
        ("Keras YOLO text", [rb"\A\S.*\.\w+ (\d+,){4}\d"]),
        ("WIDER FACE text", [rb"\A\S+\.jpg\s+\d+\s+(\d+ ){9}"]),
    ],
    ".csv": [("Open Images CSV", [rb"ImageID,", rb"XMin"]), ("CSV", [])],
    ".tsv": [("TSV", [])],
    ".xlsx": [("Excel", [])],
    ".jsonl": [("JSON Lines", [])],
    ".ndjson": [("JSON Lines", [])],
    ".manifest": [("SageMaker Ground Truth", [])],
    ".parquet": [("Parquet", [])],
    ".record": [("TFRecord", [])],
    ".tfrecord": [("TFRecord", [])],
    ".mat": [("MATLAB", [])],
    ".zip": [("a ZIP archive", [])],
}


def parse_labels(layout: Layout) -> tuple[str, ParsedLabels]:
    """Return the name and the labels of the format that labels the most images."""
    results: dict[str, ParsedLabels] = {}
    errors = []
    files_by_format = _group_files_by_format(layout)
    for name, read_format in _READERS.items():
        try:
            if files := files_by_format.get(name):
                results[name] = read_format(layout, files)
        except DataError as error:
            errors.append(error)
    label_files = {
        name: {record.image: record.label_file for record in result.records if record.annotations}
        for name, result in results.items()
    }
    if not any(label_files.values()):
        if errors:
            raise errors[0]
        issues = [issue for result in results.values() for issue in result.issues]
        raise DataError(describe_missing_labels(layout.index, [*layout.issues, *issues]))

    declared_format = "YOLO" if layout.manifests else None
    format_name = max(results, key=lambda name: (len(label_files[name]), name == declared_format))
    labels = results[format_name]
    for name, files_by_image in label_files.items():
        shared_images = files_by_image.keys() & label_files[format_name].keys()
        if shared_images and name != format_name:
            kind = f"second labels in another format than {format_name}, ignored"
            detail = f"{name}, for {len(shared_images)} images"
            labels.issues.report(kind, files_by_image[min(shared_images)], detail)
    for failure in errors:
        kind = f"unreadable labels beside the {format_name} ones"
        labels.issues.report(kind, layout.index.root, failure)
    other_files = {image: file for files in label_files.values() for image, file in files.items()}
    skipped_images = other_files.keys() - label_files[format_name].keys()
    for image in sorted(skipped_images):
        kind = f"labels in another format than {format_name}, image skipped"
        labels.issues.report(kind, other_files[image], image.name)
    labels.records = [record for record in labels.records if record.image not in skipped_images]
    labels.skipped_images |= skipped_images
    labels.skipped_images.update(*(result.skipped_images for result in results.values()))
    return format_name, labels


def describe_missing_labels(index: FileIndex, issues: Sequence[Issue]) -> str:
    """Return the error message for a dataset without a single usable box."""
    lines = [
        f"no labeled images in {index.root}: expected Pascal VOC XML, COCO JSON, LabelMe JSON, "
        "CVAT XML, Label Studio JSON, or YOLO text with a data.yaml or a names file"
    ]
    if not index.images:
        lines.append("the directory contains no images")
    json_files = filter(Path.is_file, index.filter_by_suffix(".json"))
    if unknown_file := next((file for file in json_files if not _detect_format(file)), None):
        reason = "JSON in an unknown format" if unknown_file.stat().st_size else "empty"
        lines.append(f"{unknown_file} is {reason}")
    first_files: dict[str, Path] = {}
    for file in index.files:
        if (name := _detect_format(file)) and name not in _READERS:
            first_files.setdefault(name, file)
    lines += [f"{file} is {name}, which is not supported" for name, file in first_files.items()]
    return "\n".join([*lines, *format_issues(issues, max_examples=3)])


def _group_files_by_format(layout: Layout) -> dict[str | None, list[Path]]:
    text_files = layout.index.filter_by_suffix(".txt")
    if layout.selected_file and layout.manifests:
        return {"YOLO": text_files}
    if layout.selected_file:
        return {_detect_format(layout.selected_file): [layout.selected_file]}
    files_by_format: dict[str | None, list[Path]] = defaultdict(list, {"YOLO": text_files})
    for file in layout.index.filter_by_suffix(".json", ".xml"):
        files_by_format[_detect_format(file)].append(file)
    if "LabelMe" in files_by_format:  # A truncated file must not leave its image as background.
        files_by_format["LabelMe"] += [
            file
            for file in files_by_format[None]
            if layout.index.find_image(file.stem, file.parent)
        ]
    return files_by_format


def _detect_format(file: Path) -> str | None:
    signatures = _SIGNATURES.get(file.suffix.lower(), [])
    data = b""
    if any(patterns for _, patterns in signatures) and file.is_file():
        data = file.read_bytes().replace(b"\0", b"")  # The patterns then match UTF-16 too.
    matches = (name for name, patterns in signatures if all(re.search(p, data) for p in patterns))
    return next(matches, None)

"""Reads a dataset: index its files, parse its labels, resolve its splits, validate."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from tqdm import tqdm

from yolomodel.class_names import normalize_class_name
from yolomodel.datasets.annotations import ImageRecord, ParsedLabels
from yolomodel.datasets.dataset import Dataset
from yolomodel.datasets.file_index import FileIndex
from yolomodel.datasets.formats.detection import describe_missing_labels, parse_labels
from yolomodel.datasets.issues import IssueLog
from yolomodel.datasets.layout import scan_dataset
from yolomodel.datasets.splits import SplitDeclarations, SplitMembers
from yolomodel.datasets.validation import validate_record, validate_splits
from yolomodel.errors import DataError
from yolomodel.io.files import sort_paths

# Terminal color codes, byte order marks, and control characters other than whitespace.
_CONTROL_SEQUENCE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f\ufeff]")


def read_dataset(path: Path) -> Dataset:
    """Read a dataset. Whatever is corrected, skipped or ambiguous is listed in its `issues`.

    Args:
        path: A directory, a `data.yaml`, a Darknet `.data` file, or a label file for all images.
    """
    layout = scan_dataset(path)
    root = layout.index.root
    format_name, labels = parse_labels(layout)
    issues = IssueLog([*layout.issues, *labels.issues])

    declarations = SplitDeclarations(layout, issues)
    background_images = _find_background_images(layout.index, labels, declarations.members, issues)
    records = labels.records + [
        ImageRecord(image=image, label_file=image, annotations=[]) for image in background_images
    ]
    excluded = {record.image for record in records if not declarations.is_in_scope(record.image)}
    for directory in sorted({image.parent for image in excluded}):
        issues.report("directory outside the manifest's path, skipped", directory)
    records = [record for record in records if record.image not in excluded]
    declarations.apply(records, labels.classes)

    classes, class_ids = _merge_class_names(labels.classes, root, issues)
    progress = tqdm(_merge_records(records, issues), "reading", disable=None, leave=False, delay=1)
    samples = [sample for item in progress if (sample := validate_record(item, class_ids, issues))]
    if not any(len(sample.boxes) for sample in samples):
        raise DataError(describe_missing_labels(layout.index, issues))
    dataset = Dataset(
        root=root,
        format=format_name,
        classes=classes,
        samples=samples,
        issues=issues,
        category_ids=_get_category_ids(labels, class_ids),
    )
    issues += validate_splits(dataset)
    return dataset


def _find_background_images(
    index: FileIndex, labels: ParsedLabels, split_members: SplitMembers, issues: IssueLog
) -> list[Path]:
    """Report the images without labels, and return those that count as showing no objects.

    These are in a directory or in a declared split where other images have label files.
    """
    labeled_images = {record.image for record in labels.records} | labels.skipped_images
    if not labeled_images:
        return []
    images_in_labeled_splits = set().union(
        *(images for images in split_members.values() if not labeled_images.isdisjoint(images))
    )
    background_images = []
    for directory, images in index.images_by_directory.items():
        labeled_stems = {image.stem for image in images if image in labeled_images}
        skipped_count = 0
        for image in images:
            if image in labeled_images:
                continue
            if not labeled_stems and image not in images_in_labeled_splits:
                skipped_count += 1
            elif not labels.has_file_per_image:
                issues.report("image in no label file, skipped", image)
            elif image.stem in labeled_stems:
                issues.report("image with the stem of a labeled image, skipped", image)
            else:
                issues.report("image without a label file, used as background", image)
                background_images.append(image)
        if skipped_count:
            detail = f"{skipped_count} images"
            issues.report("directory of images without labels, skipped", directory, detail)
    return background_images


def _merge_class_names(
    names: Iterable[str], root: Path, issues: IssueLog
) -> tuple[tuple[str, ...], dict[str | None, int]]:
    """Return the distinct classes, and the class id of every spelling in `names`."""
    classes: list[str] = []
    ids_by_key: dict[str, int] = {}
    ids_by_name: dict[str | None, int] = {}
    for name in names:
        visible_name = _CONTROL_SEQUENCE.sub("", name)
        if not (spelling := unicodedata.normalize("NFC", " ".join(visible_name.split()))):
            continue
        class_id = ids_by_key.setdefault(normalize_class_name(spelling), len(classes))
        if class_id == len(classes):
            classes.append(spelling)
        else:
            issues.report("class named twice, merged", root, f"{spelling!r}, {classes[class_id]!r}")
        ids_by_name[name] = class_id
    return tuple(classes), ids_by_name


def _get_category_ids(
    labels: ParsedLabels, class_ids: dict[str | None, int]
) -> tuple[int, ...] | None:
    if labels.category_ids is None:
        return None
    category_ids: dict[int, int] = {}
    for name, category_id in labels.category_ids.items():
        if name in class_ids:
            category_ids.setdefault(class_ids[name], category_id)
    return tuple(category_ids.values())


def _merge_records(records: Sequence[ImageRecord], issues: IssueLog) -> list[ImageRecord]:
    """Return one record for each image, sorted by path, with the splits of all its records."""
    records_by_image: dict[Path, ImageRecord] = {}
    for record in records:
        first = records_by_image.setdefault(record.image, record)
        if first is record:
            continue
        first.splits |= record.splits
        if _get_objects(first) != _get_objects(record):
            detail = f"{record.image.name} has those in {first.label_file}"
            issues.report(
                "second, different labels for an image, skipped", record.label_file, detail
            )
    return [records_by_image[image] for image in sort_paths(records_by_image)]


def _get_objects(record: ImageRecord) -> set[object]:
    return {(annotation.class_name, annotation.box) for annotation in record.annotations}

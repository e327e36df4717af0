"""Checks annotations against their images, and splits against each other."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from yolomodel.arrays import Size
from yolomodel.datasets.annotations import Annotation, Box, ImageRecord
from yolomodel.datasets.dataset import Dataset
from yolomodel.datasets.issues import IssueLog
from yolomodel.datasets.sample import Sample
from yolomodel.errors import ImageError
from yolomodel.io.image import LazyImage

# A box that exceeds its image by no more than this was only rounded, and is clipped silently.
_ROUNDING_TOLERANCE_PIXELS = 1.5
# A normalized box with a larger width or height is in another unit, and is not clipped.
_MAX_NORMALIZED_SIDE = 2


def validate_record(
    record: ImageRecord, class_ids: Mapping[str | None, int], issues: IssueLog
) -> Sample | None:
    """Return the sample with its valid boxes, or None if the image must be skipped."""
    try:
        data = record.image.read_bytes()
        image = LazyImage(data)
        image.check_complete()
    except (ImageError, OSError) as error:
        issues.report("unreadable image, skipped", record.image, error)
        return None
    stated_size = record.stated_size
    if record.annotations and stated_size and all(stated_size) and stated_size != image.size:
        detail = (
            f"the labels are for {stated_size[0]}x{stated_size[1]}, but {record.image.name} is "
            f"{image.size[0]}x{image.size[1]} upright: label it as it is displayed"
        )
        issues.report(
            "labels for another size or rotation, image skipped", record.label_file, detail
        )
        return None

    annotations = []
    boxes = []
    for annotation in record.annotations:
        if annotation.class_name not in class_ids:
            issues.report(
                "box of an unknown class, skipped", record.label_file, annotation.location
            )
        elif box := _validate_box(annotation, record, image.size, issues):
            annotations.append(annotation)
            boxes.append(box)
    return Sample(
        path=record.image,
        size=image.size,
        boxes=np.array(boxes, np.float32).reshape(-1, 4),
        class_ids=np.array([class_ids[item.class_name] for item in annotations], np.intp),
        difficult=np.array([item.difficult for item in annotations], bool),
        crowd=np.array([item.crowd for item in annotations], bool),
        declared_splits=record.splits,
        digest=hashlib.sha256(data).digest(),
    )


def _validate_box(
    annotation: Annotation, record: ImageRecord, image_size: Size, issues: IssueLog
) -> Box | None:
    """Return the box in pixels and clipped to the image, or None if it is unusable."""
    width, height = image_size
    x1, y1, x2, y2 = box = annotation.box
    if record.is_normalized:
        if _MAX_NORMALIZED_SIDE < max(x2 - x1, y2 - y1) < math.inf:
            detail = f"{annotation.location}: expected fractions of the image size, not pixels"
            issues.report("box outside its image, skipped", record.label_file, detail)
            return None
        x1, y1, x2, y2 = box = (x1 * width, y1 * height, x2 * width, y2 * height)
    clipped = (max(x1, 0), max(y1, 0), min(x2, width), min(y2, height))
    result = None
    if not (x1 < x2 and y1 < y2 and math.isfinite(x2 - x1 + y2 - y1)):
        kind = "empty box, skipped"
    elif max(x2 - x1, y2 - y1) < 1:
        kind = "box smaller than a pixel, skipped"
    elif not (clipped[0] < clipped[2] and clipped[1] < clipped[3]):
        kind = "box outside its image, skipped"
    elif max(-x1, -y1, x2 - width, y2 - height) > _ROUNDING_TOLERANCE_PIXELS:
        kind = "box partly outside its image, clipped"
        result = clipped
    else:
        return clipped
    detail = f"{annotation.location}, {[round(value, 1) for value in box]}"
    issues.report(kind, record.label_file, detail)
    return result


def validate_splits(dataset: Dataset) -> IssueLog:
    """Report images that are in several splits or in none, and copies in different splits."""
    issues = IssueLog()
    splits = dataset.assign_splits()
    split_by_path = {sample.path: name for name, samples in splits.items() for sample in samples}
    uses_by_overlap: dict[frozenset[str], Counter[str]] = defaultdict(Counter)
    for sample in dataset.samples:
        if len(names := sample.declared_splits - {"trainval"}) > 1:
            uses_by_overlap[names][split_by_path[sample.path]] += 1
    for names, uses in uses_by_overlap.items():
        counts = " and ".join(f"{count} only for {name}" for name, count in sorted(uses.items()))
        detail = f"{uses.total()} images are in {' and '.join(sorted(names))}; using {counts}"
        issues.report("overlapping splits", dataset.root, detail)

    first_by_digest: dict[bytes, Sample] = {}
    for sample in dataset.samples:
        if not (split := split_by_path.get(sample.path)):
            issues.report("image in no split, not trained on", sample.path)
            continue
        first = first_by_digest.setdefault(sample.digest, sample)
        if (first_split := split_by_path[first.path]) != split:
            detail = f"it is in {split}, and a duplicate of {first.path} in {first_split}"
            issues.report("identical images in two splits, scores inflated", sample.path, detail)
    return issues

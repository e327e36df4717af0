"""The images of the report: those with the most errors, and crops of likely label errors.

Their number and size are limited, so that the report stays under 20 MB for any dataset.
"""

import os
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yolomodel import hardware
from yolomodel.arrays import Bools, Floats, Region
from yolomodel.evaluation.analysis import Analysis
from yolomodel.evaluation.error_kinds import ErrorKind
from yolomodel.evaluation.label_errors import Suspect
from yolomodel.evaluation.report.thumbnails import encode_thumbnail, fit_size, get_context_region
from yolomodel.io.image import LazyImage

MAX_IMAGES = 120
MAX_SUSPECTS = 200
MAX_BOXES_PER_IMAGE = 60

_WORST_IMAGE_COUNT = 36
_IMAGE_SIDE = 640
_CROP_SIDE = 192
_CROP_SOURCE_SIDE = 1280
_MAX_DECODE_THREADS = 4


@dataclass(frozen=True, kw_only=True)
class Thumbnail:
    file_name: str
    region: Region
    data_uri: str


@dataclass(frozen=True, kw_only=True)
class BoxError:
    kind: ErrorKind
    class_id: int
    box: Floats
    detail: str
    """A false positive's score, or a miss's verdict."""
    description: str


@dataclass(frozen=True, kw_only=True)
class ImageCard:
    thumbnail: Thumbnail
    miss_count: int
    false_positive_count: int
    errors: list[BoxError]
    correct_boxes: Floats


@dataclass(frozen=True, kw_only=True)
class Gallery:
    images: list[ImageCard]
    suspects: list[tuple[Suspect, Thumbnail]]


def build_gallery(analysis: Analysis) -> Gallery:
    is_missed = analysis.served_matches.find_missed_boxes()
    is_false_positive = analysis.served_matches.is_false_positive
    is_correct = analysis.served_matches.is_true_positive
    image_indices = _select_images(analysis, is_missed, is_false_positive)
    suspects = analysis.suspects[:MAX_SUSPECTS]
    thumbnails, crops = _render_thumbnails(analysis, image_indices, suspects)
    cards = []
    for image_index in image_indices:
        errors = _list_errors(analysis, image_index, is_missed, is_false_positive)
        miss_count = sum(error.kind is ErrorKind.MISSED for error in errors)
        rows = analysis.served_matches.detections.get_rows(image_index)
        correct_rows = rows[is_correct[rows]][:MAX_BOXES_PER_IMAGE]
        cards.append(
            ImageCard(
                thumbnail=thumbnails[image_index],
                miss_count=miss_count,
                false_positive_count=len(errors) - miss_count,
                errors=_limit_errors(errors),
                correct_boxes=analysis.served_matches.detections.boxes[correct_rows],
            )
        )
    return Gallery(images=cards, suspects=[(s, crops[i]) for i, s in enumerate(suspects)])


def _select_images(analysis: Analysis, is_missed: Bools, is_false_positive: Bools) -> list[int]:
    """Return the worst images, and the worst for each filter of the page, by error count."""
    ground_truth = analysis.served_matches.ground_truth
    detections = analysis.served_matches.detections
    image_indices, class_ids = (
        np.concatenate(
            [getattr(ground_truth, name)[is_missed], getattr(detections, name)[is_false_positive]]
        )
        for name in ("image_indices", "class_ids")
    )
    kinds = np.concatenate(
        [
            np.full(is_missed.sum(), ErrorKind.MISSED),
            analysis.served_errors.kinds[is_false_positive],
        ]
    )
    error_counts = Counter(image_indices.tolist())
    selected = dict(error_counts.most_common(_WORST_IMAGE_COUNT))
    for column in (kinds, class_ids):
        for value, _ in Counter(column.tolist()).most_common():
            if len(selected) < MAX_IMAGES:
                image_index = int(np.bincount(image_indices[column == value]).argmax())
                selected[image_index] = error_counts[image_index]
    return sorted(selected, key=lambda image_index: -selected[image_index])


def _list_errors(
    analysis: Analysis, image_index: int, is_missed: Bools, is_false_positive: Bools
) -> list[BoxError]:
    ground_truth = analysis.served_matches.ground_truth
    detections = analysis.served_matches.detections
    gt_rows = ground_truth.get_rows(image_index)
    errors = [
        BoxError(
            kind=ErrorKind.MISSED,
            class_id=int(ground_truth.class_ids[row]),
            box=ground_truth.boxes[row],
            detail=analysis.diagnoses[row].verdict,
            description=analysis.diagnoses[row].description,
        )
        for row in gt_rows[is_missed[gt_rows]].tolist()
    ]
    rows = detections.get_rows(image_index)
    for row in rows[is_false_positive[rows]].tolist():
        kind = ErrorKind(analysis.served_errors.kinds[row])
        description = f"False positive: {kind.description}."
        if kind is ErrorKind.CLASSIFICATION:
            label = analysis.classes[ground_truth.class_ids[analysis.served_errors.gt_rows[row]]]
            description = f"False positive: the object is labeled as {label}."
        errors.append(
            BoxError(
                kind=kind,
                class_id=int(detections.class_ids[row]),
                box=detections.boxes[row],
                detail=f"{detections.scores[row]:.2f}",
                description=description,
            )
        )
    return errors


def _limit_errors(errors: list[BoxError]) -> list[BoxError]:
    """Take from each kind and class in turn, so that no filter loses all of its boxes."""
    group_sizes: Counter[tuple[ErrorKind, int]] = Counter()
    ranks = []
    for error in errors:
        ranks.append(group_sizes[error.kind, error.class_id])
        group_sizes[error.kind, error.class_id] += 1
    return [errors[i] for i in sorted(np.argsort(ranks, kind="stable")[:MAX_BOXES_PER_IMAGE])]


def _render_thumbnails(
    analysis: Analysis, image_indices: list[int], suspects: list[Suspect]
) -> tuple[dict[int, Thumbnail], dict[int, Thumbnail]]:
    """Return the whole images by image index, and the crops by suspect index."""
    root = Path(os.path.commonpath([sample.path.absolute().parent for sample in analysis.samples]))
    suspect_indices = defaultdict(list)
    for index, suspect in enumerate(suspects):
        suspect_indices[suspect.image_index].append(index)
    thumbnails = {}
    crops = {}

    def render_image(image_index: int) -> None:
        sample = analysis.samples[image_index]
        source_side = _CROP_SOURCE_SIDE if image_index in suspect_indices else _IMAGE_SIDE
        pixels = LazyImage(sample.path).decode(fit_size(sample.size, source_side))

        def render_region(region: Region, max_side: int) -> Thumbnail:
            return Thumbnail(
                file_name=str(sample.path.absolute().relative_to(root)),
                region=region,
                data_uri=encode_thumbnail(pixels, sample.size, region, max_side),
            )

        if image_index in image_indices:
            thumbnails[image_index] = render_region((0, 0, *sample.size), _IMAGE_SIDE)
        for index in suspect_indices.get(image_index, ()):
            region = get_context_region(suspects[index].box, sample.size)
            crops[index] = render_region(region, _CROP_SIDE)

    with ThreadPoolExecutor(min(hardware.get_cpu_count(), _MAX_DECODE_THREADS)) as executor:
        list(executor.map(render_image, {*image_indices, *suspect_indices}))
    return thumbnails, crops

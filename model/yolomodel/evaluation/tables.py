"""The ground truth and the detections of a whole dataset, as one array per column."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from yolomodel.arrays import Bools, Floats, Ints
from yolomodel.class_names import normalize_class_name
from yolomodel.datasets import Sample
from yolomodel.errors import DataError
from yolomodel.inference.detections import Detections

NO_INDEX = -1
"""Stands for a class or a row that does not exist."""


def map_class_ids(source_classes: Sequence[str], target_classes: Sequence[str]) -> Ints:
    """Return the id in `target_classes` of each of `source_classes`, by name, or `NO_INDEX`."""
    ids_by_name = {normalize_class_name(name): i for i, name in enumerate(target_classes)}
    ids = [ids_by_name.get(normalize_class_name(name), NO_INDEX) for name in source_classes]
    return np.array(ids, np.int32)


@dataclass(frozen=True, kw_only=True)
class BoxTable:
    """N boxes of I images, grouped by image."""

    boxes: Floats
    """(N, 4) in xyxy format, in image pixels."""
    class_ids: Ints
    """(N,) indices into the dataset's classes."""
    offsets: Ints
    """(I + 1,) the first row of each image, then N."""

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def image_count(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def image_indices(self) -> Ints:
        """(N,)"""
        return np.arange(self.image_count, dtype=np.int32).repeat(np.diff(self.offsets))

    def get_rows(self, image_index: int) -> Ints:
        """Return the rows of one image's boxes."""
        return np.arange(self.offsets[image_index], self.offsets[image_index + 1])


@dataclass(frozen=True, kw_only=True)
class GroundTruth(BoxTable):
    """The labeled boxes."""

    classes: tuple[str, ...]
    is_ignored: Bools
    """(N,) difficult and crowd boxes, which count neither as hits nor as misses."""

    @classmethod
    def from_samples(cls, samples: Sequence[Sample], classes: Sequence[str]) -> Self:
        is_ignored = [sample.difficult | sample.crowd for sample in samples]
        if all(mask.all() for mask in is_ignored):
            raise DataError(f"the {len(samples)} images have no boxes to score against")
        return cls(
            boxes=np.concatenate([sample.boxes for sample in samples]),
            class_ids=np.concatenate([sample.class_ids for sample in samples]),
            offsets=np.cumsum([0, *map(len, is_ignored)]),
            classes=tuple(classes),
            is_ignored=np.concatenate(is_ignored),
        )

    def count_boxes(self, mask: Bools | bool = True) -> Ints:
        """Return the number (C,) of each class's boxes that are in `mask` and not ignored."""
        return np.bincount(self.class_ids[mask & ~self.is_ignored], minlength=len(self.classes))


@dataclass(frozen=True, kw_only=True)
class DetectionTable(BoxTable):
    """The detections, sorted by descending score within each image."""

    scores: Floats
    model_classes: tuple[str, ...]

    @classmethod
    def from_detections(cls, detections: Iterable[Detections], classes: Sequence[str]) -> Self:
        """Collect each image's detections, without those of a class that `classes` lacks."""
        boxes = []
        scores = []
        class_ids = []
        model_classes: tuple[str, ...] = ()
        for item in detections:
            if item.classes != model_classes:
                model_classes = item.classes
                dataset_ids = map_class_ids(model_classes, classes)
            order = (-item.scores).argsort(kind="stable")
            order = order[dataset_ids[item.class_ids[order]] != NO_INDEX]
            boxes.append(item.boxes[order].astype(np.float32))
            scores.append(item.scores[order].astype(np.float32))
            class_ids.append(dataset_ids[item.class_ids[order]])
        return cls(
            boxes=np.concatenate(boxes),
            class_ids=np.concatenate(class_ids),
            offsets=np.cumsum([0, *map(len, scores)]),
            scores=np.concatenate(scores),
            model_classes=model_classes,
        )

    @cached_property
    def ranking(self) -> Ints:
        """(N,) the rows by descending score. Ties keep their order."""
        return (-self.scores).argsort(kind="stable").astype(np.int32)


def group_by_class(rows: Ints, class_ids: Ints, class_count: int) -> list[Ints]:
    """Split `rows` into one array per class, in order. `class_ids` is indexed by row."""
    row_class_ids = class_ids[rows]
    boundaries = np.bincount(row_class_ids, minlength=class_count).cumsum()[:-1]
    return np.split(rows[row_class_ids.argsort(kind="stable")], boundaries)

"""Average precision, as COCO and Pascal VOC define it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from tqdm import tqdm

from yolomodel.arrays import Bools, Floats, Ints
from yolomodel.datasets import Sample
from yolomodel.diagnostics.matching import MATCH_IOU
from yolomodel.errors import DataError, ImageError
from yolomodel.evaluation.matching import (
    AREA_RANGES,
    Matches,
    Outcome,
    is_in_area_ranges,
    match_detections,
)
from yolomodel.evaluation.tables import NO_INDEX, group_by_class, map_class_ids
from yolomodel.inference.detections import Detections
from yolomodel.inference.detector import Detector
from yolomodel.inference.pipeline import InferenceResult
from yolomodel.inference.request import Options
from yolomodel.ops.boxes import compute_iou

EVALUATION_OPTIONS = Options(confidence=0.005, iou=0.45, max_detections=100)
"""Darknet's thresholds for scoring, and COCO's limit on the detections per image."""
RECALLS = np.linspace(0, 1, 101)
METRIC_NAMES = ("ap", "ap50", "voc_map", "voc07_map")

# COCO's limit of 100 is this multiple of the box count of its densest validation image.
_DETECTIONS_PER_BOX = 1.5
_MAX_QUOTED_CLASSES = 5


@dataclass(frozen=True, kw_only=True)
class ClassScores:
    """One class's scores, each from 0 to 1."""

    box_count: int
    ap: float
    """COCO's AP: the mean over IoU thresholds from 0.5 to 0.95."""
    ap50: float
    voc_map: float
    """Pascal VOC's AP since 2010, over all points of the curve."""
    voc07_map: float
    """Pascal VOC's AP of 2007, over 11 points."""
    precision: Floats
    """At IoU 0.5, at each of `RECALLS`."""

    def get_metrics(self) -> dict[str, float]:
        """Return the value of each of `METRIC_NAMES`."""
        return {name: getattr(self, name) for name in METRIC_NAMES}


@dataclass(frozen=True, kw_only=True)
class SizeScores:
    """The mean AP of the classes that have boxes in one of `AREA_RANGES`."""

    box_count: int
    ap: float
    ap50: float


@dataclass(frozen=True, kw_only=True)
class Scores:
    """The scores of each class, and of each object size, that has boxes."""

    image_count: int
    classes: dict[str, ClassScores]
    sizes: dict[str, SizeScores]
    unknown_classes: list[str]
    """The classes that the model lacks. They score 0."""

    def get_means(self) -> dict[str, float]:
        """Return the mean of each of `METRIC_NAMES` over the classes."""
        rows = [scores.get_metrics() for scores in self.classes.values()]
        return {name: float(np.mean([row[name] for row in rows])) for name in METRIC_NAMES}

    @classmethod
    def from_matches(cls, matches: Matches) -> Self:
        ground_truth = matches.ground_truth
        detections = matches.detections
        classes = ground_truth.classes
        rankings = group_by_class(detections.ranking, detections.class_ids, len(classes))
        box_counts = [ground_truth.count_boxes(m) for m in is_in_area_ranges(ground_truth.boxes).T]
        curves = {  # By area range, then by class id: (IoU thresholds, recalls).
            name: {
                class_id: _compute_curves(matches.outcomes[rankings[class_id], index], count)
                for class_id, count in enumerate(box_counts[index].tolist())
                if count
            }
            for index, name in enumerate(AREA_RANGES)
        }
        voc_outcomes = _match_as_voc(matches)
        class_scores = {}
        for class_id, precision in curves["all"].items():
            box_count = int(box_counts[0][class_id])
            voc_map, voc07_map = _compute_voc_ap(voc_outcomes[rankings[class_id]], box_count)
            class_scores[classes[class_id]] = ClassScores(
                box_count=box_count,
                ap=float(precision.mean()),
                ap50=float(precision[0].mean()),
                voc_map=voc_map,
                voc07_map=voc07_map,
                precision=precision[0],
            )
        size_scores = {}
        for name, counts in zip(AREA_RANGES, box_counts, strict=True):
            if name != "all" and counts.any():
                ap_by_iou = np.mean(list(curves[name].values()), axis=(0, 2))
                size_scores[name] = SizeScores(
                    box_count=int(counts.sum()),
                    ap=float(ap_by_iou.mean()),
                    ap50=float(ap_by_iou[0]),
                )
        model_ids = map_class_ids(classes, detections.model_classes)
        return cls(
            image_count=ground_truth.image_count,
            classes=class_scores,
            sizes=size_scores,
            unknown_classes=[classes[i] for i in curves["all"] if model_ids[i] == NO_INDEX],
        )


def score_detections(
    samples: Sequence[Sample], classes: Sequence[str], detections: Iterable[Detections]
) -> Scores:
    """Score each sample's detections. Classes are matched by name."""
    return Scores.from_matches(match_detections(samples, classes, detections))


def evaluate_detector(
    detector: Detector, samples: Sequence[Sample], classes: Sequence[str]
) -> Scores:
    """Run a detector on labeled images, and score its detections."""
    return Scores.from_matches(match_detector(detector, samples, classes))


def match_detector(
    detector: Detector, samples: Sequence[Sample], classes: Sequence[str]
) -> Matches:
    """Run a detector on labeled images, and match its detections."""
    options = make_evaluation_options(samples)
    results = run_detector(detector, samples, restrict_classes(options, detector, classes))
    return match_detections(samples, classes, (result.detections for result in results))


def make_evaluation_options(samples: Sequence[Sample]) -> Options:
    """Return `EVALUATION_OPTIONS`, with the first multiple of its limit that suits `samples`."""
    max_box_count = max((len(sample.boxes) for sample in samples), default=0)
    step = EVALUATION_OPTIONS.max_detections
    step_count = max(1, math.ceil(_DETECTIONS_PER_BOX * max_box_count / step))
    return replace(EVALUATION_OPTIONS, max_detections=step * step_count)


def restrict_classes(options: Options, detector: Detector, classes: Sequence[str]) -> Options:
    """Exclude the model's classes that `classes` lacks, so that they do not use up the limit."""
    model_classes = detector.metadata.classes
    shared_ids = np.flatnonzero(map_class_ids(model_classes, classes) != NO_INDEX)
    if not len(shared_ids):
        raise DataError(
            f"no class of the dataset ({', '.join(classes[:_MAX_QUOTED_CLASSES])}) is one of the "
            f"model's ({', '.join(model_classes[:_MAX_QUOTED_CLASSES])}): they are matched by name"
        )
    if len(shared_ids) == len(model_classes):
        return options
    return replace(options, classes=[model_classes[class_id] for class_id in shared_ids])


def run_detector(
    detector: Detector, samples: Sequence[Sample], options: Options, *, return_logits: bool = False
) -> Iterator[InferenceResult]:
    """Yield each sample's result, with a progress bar. An unreadable image is a `DataError`."""
    paths = (sample.path for sample in samples)
    results = detector.run_requests(paths, options, return_logits=return_logits)
    progress = tqdm(results, "detecting", len(samples), leave=False, disable=None, unit="image")
    for sample, result in zip(samples, progress, strict=True):
        if isinstance(result, ImageError):
            raise DataError(f"{sample.path}: {result}")
        yield result


def interpolate_precision(is_true_positive: Bools, box_count: int) -> Floats:
    """Return the precision at each of `RECALLS`, from one class's ranked detections."""
    hit_counts, precision = _compute_precision_envelope(is_true_positive)
    return np.append(precision, 0)[np.searchsorted(hit_counts / box_count, RECALLS)]


def _compute_precision_envelope(is_true_positive: Bools) -> tuple[Ints, Floats]:
    """Return, at each rank, the true-positive count and the best precision from there on."""
    hit_counts = is_true_positive.cumsum()
    precision = hit_counts / np.arange(1, len(hit_counts) + 1)
    return hit_counts, np.maximum.accumulate(precision[::-1])[::-1]


def _drop_ignored(outcomes: Ints) -> Bools:
    is_true_positive: Bools = outcomes[outcomes != Outcome.IGNORED] == Outcome.TRUE_POSITIVE
    return is_true_positive


def _compute_curves(outcomes: Ints, box_count: int) -> Floats:
    """Return the precision (IoU thresholds, recalls) from ranked outcomes (D, IoU thresholds)."""
    return np.stack([interpolate_precision(_drop_ignored(row), box_count) for row in outcomes.T])


def _compute_voc_ap(outcomes: Ints, box_count: int) -> tuple[float, float]:
    """Return the AP over all points and over 11 points, from one class's ranked outcomes."""
    is_true_positive = _drop_ignored(outcomes)
    hit_counts, precision = _compute_precision_envelope(is_true_positive)
    ranks = np.searchsorted(10 * hit_counts, np.arange(11) * box_count)
    all_points = precision[is_true_positive].sum() / box_count
    return float(all_points), float(np.append(precision, 0)[ranks].mean())


def _match_as_voc(matches: Matches) -> Ints:
    """Return each detection's `Outcome`. Unlike COCO, VOC tries only the box with the best IoU."""
    ground_truth = matches.ground_truth
    detections = matches.detections
    outcomes = np.full(len(detections), Outcome.FALSE_POSITIVE, np.int8)
    for image_index in np.unique(ground_truth.image_indices).tolist():
        rows = detections.get_rows(image_index)
        gt_rows = ground_truth.get_rows(image_index)
        iou = compute_iou(detections.boxes[rows], ground_truth.boxes[gt_rows])
        iou *= detections.class_ids[rows, None] == ground_truth.class_ids[gt_rows]
        is_hit = iou.max(axis=1) > MATCH_IOU
        hit_rows = rows[is_hit]
        hit_gt_rows = gt_rows[iou.argmax(axis=1)[is_hit]]
        outcomes[hit_rows[np.unique(hit_gt_rows, return_index=True)[1]]] = Outcome.TRUE_POSITIVE
        outcomes[hit_rows[ground_truth.is_ignored[hit_gt_rows]]] = Outcome.IGNORED
    return outcomes

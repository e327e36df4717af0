"""Matching of detections to ground truth by COCO's rules, which faster-coco-eval implements."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from yolomodel.arrays import Bools, Floats, Ints
from yolomodel.datasets import Sample
from yolomodel.evaluation.tables import NO_INDEX, BoxTable, DetectionTable, GroundTruth
from yolomodel.inference.detections import Detections
from yolomodel.ops.boxes import compute_box_area, get_box_sizes

IOU_THRESHOLD_COUNT = 10
"""COCO's thresholds run from `MATCH_IOU` to 0.95."""
AREA_RANGES = {
    "all": (0, 1e10),
    "small": (0, 32**2),
    "medium": (32**2, 96**2),
    "large": (96**2, 1e10),
}
"""COCO's object sizes, in square image pixels."""

# The library needs over 1 KB per detection, so each call gets about this many.
_DETECTIONS_PER_CALL = 4096


class Outcome(IntEnum):
    IGNORED = -1
    FALSE_POSITIVE = 0
    TRUE_POSITIVE = 1


@dataclass(frozen=True, kw_only=True)
class Matches:
    """The result of matching D detections."""

    ground_truth: GroundTruth
    detections: DetectionTable
    outcomes: Ints
    """(D, area ranges, IoU thresholds) of `Outcome`."""
    gt_rows: Ints
    """(D,) the box of each true positive at `MATCH_IOU`, else `NO_INDEX`."""

    @property
    def is_true_positive(self) -> Bools:
        """(D,) at `MATCH_IOU`."""
        return np.equal(self.outcomes[:, 0, 0], Outcome.TRUE_POSITIVE)

    @property
    def is_false_positive(self) -> Bools:
        """(D,) at `MATCH_IOU`."""
        return np.equal(self.outcomes[:, 0, 0], Outcome.FALSE_POSITIVE)

    def find_missed_boxes(self) -> Bools:
        """Return a mask of the ground-truth boxes that no detection matches."""
        is_missed = ~self.ground_truth.is_ignored
        is_missed[self.gt_rows[self.is_true_positive]] = False
        return is_missed


def is_in_area_ranges(boxes: Floats) -> Bools:
    """Return whether each of the boxes (N, 4) lies in each of `AREA_RANGES`, as (N, ranges)."""
    min_areas, max_areas = np.transpose(list(AREA_RANGES.values()))
    areas = compute_box_area(boxes)[:, None]
    is_in_range: Bools = (areas >= min_areas) & (areas <= max_areas)
    return is_in_range


def match_detections(
    samples: Sequence[Sample], classes: Sequence[str], detections: Iterable[Detections]
) -> Matches:
    """Match each sample's detections to its boxes. Classes are matched by name."""
    ground_truth = GroundTruth.from_samples(samples, classes)
    table = DetectionTable.from_detections(detections, classes)
    if table.image_count != len(samples):
        raise ValueError(f"got detections of {table.image_count} images for {len(samples)} samples")
    # Only boxes of one class in one image can match, so each such group is scored as an image.
    gt_groups, groups = (
        item.image_indices.astype(np.int64) * len(classes) + item.class_ids
        for item in (ground_truth, table)
    )
    outcomes = np.empty((len(table), len(AREA_RANGES), IOU_THRESHOLD_COUNT), np.int8)
    outcomes[:] = Outcome.IGNORED
    outcomes[is_in_area_ranges(table.boxes)] = Outcome.FALSE_POSITIVE
    gt_rows = np.full(len(table), NO_INDEX, np.int32)
    for rows in _split_groups(np.isin(groups, gt_groups).nonzero()[0], groups):
        chunk_gt_rows = np.isin(gt_groups, groups[rows]).nonzero()[0]
        outcomes[rows], gt_rows[rows] = _run_coco_matching(
            _build_coco(ground_truth, chunk_gt_rows, gt_groups, iscrowd=ground_truth.is_ignored),
            _build_coco(table, rows, groups, score=table.scores),
            len(rows),
        )
    return Matches(ground_truth=ground_truth, detections=table, outcomes=outcomes, gt_rows=gt_rows)


def _split_groups(rows: Ints, groups: Ints) -> Iterator[Ints]:
    """Yield `rows` sorted by group, in chunks of whole groups."""
    rows = rows[groups[rows].argsort(kind="stable")]
    sorted_groups = groups[rows]
    starts = np.unique(sorted_groups.searchsorted(sorted_groups[::_DETECTIONS_PER_CALL]))
    yield from np.split(rows, starts)[1:]


def _build_coco(table: BoxTable, rows: Ints, groups: Ints, **extra_columns: Any) -> Any:
    boxes = table.boxes[rows]
    columns = {
        "id": rows + 1,  # COCO reserves 0 for "unmatched".
        "image_id": groups[rows],
        "category_id": np.zeros_like(rows),
        "bbox": np.hstack([boxes[:, :2], get_box_sizes(boxes)]),
        "area": compute_box_area(boxes),
        **{name: column[rows] for name, column in extra_columns.items()},
    }
    records = zip(*(column.tolist() for column in columns.values()), strict=True)
    return COCO(
        {
            "images": [{"id": group} for group in np.unique(groups[rows]).tolist()],
            "categories": [{"id": 0}],
            "annotations": [dict(zip(columns, record, strict=True)) for record in records],
        }
    )


def _run_coco_matching(gt_coco: Any, detection_coco: Any, row_count: int) -> tuple[Ints, Ints]:
    """Return `Matches.outcomes` and `Matches.gt_rows`, by group and then by descending score."""
    evaluator = COCOeval_faster(gt_coco, detection_coco, "bbox", separate_eval=True)
    evaluator.params.areaRng = list(map(list, AREA_RANGES.values()))
    evaluator.params.maxDets = [row_count]
    evaluator.evaluate()
    # One result per area range and group, whose fields the library exposes only for pickling.
    states = [result.__getstate__() for result in evaluator._evalImgs_cpp]
    gt_ids, is_ignored = (
        np.hstack([np.reshape(state[field], (IOU_THRESHOLD_COUNT, -1)) for state in states])
        .reshape(IOU_THRESHOLD_COUNT, len(AREA_RANGES), row_count)
        .T
        for field in (0, 4)
    )
    outcomes = np.where(is_ignored, Outcome.IGNORED, gt_ids > 0)
    is_matched = outcomes[:, 0, 0] == Outcome.TRUE_POSITIVE
    return outcomes, np.where(is_matched, gt_ids[:, 0, 0] - 1, NO_INDEX)

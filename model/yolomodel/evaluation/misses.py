"""The verdict on each box that serving would miss, and the anchor that was responsible for it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from yolomodel.arrays import Bools, Ints
from yolomodel.datasets import Sample
from yolomodel.diagnostics.assignment import get_scale_name
from yolomodel.diagnostics.predictions import DecodedPredictions
from yolomodel.diagnostics.verdicts import diagnose_boxes
from yolomodel.evaluation.tables import NO_INDEX, GroundTruth
from yolomodel.inference.pipeline import InferenceResult
from yolomodel.inference.request import Options
from yolomodel.metadata import ModelMetadata


@dataclass(frozen=True, slots=True, kw_only=True)
class BoxDiagnosis:
    """What to report about a ground-truth box if no detection is matched to it."""

    verdict: str
    description: str
    size_index: int
    """The responsible anchor's index in `get_anchor_sizes`, or `NO_INDEX`."""


_UNKNOWN_CLASS = BoxDiagnosis(
    verdict="unknown_class", description="The model has no such class.", size_index=NO_INDEX
)
_MERGED_DESCRIPTION = "The detection that covers it is matched to a neighboring box."


def diagnose_sample(
    sample: Sample,
    model_class_ids: Ints,
    result: InferenceResult,
    metadata: ModelMetadata,
    options: Options,
) -> list[BoxDiagnosis]:
    """Diagnose each box of `sample` under the serving `options`.

    `model_class_ids` maps the dataset's class ids to the model's. `result` must have logits.
    """
    diagnoses = [_UNKNOWN_CLASS] * len(sample.boxes)
    class_ids = model_class_ids[sample.class_ids]
    if not len(rows := np.flatnonzero(class_ids != NO_INDEX)):
        return diagnoses
    detections = result.detections
    predictions = DecodedPredictions(
        result.logits, detections.transforms, detections.size, metadata, options
    )
    known_diagnoses = diagnose_boxes(sample.boxes[rows], class_ids[rows].tolist(), predictions)
    for row, diagnosis in zip(rows.tolist(), known_diagnoses, strict=True):
        # `diagnose_boxes` lets one detection cover several boxes, and scoring does not.
        is_covered = diagnosis.verdict == "detected"
        diagnoses[row] = BoxDiagnosis(
            verdict="merged" if is_covered else diagnosis.verdict,
            description=_MERGED_DESCRIPTION if is_covered else diagnosis.description,
            size_index=diagnosis.size_index,
        )
    return diagnoses


@dataclass(frozen=True, kw_only=True)
class AnchorMisses:
    scale: str
    size: tuple[float, float]
    """The anchor's width and height, in input pixels."""
    box_count: int
    """The boxes that the anchor is responsible for."""
    miss_count: int


@dataclass(frozen=True, kw_only=True)
class MissSummary:
    verdict_counts: dict[str, int]
    """Most frequent first."""
    anchors: list[AnchorMisses]

    @classmethod
    def from_diagnoses(
        cls,
        diagnoses: Sequence[BoxDiagnosis],
        is_missed: Bools,
        ground_truth: GroundTruth,
        metadata: ModelMetadata,
    ) -> Self:
        """`diagnoses` and `is_missed` have one entry for each row of `ground_truth`."""
        missed = [diagnoses[row] for row in np.flatnonzero(is_missed).tolist()]
        miss_counts = Counter(diagnosis.size_index for diagnosis in missed)
        box_counts = Counter(
            diagnoses[row].size_index for row in np.flatnonzero(~ground_truth.is_ignored).tolist()
        )
        anchors = [
            (get_scale_name(scale_index), size)
            for scale_index, scale in enumerate(metadata.scales)
            for size in scale.anchors
        ]
        return cls(
            verdict_counts=dict(Counter(diagnosis.verdict for diagnosis in missed).most_common()),
            anchors=[
                AnchorMisses(
                    scale=scale, size=size, box_count=box_counts[i], miss_count=miss_counts[i]
                )
                for i, (scale, size) in enumerate(anchors)
            ],
        )

    def group_by_scale(self) -> dict[str, list[AnchorMisses]]:
        groups: dict[str, list[AnchorMisses]] = {}
        for anchor in self.anchors:
            groups.setdefault(anchor.scale, []).append(anchor)
        return groups

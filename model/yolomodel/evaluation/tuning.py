"""Storing a confidence threshold for each class in a model file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from yolomodel.arrays import Floats
from yolomodel.datasets import Sample
from yolomodel.errors import DataError
from yolomodel.evaluation.metrics import match_detector
from yolomodel.evaluation.tables import NO_INDEX, map_class_ids
from yolomodel.evaluation.thresholds import Counts, Requirement, choose_thresholds
from yolomodel.inference.detector import Detector
from yolomodel.inference.engines.base import Device, Precision
from yolomodel.inference.request import DEFAULT_CONFIDENCE
from yolomodel.io.files import write_atomically
from yolomodel.metadata import ModelMetadata, read_model
from yolomodel.model_zoo import resolve_model_path


@dataclass(frozen=True, kw_only=True)
class TuningResult:
    """Every array is indexed by the dataset's class ids."""

    class_ids: list[int]
    """The dataset's classes that the model has."""
    thresholds: Floats
    counts: Counts
    previous_counts: Counts
    """At the thresholds that the model had before."""

    def describe(self) -> str:
        thresholds = self.thresholds[self.class_ids]
        return (
            f"stored confidence thresholds from {thresholds.min():g} to {thresholds.max():g}: "
            f"validation F1 {100 * self.counts.mean_f1:.1f}, "
            f"previously {100 * self.previous_counts.mean_f1:.1f}"
        )


def get_serving_thresholds(metadata: ModelMetadata, classes: Sequence[str]) -> Floats:
    """Return the threshold that serving applies by default to each of a dataset's classes."""
    stored_thresholds = metadata.thresholds or [DEFAULT_CONFIDENCE] * len(metadata.classes)
    # NO_INDEX selects the appended value.
    return np.append(stored_thresholds, DEFAULT_CONFIDENCE)[
        map_class_ids(classes, metadata.classes)
    ]


def tune_model(
    model: str | os.PathLike[str],
    output_path: Path,
    samples: Sequence[Sample],
    classes: Sequence[str],
    *,
    requirement: Requirement | None = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> TuningResult:
    """Choose thresholds on `samples`, and write a copy of `model` that stores them.

    A class of the model that `classes` lacks keeps its threshold. `output_path` may be `model`.
    """
    with Detector(model, device, precision) as detector:
        matches = match_detector(detector, samples, classes)
    if not matches.is_true_positive.any():
        raise DataError(
            f"the model detects no object of the {len(samples)} images at any confidence, "
            "so no threshold can be chosen"
        )
    thresholds = choose_thresholds(Counts.from_candidate_thresholds(matches), requirement)

    graph, metadata = read_model(resolve_model_path(model))
    dataset_ids = map_class_ids(metadata.classes, classes)
    model_thresholds = np.where(
        dataset_ids == NO_INDEX, metadata.thresholds or DEFAULT_CONFIDENCE, thresholds[dataset_ids]
    )
    tuned_metadata = metadata.model_copy(update={"thresholds": tuple(model_thresholds.tolist())})
    tuned_metadata.write_to_graph(graph)
    with write_atomically(output_path) as temporary_path:
        onnx.save(graph, temporary_path, format="protobuf")
    return TuningResult(
        class_ids=sorted(set(dataset_ids.tolist()) - {NO_INDEX}),
        thresholds=thresholds,
        counts=Counts.from_thresholds(matches, thresholds),
        previous_counts=Counts.from_thresholds(matches, get_serving_thresholds(metadata, classes)),
    )

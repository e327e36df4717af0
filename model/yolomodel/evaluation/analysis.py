"""Everything that `yoloserve eval` reports about a model on a set of images."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from yolomodel.arrays import Floats, Size
from yolomodel.datasets import Sample
from yolomodel.evaluation.actions import (
    Action,
    get_training_action,
    measure_threshold_action,
    select_actions,
)
from yolomodel.evaluation.error_kinds import (
    DetectionErrors,
    ErrorKind,
    ErrorTotal,
    summarize_errors,
)
from yolomodel.evaluation.label_errors import Suspect, find_label_errors
from yolomodel.evaluation.matching import Matches, match_detections
from yolomodel.evaluation.metrics import (
    Scores,
    make_evaluation_options,
    restrict_classes,
    run_detector,
)
from yolomodel.evaluation.misses import BoxDiagnosis, MissSummary, diagnose_sample
from yolomodel.evaluation.serving import replay_detections, to_serving_options
from yolomodel.evaluation.tables import map_class_ids
from yolomodel.evaluation.thresholds import Counts, choose_thresholds
from yolomodel.evaluation.trials import Trials
from yolomodel.evaluation.tuning import get_serving_thresholds
from yolomodel.inference.detections import Detections
from yolomodel.inference.detector import Detector
from yolomodel.inference.engines.base import Device, EngineConfig, Precision
from yolomodel.inference.request import Options, Tile
from yolomodel.metadata import ModelMetadata


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """Per-class arrays are indexed by the dataset's class ids."""

    metadata: ModelMetadata
    engine_config: EngineConfig
    options: Options
    """As used for scoring."""
    split: str
    samples: Sequence[Sample]
    trained_image_count: int
    matches: Matches
    scores: Scores

    thresholds: Floats
    """(C,) the thresholds that serving would use."""
    served_matches: Matches
    """Of the detections that serving would return."""
    served_counts: Counts
    tuned_thresholds: Floats
    """(C,) the thresholds that `tune` would choose on these images."""
    tuned_counts: Counts
    curves: Counts

    served_errors: DetectionErrors
    error_totals: dict[ErrorKind, ErrorTotal]
    diagnoses: Sequence[BoxDiagnosis]
    """One for each ground-truth box."""
    misses: MissSummary
    suspects: list[Suspect]
    trials: list[Action]
    """Every setting that was tried, whatever its gain."""
    actions: list[Action]

    @property
    def classes(self) -> tuple[str, ...]:
        return self.matches.ground_truth.classes

    @property
    def scored_class_ids(self) -> list[int]:
        """The ids of `scores.classes`."""
        return [i for i, count in enumerate(self.served_counts.box_counts.tolist()) if count]


def analyze_model(
    model: str | os.PathLike[str],
    samples: Sequence[Sample],
    classes: Sequence[str],
    *,
    split: str,
    trained_image_count: int = 0,
    device: Device = "auto",
    precision: Precision = "auto",
    size: Size | None = None,
    tile: Tile | None = None,
    trial_image_count: int | None = None,
) -> Analysis:
    """Score a model on `samples`, explain its errors, and measure what would reduce them.

    `split` and `trained_image_count` only describe `samples`. Other NMS settings, tiling and a
    larger input size are tried on at most `trial_image_count` images; `Trials` has the default.
    """
    options = replace(make_evaluation_options(samples), tile=tile)
    with Detector(model, device, precision, size=size) as detector:
        options = restrict_classes(options, detector, classes)
        thresholds = get_serving_thresholds(detector.metadata, classes)
        trials = Trials(samples, classes, detector.metadata, options, trial_image_count)
        matches, served_matches, diagnoses = _match_and_diagnose(
            detector, samples, classes, options, trials
        )
        changes = [
            measure_threshold_action(matches, thresholds),
            *trials.try_nms(),
            *trials.try_tiling(detector),
        ]
    # The first engine is closed, so that the two are never in memory together.
    changes += trials.try_size(lambda size: Detector(model, device, precision, size=size))

    curves = Counts.from_candidate_thresholds(matches)
    tuned_thresholds = choose_thresholds(curves)
    error_totals = summarize_errors(matches, DetectionErrors.from_matches(matches))
    return Analysis(
        metadata=detector.metadata,
        engine_config=detector.config,
        options=options,
        split=split,
        samples=samples,
        trained_image_count=trained_image_count,
        matches=matches,
        scores=Scores.from_matches(matches),
        thresholds=thresholds,
        served_matches=served_matches,
        served_counts=Counts.from_mask(served_matches),
        tuned_thresholds=tuned_thresholds,
        tuned_counts=Counts.from_thresholds(matches, tuned_thresholds),
        curves=curves,
        served_errors=DetectionErrors.from_matches(served_matches),
        error_totals=error_totals,
        diagnoses=diagnoses,
        misses=MissSummary.from_diagnoses(
            diagnoses,
            served_matches.find_missed_boxes(),
            matches.ground_truth,
            detector.metadata,
        ),
        suspects=find_label_errors(matches),
        trials=changes,
        actions=select_actions([*changes, get_training_action(error_totals, len(samples))]),
    )


def _match_and_diagnose(
    detector: Detector,
    samples: Sequence[Sample],
    classes: Sequence[str],
    options: Options,
    trials: Trials,
) -> tuple[Matches, Matches, list[BoxDiagnosis]]:
    """Return the matches for scoring and for serving, and the diagnoses, from one model run."""
    metadata = detector.metadata
    model_class_ids = map_class_ids(classes, metadata.classes)
    serving_options = to_serving_options(options)
    served_detections: list[Detections] = []
    diagnoses: list[BoxDiagnosis] = []

    def stream_detections() -> Iterator[Detections]:
        results = run_detector(detector, samples, options, return_logits=True)
        for index, (sample, result) in enumerate(zip(samples, results, strict=True)):
            diagnoses.extend(
                diagnose_sample(sample, model_class_ids, result, metadata, serving_options)
            )
            served_detections.append(replay_detections(result, metadata, serving_options))
            trials.record(index, result, served_detections[-1])
            yield result.detections

    matches = match_detections(samples, classes, stream_detections())
    return matches, match_detections(samples, classes, served_detections), diagnoses

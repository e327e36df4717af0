"""Postprocessing one image's model outputs again under other options, without the model."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Self

from yolomodel.arrays import Size
from yolomodel.inference.candidates import Candidates
from yolomodel.inference.detections import Detections
from yolomodel.inference.pipeline import InferenceResult
from yolomodel.inference.postprocessing import Postprocessor
from yolomodel.inference.request import Options
from yolomodel.metadata import ModelMetadata
from yolomodel.ops.box_coder import OBJECTNESS_COLUMN
from yolomodel.ops.resize import ResizeTransform

MIN_CONFIDENCE = 0.01
"""The lowest confidence that a remedy may propose."""

_MAX_CACHE_ENTRIES = 256


def relax_options(options: Options, metadata: ModelMetadata) -> Options:
    """Return options whose candidates suffice to replay `options` and any remedy of them."""
    confidence = min(MIN_CONFIDENCE, float(options.resolve_thresholds(metadata).min()))
    return replace(options, confidence=confidence, class_confidence=None, classes=None)


class Replay:
    """The candidates of each model input of one image, selected under `relax_options`."""

    def __init__(
        self,
        candidates: Sequence[Candidates],
        transforms: Sequence[ResizeTransform],
        image_size: Size,
        metadata: ModelMetadata,
    ) -> None:
        self._candidates = candidates
        self._transforms = transforms
        self._image_size = image_size
        self._metadata = metadata
        self._cache: dict[Hashable, Detections] = {}

    @classmethod
    def from_result(cls, result: InferenceResult, metadata: ModelMetadata) -> Self:
        candidates = [output.candidates for output in result.engine_outputs]
        return cls(candidates, result.detections.transforms, result.detections.size, metadata)

    def detect(self, options: Options) -> Detections:
        """Return what the pipeline detects in the same model inputs under `options`."""
        postprocessor = Postprocessor.from_metadata(self._metadata, options)
        thresholds = postprocessor.thresholds.tobytes()
        key = (thresholds, options.iou, options.agnostic, options.max_detections)
        # Removing and inserting an entry keeps the cache in least recently used order.
        if (detections := self._cache.pop(key, None)) is None:
            min_logit = postprocessor.min_objectness_logit
            candidates = [_filter_candidates(item, min_logit) for item in self._candidates]
            detections = postprocessor.run(candidates, self._transforms, self._image_size)
        self._cache[key] = detections
        if len(self._cache) > _MAX_CACHE_ENTRIES:
            del self._cache[next(iter(self._cache))]
        return detections


def _filter_candidates(candidates: Candidates, min_objectness_logit: float) -> Candidates:
    mask = candidates.logits[:, OBJECTNESS_COLUMN] >= min_objectness_logit
    return Candidates(
        logits=candidates.logits[mask], anchor_indices=candidates.anchor_indices[mask]
    )

"""The search for the smallest change of options under which a missed box is detected.

Every remedy is the result of a trial. A change of thresholds is replayed from stored candidates.
A change of the model inputs, such as tiling, requires the caller to run the model again.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from yolomodel.diagnostics.matching import MATCH_IOU, NEAR_IOU, GroundTruth
from yolomodel.diagnostics.parameters import (
    Parameters,
    get_changed_parameters,
    with_class,
    with_confidence,
)
from yolomodel.diagnostics.predictions import DecodedPredictions
from yolomodel.diagnostics.replay import MIN_CONFIDENCE, Replay
from yolomodel.inference.request import MIN_TILE_SIZE, Options
from yolomodel.ops.boxes import compute_iou
from yolomodel.ops.tiling import count_tiles

MAX_RERUN_INPUTS = 128
"""The limit on the model inputs of all tiling trials of one image."""

# A remedy beyond one of these two values mostly adds noise, so any other remedy is preferred.
_NOISY_CONFIDENCE = 0.05
_NOISY_NMS_IOU = 0.7
_MAX_NMS_IOU_PERCENT = 95
_MAX_PROPOSED_DETECTIONS = 1000
# Tiles that are not smaller than the image by this factor add little detail.
_MIN_TILE_MAGNIFICATION = 1.5


@dataclass(frozen=True, slots=True, kw_only=True)
class Remedy:
    """A change of parameters, and its measured result."""

    parameters: Parameters
    added_count: int
    """The increase in the number of detections, not counting the one that matches the box."""
    iou: float
    label: str
    is_noisy: bool

    @property
    def cost(self) -> tuple[bool, bool, int, int]:
        """Orders remedies from the smallest change."""
        return self.is_noisy, "tile" in self.parameters, len(self.parameters), self.added_count


class RemedySearch:
    """The best remedy so far for each missed box of one image.

    >>> search = RemedySearch(ground_truth, predictions)
    >>> for options in search.plan_reruns():
    ...     result = run_model(image, relax_options(options, metadata))
    ...     search.try_inputs(options, Replay.from_result(result, metadata))
    """

    def __init__(self, ground_truth: GroundTruth, predictions: DecodedPredictions) -> None:
        """Try every change that does not require the model."""
        self._ground_truth = ground_truth
        self._predictions = predictions
        self._metadata = predictions.metadata
        is_detected = ground_truth.find_detected(predictions.detections)
        self._missed_indices: list[int] = np.flatnonzero(~is_detected).tolist()
        self._remedies: dict[tuple[int, float], Remedy] = {}
        self.has_tried_tiling = len(predictions.transforms) > 1
        self.try_inputs(predictions.options, predictions.replay)

    def get_remedy(self, index: int) -> Remedy | None:
        return self._remedies.get((index, MATCH_IOU))

    def get_near_remedy(self, index: int) -> Remedy | None:
        """Return a smaller change than the remedy, if one detects the box approximately."""
        near_remedy = self._remedies.get((index, NEAR_IOU))
        if near_remedy is None or near_remedy.is_noisy or near_remedy.iou >= MATCH_IOU:
            return None
        remedy = self.get_remedy(index)
        return near_remedy if remedy is None or near_remedy.cost < remedy.cost else None

    def plan_reruns(self) -> Iterator[Options]:
        """Yield options with other model inputs, for as long as some box lacks a good remedy."""
        options = self._predictions.options
        transforms = self._predictions.transforms
        if len(transforms) > 1 and self._get_pending_indices():
            yield replace(options, tile="off")
        if options.region and self._is_any_pending_box_cropped():
            region = (0, 0, *self._predictions.detections.size)
            # A tile size that suits the region may exceed the tile limit on the whole image.
            is_tile_size = isinstance(options.tile, int)
            yield replace(options, region=region, tile="auto" if is_tile_size else options.tile)
        for tile_size in self._plan_tile_sizes():
            if not self._get_pending_indices():
                return
            self.has_tried_tiling = True
            yield replace(options, tile=tile_size)

    def try_inputs(self, options: Options, replay: Replay) -> None:
        """Try `options` with changed thresholds. `replay` holds the model's outputs for them."""
        detections = self._predictions.detections
        for index in self._get_pending_indices():
            has_near_match = self._ground_truth.find_match(index, detections, NEAR_IOU) is not None
            for min_iou in (MATCH_IOU,) if has_near_match else (MATCH_IOU, NEAR_IOU):
                trial = _Trial(
                    ground_truth=self._ground_truth,
                    predictions=self._predictions,
                    replay=replay,
                    index=index,
                    min_iou=min_iou,
                )
                for remedy in trial.find_remedies(options):
                    best = self._remedies.get((index, min_iou), remedy)
                    self._remedies[index, min_iou] = min(best, remedy, key=lambda item: item.cost)

    def _get_pending_indices(self) -> list[int]:
        return [
            index
            for index in self._missed_indices
            if (remedy := self.get_remedy(index)) is None or remedy.is_noisy
        ]

    def _is_any_pending_box_cropped(self) -> bool:
        boxes = self._ground_truth.boxes[self._get_pending_indices()]
        return bool((self._predictions.transforms[0].clip_boxes(boxes) != boxes).any())

    def _plan_tile_sizes(self) -> Iterator[int]:
        """Yield the model's input size times powers of two, from the largest useful one to 1/2."""
        transforms = self._predictions.transforms
        region_size = transforms[0].image_size
        input_side = max(self._metadata.size)
        max_exponent = math.log2(max(region_size) / _MIN_TILE_MAGNIFICATION / input_side)
        input_count = 0
        for exponent in range(math.floor(max_exponent), -2, -1):
            tile_size = max(round(input_side * 2**exponent), MIN_TILE_SIZE)
            if tile_size == max(transforms[-1].image_size):
                continue
            input_count += 1 + count_tiles(
                region_size, tile_size, self._predictions.options.overlap
            )
            if input_count > MAX_RERUN_INPUTS:
                return
            yield tile_size


@dataclass(frozen=True, slots=True, kw_only=True)
class _Trial:
    """The search over thresholds, for one box and one set of model inputs."""

    ground_truth: GroundTruth
    predictions: DecodedPredictions
    replay: Replay
    index: int
    min_iou: float

    def find_remedies(self, options: Options) -> Iterator[Remedy]:
        """Yield verified remedies: with unchanged confidence, with a moderate one, and with any."""
        metadata = self.predictions.metadata
        class_id = self.ground_truth.class_ids[self.index]
        max_detections = max(options.max_detections, _MAX_PROPOSED_DETECTIONS)
        widened = replace(with_class(options, metadata, class_id), max_detections=max_detections)
        thresholds = self.predictions.thresholds
        threshold = thresholds.max() if class_id is None else thresholds[class_id]
        probes = [widened] + [
            with_confidence(widened, metadata, class_id, confidence)
            for confidence in (_NOISY_CONFIDENCE, MIN_CONFIDENCE)
            if confidence < threshold
        ]
        for probe in probes:
            if (iou := self._find_min_nms_iou(probe)) is not None:
                yield from self._verify_remedy(
                    self._narrow_options(options, replace(probe, iou=iou))
                )
        # Merging tiles is not monotonic in the confidence, so the search above can miss this.
        yield from self._verify_remedy(with_confidence(options, metadata, None, MIN_CONFIDENCE))

    def _find_match(self, options: Options) -> int | None:
        return self.ground_truth.find_match(self.index, self.replay.detect(options), self.min_iou)

    def _find_min_nms_iou(self, probe: Options) -> float | None:
        def is_detected(iou: float) -> bool:
            return self._find_match(replace(probe, iou=iou)) is not None

        if is_detected(probe.iou):
            return probe.iou
        # Tiling together with looser NMS adds so many boxes that a match would be a coincidence.
        if self.min_iou < MATCH_IOU or probe.tile not in (self.predictions.options.tile, "off"):
            return None
        ious = [n / 100 for n in range(_MAX_NMS_IOU_PERCENT + 1) if n / 100 > probe.iou]
        if not ious or not is_detected(ious[-1]):
            return None
        return ious[bisect_left(ious, True, hi=len(ious) - 1, key=is_detected)]

    def _narrow_options(self, options: Options, probe: Options) -> Options:
        """Return `options` with only the changes that the match under `probe` requires."""
        metadata = self.predictions.metadata
        match = self.replay.detect(probe)[self._find_match(probe) or 0]
        class_id = int(match.class_ids.item())
        options = replace(with_class(options, metadata, class_id), iou=probe.iou)
        if match.scores[0] < self.predictions.thresholds[class_id]:
            confidence = max(math.floor(match.scores.item() * 100) / 100, MIN_CONFIDENCE)
            options = with_confidence(options, metadata, class_id, confidence)
        rank = self._find_match(replace(options, max_detections=probe.max_detections)) or 0
        return replace(options, max_detections=max(options.max_detections, rank + 1))

    def _verify_remedy(self, options: Options) -> Iterator[Remedy]:
        """Yield the remedy that `options` are, if they detect the box."""
        if (match_index := self._find_match(options)) is None:
            return
        metadata = self.predictions.metadata
        detections = self.replay.detect(options)
        match = detections[match_index]
        parameters = get_changed_parameters(self.predictions.options, options, metadata)
        threshold = options.resolve_thresholds(metadata)[match.class_ids.item()]
        yield Remedy(
            parameters=parameters,
            added_count=max(len(detections) - len(self.predictions.detections) - 1, 0),
            iou=compute_iou(self.ground_truth.boxes[self.index, None], match.rounded_boxes).item(),
            label=match.labels[0],
            is_noisy=bool("confidence" in parameters and threshold < _NOISY_CONFIDENCE)
            or ("iou" in parameters and options.iou > _NOISY_NMS_IOU),
        )

"""Trials of other NMS settings, tiling and a larger input, on a seeded sample of the images."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from yolomodel.arrays import Size
from yolomodel.datasets import Sample
from yolomodel.evaluation.actions import Action
from yolomodel.evaluation.matching import match_detections
from yolomodel.evaluation.metrics import run_detector, score_detections
from yolomodel.evaluation.serving import replay_detections, to_serving_options
from yolomodel.evaluation.thresholds import Counts
from yolomodel.inference.detections import Detections
from yolomodel.inference.detector import Detector
from yolomodel.inference.pipeline import InferenceResult
from yolomodel.inference.preprocessing import plan_inputs
from yolomodel.inference.request import Options
from yolomodel.metadata import ModelMetadata

_NMS_TRIALS: dict[str, Callable[[Options], Options]] = {
    "iou=0.3": lambda options: replace(options, iou=0.3),
    "iou=0.6": lambda options: replace(options, iou=0.6),
    "agnostic=true": lambda options: replace(options, agnostic=True),
}
_SIZE_FACTOR = 1.5
# A trial with tiles gets at most this many model inputs for each image that it is allowed.
_INPUTS_PER_IMAGE = 4

_DEFAULT_MAX_IMAGES = 200
# By default, a trial that reruns the model gets this fraction of the images. It stops after the
# same fraction of those, the pilot, unless it gains there.
_RERUN_FRACTION = 1 / 3
_MIN_RERUN_IMAGES = 24
_MIN_PILOT_IMAGES = 8


@dataclass(frozen=True, kw_only=True)
class _ImageOutput:
    scored: Detections
    served: Detections


class Trials:
    """Compares other settings with `options`. `record` must first get the scoring run's results.

    Each trial uses `image_count` images or, if that is None, a number that grows with `samples`.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        classes: Sequence[str],
        metadata: ModelMetadata,
        options: Options,
        image_count: int | None,
    ) -> None:
        self._classes = classes
        self._metadata = metadata
        self._options = options
        self._has_pilot = image_count is None
        if image_count is None:
            image_count = _DEFAULT_MAX_IMAGES
            rerun_count = max(round(_RERUN_FRACTION * len(samples)), _MIN_RERUN_IMAGES)
            self._rerun_count = min(rerun_count, image_count)
        else:
            self._rerun_count = image_count
        indices = random.Random(0).sample(range(len(samples)), len(samples))
        # Scoring needs a box, and a trial may use any prefix of the sample.
        has_box = [not (sample.difficult | sample.crowd).all() for sample in samples]
        indices.insert(0, indices.pop(int(np.argmax([has_box[index] for index in indices]))))
        self._indices = indices[:image_count]
        self._samples = [samples[index] for index in self._indices]
        self._baseline: dict[int, _ImageOutput] = {}
        self._nms_outputs: dict[str, dict[int, _ImageOutput]] = {name: {} for name in _NMS_TRIALS}
        self._baseline_scores: dict[int, tuple[float, float]] = {}

    def record(self, image_index: int, result: InferenceResult, served: Detections) -> None:
        """Take an image's result under `options`, with logits, and its served detections."""
        if image_index in self._indices:
            self._baseline[image_index] = _ImageOutput(scored=result.detections, served=served)
            for setting, modify_options in _NMS_TRIALS.items():
                options = modify_options(self._options)
                self._nms_outputs[setting][image_index] = _ImageOutput(
                    scored=replay_detections(result, self._metadata, options),
                    served=replay_detections(result, self._metadata, to_serving_options(options)),
                )

    def try_nms(self) -> Iterator[Action]:
        """Yield a trial of each NMS setting. They do not run the model."""
        for setting, outputs_by_index in self._nms_outputs.items():
            if outputs := [outputs_by_index[index] for index in self._indices]:
                yield self._compare_with_baseline(
                    "nms", setting, f"Send `{setting}` with each request", outputs
                )

    def try_tiling(self, detector: Detector) -> Iterator[Action]:
        """Yield a trial of `tile=auto`, unless the images are tiled already or are too small."""
        if not self._samples or any(len(o.scored.transforms) > 1 for o in self._baseline.values()):
            return
        options = replace(self._options, tile="auto")
        input_counts = self._plan_rerun(detector, options)
        if (cost := np.mean(input_counts)) > 1:
            description = (
                f"Send `tile=auto` with each request, which runs {cost:.1f} model inputs per image"
            )
            yield self._rerun_model("tile", "tile=auto", description, detector, options)

    def try_size(self, load_detector: Callable[[Size], Detector]) -> Iterator[Action]:
        """Yield a trial of the larger input size that `load_detector` is called with."""
        if not self._samples:
            return
        size = self._metadata.size
        stride = self._metadata.max_stride
        width, height = (stride * math.ceil(_SIZE_FACTOR * side / stride) for side in size)
        setting = f"--size {width}" if width == height else f"--size {width}x{height}"
        cost = width * height / math.prod(size)
        description = f"Serve with `{setting}`, which takes {cost:.1f} times the computation"
        with load_detector((width, height)) as detector:
            yield self._rerun_model("size", setting, description, detector, self._options)

    def _plan_rerun(self, detector: Detector, options: Options) -> list[int]:
        """Return the number of model inputs of each image that a rerun may use: at least one."""
        samples = self._samples[: self._rerun_count]
        counts = [len(plan_inputs(sample.size, options, detector.engine)) for sample in samples]
        image_count = int((np.cumsum(counts) <= _INPUTS_PER_IMAGE * self._rerun_count).sum())
        return counts[: max(1, image_count)]

    def _rerun_model(
        self, kind: str, setting: str, description: str, detector: Detector, options: Options
    ) -> Action:
        image_count = len(self._plan_rerun(detector, options))
        pilot_count = max(round(_RERUN_FRACTION * image_count), _MIN_PILOT_IMAGES)
        stops = [pilot_count] if self._has_pilot and pilot_count < image_count else []
        serving_options = to_serving_options(options)
        outputs: list[_ImageOutput] = []
        for stop in (*stops, image_count):
            samples = self._samples[len(outputs) : stop]
            outputs.extend(
                _ImageOutput(
                    scored=result.detections,
                    served=replay_detections(result, detector.metadata, serving_options),
                )
                for result in run_detector(detector, samples, options, return_logits=True)
            )
            action = self._compare_with_baseline(kind, setting, description, outputs)
            if not action.is_recommended:
                break
        return action

    def _compare_with_baseline(
        self, kind: str, setting: str, description: str, outputs: list[_ImageOutput]
    ) -> Action:
        """`outputs` are of a prefix of the sample."""
        image_count = len(outputs)
        if image_count not in self._baseline_scores:
            baseline = [self._baseline[index] for index in self._indices[:image_count]]
            self._baseline_scores[image_count] = self._score_outputs(baseline)
        gains = np.subtract(self._score_outputs(outputs), self._baseline_scores[image_count])
        return Action(
            kind=kind,
            setting=setting,
            description=description,
            ap50_gain=float(gains[0]),
            f1_gain=float(gains[1]),
            image_count=image_count,
        )

    def _score_outputs(self, outputs: list[_ImageOutput]) -> tuple[float, float]:
        """Return the mean AP50, and the mean F1 as served."""
        samples = self._samples[: len(outputs)]
        scores = score_detections(samples, self._classes, (output.scored for output in outputs))
        served = match_detections(samples, self._classes, (output.served for output in outputs))
        return scores.get_means()["ap50"], Counts.from_mask(served).mean_f1

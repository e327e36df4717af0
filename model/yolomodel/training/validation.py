"""Scores a model in PyTorch, with the preprocessing, tiling and NMS that `eval` uses."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np
import torch

from yolomodel.arrays import Floats, Pixels, Size
from yolomodel.datasets import Sample
from yolomodel.evaluation.metrics import Scores, make_evaluation_options, score_detections
from yolomodel.inference.detections import Detections
from yolomodel.inference.postprocessing import Postprocessor
from yolomodel.inference.preprocessing import compute_decode_size
from yolomodel.modeling.network import Model
from yolomodel.ops.resize import ResizeTransform, compute_resize_transform
from yolomodel.ops.tiling import crop_pixels
from yolomodel.training.crops import decode_sample, split_sample
from yolomodel.training.distributed import DistributedContext

_BATCH_SIZE = 8


@dataclass(frozen=True, kw_only=True)
class _PlannedSample:
    sample: Sample
    transforms: list[ResizeTransform]
    """Of the whole image, then of its tiles."""

    def load_inputs(self) -> list[Pixels]:
        image_size = self.sample.size
        pixels = decode_sample(self.sample, compute_decode_size(image_size, self.transforms))
        return [
            transform.apply_to_image(
                crop_pixels(pixels, image_size, transform.region, transform.resized_size)
            )
            for transform in self.transforms
        ]


class Validator:
    """Scores the current weights of `model` on `samples`."""

    def __init__(
        self, model: Model, samples: Sequence[Sample], context: DistributedContext
    ) -> None:
        architecture = model.network.architecture
        options = make_evaluation_options(samples)
        self._model = model
        self._context = context
        self._postprocessor = Postprocessor(
            scales=architecture.get_scales(),
            classes=model.classes,
            thresholds=np.full(len(model.classes), options.confidence, np.float32),
            options=options,
            diou_exponent=architecture.diou_exponent,
        )
        max_stride = architecture.get_max_stride()
        self._plans = []
        for sample in samples:
            transforms = [
                replace(
                    compute_resize_transform(
                        crop.size, architecture.size, model.resize, max_stride
                    ),
                    origin=crop.region[:2],
                )
                for crop in split_sample(sample, model.tile)
            ]
            self._plans.append(_PlannedSample(sample=sample, transforms=transforms))
        self._plans.sort(key=lambda plan: plan.transforms[0].input_size)

    def compute_scores(self) -> Scores:
        samples = [plan.sample for plan in self._plans]
        return score_detections(samples, self._model.classes, self._detect_objects())

    def _detect_objects(self) -> Iterator[Detections]:
        for plans in batched(self._plans, 1 if self._model.tile else _BATCH_SIZE, strict=False):
            inputs = [pixels for plan in plans for pixels in plan.load_inputs()]
            logits = iter(self._compute_logits(inputs))
            for plan in plans:
                sample_logits = [next(logits) for _ in plan.transforms]
                yield self._postprocessor.run_on_logits(
                    sample_logits, plan.transforms, plan.sample.size
                )

    @torch.inference_mode()
    def _compute_logits(self, inputs: Sequence[Pixels]) -> list[Floats]:
        """Run the network on inputs of any sizes, in batches of one size."""
        indices_by_size: dict[Size, list[int]] = defaultdict(list)
        for index, pixels in enumerate(inputs):
            indices_by_size[pixels.shape[1], pixels.shape[0]].append(index)
        logits_by_index: dict[int, Floats] = {}
        for indices in indices_by_size.values():
            for batch_indices in batched(indices, _BATCH_SIZE, strict=False):
                images = torch.from_numpy(np.stack([inputs[index] for index in batch_indices]))
                with self._context.autocast():
                    logits = self._model.network(images.to(self._context.device))
                logits_by_index.update(
                    zip(batch_indices, logits.float().cpu().numpy(), strict=True)
                )
        return [logits_by_index[index] for index in range(len(inputs))]

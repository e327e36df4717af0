"""Training batches. Each is a pure function of its step, so that resuming changes nothing."""

import sys
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from yolomodel.arrays import Ints, Size
from yolomodel.errors import DataError
from yolomodel.io.process_settings import configure_image_libraries
from yolomodel.modeling.network import Model
from yolomodel.ops.resize import compute_resize_transform
from yolomodel.training.augmentation import Augmenter, LabeledImage
from yolomodel.training.crops import Crop
from yolomodel.training.image_cache import ImageCache
from yolomodel.training.options import Schedule
from yolomodel.training.targets import Targets, build_targets

# Multi-scale training: the input size varies by up to this fraction, every `_STEPS_PER_SIZE` steps.
_MAX_SIZE_VARIATION = 0.25
_STEPS_PER_SIZE = 5
# The last steps have weaker augmentation and no mixup, so that training ends on realistic images.
_FINAL_PHASE_FRACTION = 0.15
_FINAL_PHASE_STRENGTH = 0.5


class _RandomStream(IntEnum):
    ORDER = 0
    INPUT_SIZE = 1
    AUGMENTATION = 2


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Model inputs (N, H, W, 3) and their targets."""

    images: Tensor
    targets: Targets

    def to(self, device: torch.device) -> Self:
        return self._map_tensors(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self) -> Self:
        """Called by `DataLoader`."""
        return self._map_tensors(Tensor.pin_memory)

    def _map_tensors(self, function: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(images=function(self.images), targets=self.targets.map_tensors(function))


class TrainingBatches(Dataset[Batch | DataError]):
    """The batch of one process for each step."""

    def __init__(
        self, crops: Sequence[Crop], model: Model, schedule: Schedule, rank: int = 0
    ) -> None:
        architecture = model.network.architecture
        self._crops = crops
        self._resize = model.resize
        self._loss = model.loss
        self._scales = architecture.get_scales()
        self._max_stride = architecture.get_max_stride()
        self._schedule = schedule
        self._rank = rank
        sizes = [
            compute_resize_transform(crop.size, architecture.size, model.resize).resized_size
            for crop in crops
        ]
        self.image_cache = ImageCache(crops, sizes)
        self._ground_truths = [crop.get_ground_truth() for crop in crops]
        # Aspect ratio grouping: a square input would be largely padding.
        resized_sizes = np.array(sizes)
        self._is_portrait = resized_sizes[:, 1] > resized_sizes[:, 0]
        self._base_sizes = {
            is_portrait: np.quantile(resized_sizes[self._is_portrait == is_portrait], 0.75, axis=0)
            for is_portrait in set(self._is_portrait)
        }

    def __getitem__(self, step: int) -> Batch | DataError:
        try:
            return self.make_batch(step)
        except DataError as error:
            return error  # If a worker raised it, `DataLoader` would wrap it in a stack trace.

    def load_batches(
        self, steps: range, *, worker_count: int, pin_memory: bool
    ) -> Generator[Batch]:
        """Yield the batches of `steps`, which `worker_count` other processes create."""
        # A worker that is not forked runs the caller's script again, and imports PyTorch itself.
        start_method = "fork" if worker_count and sys.platform == "linux" else None
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=worker_count,
            pin_memory=pin_memory,
            multiprocessing_context=start_method,
            worker_init_fn=_initialize_worker,
        )
        for batch in loader:
            if isinstance(batch, DataError):
                raise batch
            yield batch

    def make_batch(self, step: int) -> Batch:
        schedule = self._schedule
        crop_indices = self._select_crops(step)
        is_final_phase = step >= (1 - _FINAL_PHASE_FRACTION) * schedule.step_count
        strength = schedule.augmentation_strength * (_FINAL_PHASE_STRENGTH if is_final_phase else 1)
        input_size = self._sample_input_size(step, crop_indices[0], strength)
        rng = self._create_rng(_RandomStream.AUGMENTATION, step, self._rank)
        augmenter = Augmenter(
            input_size=input_size,
            resize=self._resize,
            strength=strength,
            flip=schedule.flip,
            rng=rng,
        )
        inputs = []
        for crop_index in crop_indices:
            item = augmenter.augment_image(self._load_image(crop_index))
            if not is_final_phase and rng.random() < schedule.mixup:
                other = self._load_image(int(rng.integers(len(self._crops))))
                item = augmenter.apply_mixup(item, augmenter.augment_image(other))
            inputs.append(item)
        ground_truths = [item.ground_truth for item in inputs]
        return Batch(
            images=torch.from_numpy(np.stack([item.pixels for item in inputs])),
            targets=build_targets(ground_truths, self._scales, input_size, self._loss),
        )

    def _load_image(self, index: int) -> LabeledImage:
        return LabeledImage(
            pixels=self.image_cache.get_pixels(index),
            size=self._crops[index].size,
            ground_truth=self._ground_truths[index],
        )

    def _create_rng(self, stream: _RandomStream, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self._schedule.seed, stream, *keys])

    def _select_crops(self, step: int) -> Ints:
        """An epoch contains every crop, and repeats a few to fill its last batch."""
        schedule = self._schedule
        epoch, step_in_epoch = divmod(step, schedule.steps_per_epoch)
        rng = self._create_rng(_RandomStream.ORDER, epoch)
        index_count = schedule.steps_per_epoch * schedule.images_per_step
        indices = np.resize(rng.permutation(len(self._crops)), index_count)
        indices = indices[self._is_portrait[indices].argsort(kind="stable")]
        batches = indices.reshape(-1, schedule.world_size, schedule.batch_size)
        selected: Ints = batches[rng.permutation(len(batches))[step_in_epoch], self._rank]
        return selected

    def _sample_input_size(self, step: int, crop_index: int, strength: float) -> Size:
        rng = self._create_rng(_RandomStream.INPUT_SIZE, step // _STEPS_PER_SIZE)
        factor = 1 + strength * rng.uniform(-_MAX_SIZE_VARIATION, _MAX_SIZE_VARIATION)
        width, height = (
            max(2, round(side * factor / self._max_stride)) * self._max_stride
            for side in self._base_sizes[self._is_portrait[crop_index]]
        )
        return width, height


def _initialize_worker(worker_index: int) -> None:
    configure_image_libraries()

"""The options of a training run, and their defaults. Checkpoints store both classes as JSON."""

import math
from pathlib import Path

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from yolomodel.errors import OptionError
from yolomodel.inference.request import MIN_TILE_SIZE
from yolomodel.ops.assignment import LossName
from yolomodel.ops.resize import ResizeMode

# The default epoch count gives about this many training images in total.
_CPU_IMAGE_BUDGET = 6_000
_NEW_NECK_CPU_IMAGE_BUDGET = 3_000
_GPU_IMAGE_BUDGET = 100_000
_MIN_EPOCHS = 10
_MAX_EPOCHS = 300
# Mixup and strong augmentation slow convergence, so only runs of this many images use them.
_LONG_RUN_IMAGE_COUNT = 90_000
_WARMUP_FRACTION = 0.05
# Peak learning rates at 16 images per step. `_NEW_NECK_LEARNING_RATE` applies to short runs.
_LEARNING_RATE = 1e-3
_NEW_NECK_LEARNING_RATE = 4e-3


class TrainingOptions(
    BaseModel, frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True
):
    """Everything that determines the result of a run. None selects a default for the dataset."""

    source: str | None = None
    """A checkpoint, Darknet weights, a published name, or `timm/...`."""
    cfg: Path | None = None
    arch: str | None = None
    size: tuple[PositiveInt, PositiveInt] | None = None
    resize: ResizeMode | None = None
    tile: int | None = Field(default=None, ge=MIN_TILE_SIZE)
    """The size, in image pixels, of the tiles to train on in addition to the whole images."""
    split: str | None = None
    epochs: PositiveInt | None = None
    batch_size: PositiveInt | None = Field(
        default=None, validation_alias="batch", serialization_alias="batch"
    )
    """Per process."""
    learning_rate: PositiveFloat | None = None
    mixup: float | None = Field(default=None, ge=0, le=1)
    """The probability of blending an image with another."""
    loss: LossName | None = None
    flip: bool = True
    """Whether to flip images horizontally at random."""
    label_smoothing: bool = True
    ignore_thresh: float = Field(default=0.7, ge=0, le=1)
    """In the `yolov3` loss, a prediction above this IoU with a box is not a negative."""
    seed: int = Field(default=0, ge=0)

    def resolve_loss(self, default: LossName) -> LossName:
        """Return the selected loss. `ignore_thresh` implies `yolov3`, the only one that uses it."""
        if "ignore_thresh" not in self.model_fields_set:
            return self.loss or default
        if self.loss == "ciou":
            raise OptionError(f"ignore_thresh={self.ignore_thresh} requires loss yolov3, not ciou")
        return "yolov3"

    def resolve_schedule(
        self, image_count: int, *, is_gpu: bool, world_size: int, has_new_neck: bool
    ) -> Schedule:
        """Fill in the defaults for `image_count` training images.

        `has_new_neck` states that the backbone is pretrained, and the layers after it are not.
        """
        cpu_budget = _NEW_NECK_CPU_IMAGE_BUDGET if has_new_neck else _CPU_IMAGE_BUDGET
        budget = _GPU_IMAGE_BUDGET if is_gpu else cpu_budget
        epochs = self.epochs or min(max(round(budget / image_count), _MIN_EPOCHS), _MAX_EPOCHS)
        batch_size = self.batch_size or (16 if is_gpu else 4) * (2 if image_count >= 1000 else 1)
        is_long = epochs * image_count >= _LONG_RUN_IMAGE_COUNT
        base_rate = _NEW_NECK_LEARNING_RATE if has_new_neck and not is_long else _LEARNING_RATE
        return Schedule(
            image_count=image_count,
            epochs=epochs,
            batch_size=batch_size,
            world_size=world_size,
            learning_rate=self.learning_rate or base_rate * math.sqrt(batch_size * world_size / 16),
            mixup=(0.5 if is_long else 0) if self.mixup is None else self.mixup,
            augmentation_strength=1 if is_long else 0.5,
            frozen_stride=0 if is_long else 8 if has_new_neck else 4,
            **self.model_dump(include={"flip", "label_smoothing", "ignore_thresh", "seed"}),
        )


class Schedule(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The hyperparameters of a run, with every default resolved."""

    image_count: int = Field(validation_alias="pictures", serialization_alias="pictures")
    """Training images per epoch, tiles included."""
    epochs: int
    batch_size: int = Field(validation_alias="batch", serialization_alias="batch")
    world_size: int = Field(validation_alias="processes", serialization_alias="processes")
    learning_rate: float
    mixup: float
    augmentation_strength: float = Field(validation_alias="jitter", serialization_alias="jitter")
    """The strength of geometric and color augmentation, from 0 to 1."""
    frozen_stride: int
    """Pretrained layers up to this stride are frozen: they cost the most and change the least."""
    flip: bool
    label_smoothing: bool
    ignore_thresh: float
    seed: int

    @property
    def images_per_step(self) -> int:
        return self.batch_size * self.world_size

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.image_count / self.images_per_step)

    @property
    def step_count(self) -> int:
        return self.epochs * self.steps_per_epoch

    def get_learning_rate(self, step: int) -> float:
        """Return the rate of a linear warmup, then a cosine decay to 1% of the peak."""
        warmup = min((step + 1) / (_WARMUP_FRACTION * self.step_count), 1)
        decay = 0.01 + 0.99 * (1 + math.cos(math.pi * step / self.step_count)) / 2
        return self.learning_rate * warmup * decay

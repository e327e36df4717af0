"""The input of the pipeline: an image, its options and a cancellation token."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

import numpy as np

from yolomodel.arrays import Floats, Region
from yolomodel.errors import DeadlineExceededError, OptionError
from yolomodel.io.image import ImageSource
from yolomodel.metadata import ModelMetadata

DEFAULT_CONFIDENCE = 0.25
MIN_TILE_SIZE = 32
MAX_OVERLAP = 0.9

type Tile = int | Literal["auto", "off"]


@dataclass(frozen=True, slots=True)
class Options:
    """Which objects to report, and how to search the image for them."""

    confidence: float | None = None
    """The minimum score. By default, the model's stored threshold for each class, else 0.25."""
    iou: float = 0.45
    """NMS suppresses a box whose IoU with a higher-scored box exceeds this value."""
    max_detections: int = 300
    classes: Sequence[int | str] | None = None
    """The names or ids of the classes to report. By default, all."""
    agnostic: bool = False
    """Whether boxes of different classes suppress each other."""
    _: KW_ONLY
    class_confidence: Mapping[str, float] | Mapping[int, float] | None = None
    """Minimum scores by class name or id, which override `confidence`."""
    tile: Tile | None = None
    """The tile size in image pixels. By default, the model's stored tile size, else `off`."""
    overlap: float = 0.2
    """The minimum overlap of adjacent tiles, as a fraction of the tile size."""
    region: Region | None = None
    """The part of the image to search. Boxes remain in pixels of the whole image."""

    def __post_init__(self) -> None:
        _check_range("iou", self.iou, 1)
        _check_range("overlap", self.overlap, MAX_OVERLAP)
        for confidence in (self.confidence or 0, *(self.class_confidence or {}).values()):
            _check_range("confidence", confidence, 1)
        if self.max_detections < 1:
            raise OptionError(f"invalid max_detections {self.max_detections}: expected at least 1")
        is_tile_size = isinstance(self.tile, int) and self.tile >= MIN_TILE_SIZE
        if not is_tile_size and self.tile not in (None, "auto", "off"):
            raise OptionError(
                f"invalid tile {self.tile!r}: expected auto, off or at least {MIN_TILE_SIZE} pixels"
            )

    def resolve_thresholds(self, metadata: ModelMetadata) -> Floats:
        """Return the minimum score (C,) of each class. It is infinite for an excluded class."""
        thresholds = np.empty(len(metadata.classes), np.float32)
        if self.confidence is None:
            thresholds[:] = metadata.thresholds or DEFAULT_CONFIDENCE
        else:
            thresholds[:] = self.confidence
        if self.class_confidence:
            class_ids = metadata.resolve_class_ids(self.class_confidence)
            thresholds[list(class_ids)] = list(self.class_confidence.values())
        if self.classes is not None:
            classes = [self.classes] if isinstance(self.classes, str) else self.classes
            is_excluded = np.ones(len(thresholds), bool)
            is_excluded[list(metadata.resolve_class_ids(classes))] = False
            thresholds[is_excluded] = np.inf
        return thresholds


def _check_range(name: str, value: float, max_value: float) -> None:
    if not 0 <= value <= max_value:
        raise OptionError(f"invalid {name} {value}: expected a value from 0 to {max_value}")


class CancellationToken:
    """Tells the stages of a request to skip work that has not started."""

    __slots__ = ("callbacks", "deadline")

    def __init__(self, deadline: float = math.inf) -> None:
        self.deadline = deadline
        """On the `time.monotonic` clock, which all processes share."""
        self.callbacks: list[Callable[[], None]] = []
        """Called by `cancel`."""

    @property
    def is_canceled(self) -> bool:
        return self.deadline == -math.inf

    def cancel(self) -> None:
        if not self.is_canceled:
            self.deadline = -math.inf
            for callback in self.callbacks:
                callback()

    def raise_if_expired(self) -> None:
        """Raise if the token is canceled or its deadline has passed."""
        if time.monotonic() > self.deadline:
            raise DeadlineExceededError


@dataclass(slots=True, kw_only=True)
class InferenceRequest:
    """One image to run through the pipeline."""

    image: ImageSource
    options: Options = field(default_factory=Options)
    token: CancellationToken = field(default_factory=CancellationToken)
    return_logits: bool = False
    """Whether the result must include the logits of every anchor, for diagnostics."""

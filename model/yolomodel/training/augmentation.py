"""Data augmentation: random geometric and color transforms, and mixup."""

from dataclasses import dataclass, replace
from typing import cast

import cv2
import numpy as np

from yolomodel.arrays import Pixels, Size
from yolomodel.ops.resize import (
    ResizeMode,
    ResizeTransform,
    compute_resize_transform,
    resize_image,
)
from yolomodel.training.targets import GroundTruth

# At full strength, the largest factor by which each property is multiplied or divided.
_MAX_SCALE_FACTOR = 1.8
_MAX_ASPECT_FACTOR = 1.25
_MAX_SATURATION_FACTOR = 1.6
_MAX_BRIGHTNESS_FACTOR = 1.5
_MAX_HUE_SHIFT_TURNS = 0.04
# The probability of scaling an image as serving does. Otherwise the input's border would only ever
# truncate labeled objects, whereas annotators often skip objects that an image's border truncates.
_UNSCALED_PROBABILITY = 0.4
_MIXUP_ALPHA = 1.5


@dataclass(frozen=True, slots=True, kw_only=True)
class LabeledImage:
    """An image and its objects."""

    pixels: Pixels
    """At any resolution."""
    size: Size
    """The size that the boxes refer to."""
    ground_truth: GroundTruth


@dataclass(frozen=True, slots=True, kw_only=True)
class _Span:
    """The visible part of an image along one axis: in the input, and in the source pixels."""

    start: int
    length: int
    source_start: int
    source_length: int


@dataclass(frozen=True, kw_only=True)
class Augmenter:
    """Creates random model inputs of one size."""

    input_size: Size
    resize: ResizeMode
    strength: float
    """From 0 to 1."""
    flip: bool
    rng: np.random.Generator

    def augment_image(self, image: LabeledImage) -> LabeledImage:
        """Scale, stretch, translate and recolor an image and, with `flip`, mirror it at random."""
        # Only the part of the source that is visible in the input is resized.
        size = self._sample_size(image.size)
        source_size = image.pixels.shape[1::-1]
        horizontal, vertical = (
            self._sample_span(source_size[axis], size[axis], self.input_size[axis])
            for axis in (0, 1)
        )
        transform = ResizeTransform(
            image_size=(horizontal.source_length, vertical.source_length),
            origin=(horizontal.source_start, vertical.source_start),
            input_size=self.input_size,
            resized_size=(horizontal.length, vertical.length),
            offset=(horizontal.start, vertical.start),
        )
        x1, y1, x2, y2 = transform.region
        visible = resize_image(image.pixels[y1:y2, x1:x2], transform.resized_size)
        pixels = transform.apply_to_image(self._jitter_colors(visible))
        source_boxes = image.ground_truth.boxes * np.tile(np.divide(source_size, image.size), 2)
        boxes = transform.to_input(source_boxes)
        if self.flip and self.rng.random() < 0.5:
            pixels = cast(Pixels, cv2.flip(pixels, 1))
            boxes[:, [0, 2]] = self.input_size[0] - boxes[:, [2, 0]]
        ground_truth = replace(image.ground_truth, boxes=boxes).clip_to_region(
            (0, 0, *self.input_size)
        )
        return LabeledImage(pixels=pixels, size=self.input_size, ground_truth=ground_truth)

    def apply_mixup(self, first: LabeledImage, second: LabeledImage) -> LabeledImage:
        """Blend two inputs, and weight each box by the blend factor of its input."""
        factor = self.rng.beta(_MIXUP_ALPHA, _MIXUP_ALPHA)
        pixels = cv2.addWeighted(first.pixels, factor, second.pixels, 1 - factor, 0)
        parts = [
            replace(item.ground_truth, weights=item.ground_truth.weights * weight)
            for item, weight in ((first, factor), (second, 1 - factor))
        ]
        return replace(
            first, pixels=cast(Pixels, pixels), ground_truth=GroundTruth.concatenate(parts)
        )

    def _sample_factor(self, max_factor: float) -> float:
        return float(max_factor ** (self.strength * self.rng.uniform(-1, 1)))

    def _sample_size(self, image_size: Size) -> Size:
        width, height = compute_resize_transform(
            image_size, self.input_size, self.resize
        ).resized_size
        if self.rng.random() < _UNSCALED_PROBABILITY:
            return width, height
        scale = self._sample_factor(_MAX_SCALE_FACTOR)
        aspect = self._sample_factor(_MAX_ASPECT_FACTOR) ** 0.5
        return max(1, round(width * scale * aspect)), max(1, round(height * scale / aspect))

    def _sample_span(self, source_length: int, resized_length: int, input_length: int) -> _Span:
        """Position an image at random along one axis of the input."""
        position = self.rng.random()
        length = min(resized_length, input_length)
        visible_source_length = max(1, round(source_length * length / resized_length))
        return _Span(
            start=round(position * (input_length - length)),
            length=length,
            source_start=round(position * (source_length - visible_source_length)),
            source_length=visible_source_length,
        )

    def _jitter_colors(self, pixels: Pixels) -> Pixels:
        """One matrix rotates colors about the gray axis, and scales them across and along it."""
        turns = self.strength * self.rng.uniform(-_MAX_HUE_SHIFT_TURNS, _MAX_HUE_SHIFT_TURNS)
        saturation = self._sample_factor(_MAX_SATURATION_FACTOR)
        brightness = self._sample_factor(_MAX_BRIGHTNESS_FACTOR)
        gray = np.full((3, 3), 1 / 3)
        rotation = cv2.Rodrigues(np.full(3, 2 * np.pi * turns / np.sqrt(3)))[0]
        matrix = brightness * (gray + saturation * (rotation - gray))
        return cast(Pixels, cv2.transform(pixels, matrix))

"""Letterboxing and stretching: the mapping of images and boxes to a model input, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

import cv2
import numpy as np

from yolomodel.arrays import Floats, Pixels, Region, Size

ResizeMode = Literal["letterbox", "stretch"]

PADDING_VALUE = 128
"""Darknet's gray of 0.5, rounded to uint8."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ResizeTransform:
    """Maps an image, or a crop of one, to a model input."""

    image_size: Size
    """The size of the image or of the crop."""
    input_size: Size
    resized_size: Size
    """The size of the image within the input, without the padding."""
    offset: tuple[int, int]
    """The left and top padding."""
    origin: tuple[int, int] = (0, 0)
    """The top left corner of the crop in the whole image."""

    @property
    def region(self) -> Region:
        """The part of the whole image that the input shows."""
        x, y = self.origin
        return x, y, x + self.image_size[0], y + self.image_size[1]

    @property
    def scale_factors(self) -> tuple[float, float]:
        """Input pixels per image pixel, horizontally and vertically."""
        return self.resized_size[0] / self.image_size[0], self.resized_size[1] / self.image_size[1]

    def to_input(self, boxes: Floats) -> Floats:
        """Map boxes (..., 4) from pixels of the whole image to input pixels."""
        origin, factors, offset = self._get_coefficients()
        mapped: Floats = (boxes - origin) * factors + offset
        return mapped

    def to_image(self, boxes: Floats) -> Floats:
        """Map boxes (..., 4) from input pixels to pixels of the whole image, without clipping."""
        origin, factors, offset = self._get_coefficients()
        mapped: Floats = (boxes - offset) / factors + origin
        return mapped

    def clip_boxes(self, boxes: Floats) -> Floats:
        """Clip boxes (..., 4) in pixels of the whole image to `region`."""
        return np.minimum(np.maximum(boxes, self.origin * 2), self.region[2:] * 2)

    def apply_to_image(self, pixels: Pixels, out: Pixels | None = None) -> Pixels:
        """Return the model input for `pixels`, which show `region` at any resolution."""
        if out is None:
            out = allocate_image(self.input_size)
        left, top = self.offset
        width, height = self.resized_size
        rows = out[top : top + height]
        for padding in (out[:top], out[top + height :], rows[:, :left], rows[:, left + width :]):
            padding[:] = PADDING_VALUE
        resize_image(pixels, self.resized_size, rows[:, left : left + width])
        return out

    def _get_coefficients(self) -> Floats:
        return np.array((self.origin * 2, self.scale_factors * 2, self.offset * 2))


def allocate_image(size: Size) -> Pixels:
    """Return an uninitialized RGB image."""
    return np.empty((size[1], size[0], 3), np.uint8)


def compute_resize_transform(
    image_size: Size, input_size: Size, mode: ResizeMode, max_stride: int | None = None
) -> ResizeTransform:
    """Fit an image to `input_size`, centered.

    With `max_stride`, a letterbox is padded only to the next multiple of that stride, and to at
    least half of `input_size`. A CPU runtime caches kernels for every shape, and narrower shapes
    would double that cache for little gain.
    """
    width, height = input_size
    if mode == "letterbox":
        scale_factor = min(input_size[0] / image_size[0], input_size[1] / image_size[1])
        width = max(1, round(image_size[0] * scale_factor))
        height = max(1, round(image_size[1] * scale_factor))
        if max_stride:
            min_width = max(width, input_size[0] // 2)
            min_height = max(height, input_size[1] // 2)
            input_size = (_round_up(min_width, max_stride), _round_up(min_height, max_stride))
    return ResizeTransform(
        image_size=image_size,
        input_size=input_size,
        resized_size=(width, height),
        offset=((input_size[0] - width) // 2, (input_size[1] - height) // 2),
    )


def compute_reduction_factor(size: Size, min_size: Size) -> int:
    """Return the largest power of two by which `size` can be divided and still cover `min_size`."""
    ratio = max(1, min(size[0] // min_size[0], size[1] // min_size[1]))
    return 1 << (ratio.bit_length() - 1)


def resize_image(pixels: Pixels, size: Size, out: Pixels | None = None) -> Pixels:
    """Resize bilinearly, as Darknet does, after halving a large image to prevent aliasing."""
    reduction_factor = compute_reduction_factor((pixels.shape[1], pixels.shape[0]), size)
    for _ in range(reduction_factor.bit_length() - 1):
        halved_size = (pixels.shape[1] // 2, pixels.shape[0] // 2)
        pixels = cast(Pixels, cv2.resize(pixels, halved_size, interpolation=cv2.INTER_LINEAR))
    return cast(Pixels, cv2.resize(pixels, size, out, interpolation=cv2.INTER_LINEAR))


def to_nchw(images: Sequence[Pixels], out: Pixels | None = None) -> Pixels:
    """Stack images of one size as a batch (N, 3, height, width)."""
    if out is None:
        out = np.empty((len(images), 3, *images[0].shape[:2]), np.uint8)
    for image, channels in zip(images, out, strict=True):
        cv2.split(image, list(channels))
    return out


def _round_up(value: int, divisor: int) -> int:
    return value + -value % divisor

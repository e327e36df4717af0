"""Conversion of decoded samples to 8-bit RGB, in blocks, so that no temporary is image-sized."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from yolomodel.arrays import Pixels, Region, Size

type Samples = NDArray[Any]
"""Gray (height, width), or (height, width, channels) of gray or RGB with optional alpha."""

_BLOCK_PIXELS = 1 << 16
_TEMPORARY_BYTES_PER_PIXEL = 96

# Cameras store 10, 12 or 14 bits in the low bits of a 16-bit sample.
_BIT_DEPTHS = (8, 10, 12, 14, *range(16, 65))
# The fraction of samples that may exceed the bit depth, as those of hot pixels do.
_MAX_OUTLIER_FRACTION = 1e-4
# Samples of 65535 mark saturated or invalid pixels. Up to this fraction, they are not counted.
_MAX_SATURATED_FRACTION = 0.05
_SATURATED_VALUE = 65535


def convert_to_rgb(
    samples: Samples,
    *,
    bit_depth: int | None = None,
    is_premultiplied: bool = False,
    transparent_value: int | None = None,
    overwrite: bool = False,
) -> Pixels:
    """Return `samples` as 8-bit RGB, composited over white.

    Args:
        samples: Integers or floats.
        bit_depth: The bits that each sample uses. By default, inferred from the values.
        is_premultiplied: Whether the color channels are already multiplied by alpha.
        transparent_value: The gray value that stands for a transparent pixel.
        overwrite: Whether the result may reuse the memory of `samples`.
    """
    samples = np.atleast_3d(samples)
    height, width, channel_count = samples.shape
    if samples.dtype == np.uint8 and channel_count == 3:
        return np.ascontiguousarray(samples)
    color = samples[..., : 1 if channel_count < 3 else 3]
    # An inferred bit depth describes the sensor. Alpha still spans the range of its type.
    alpha_bit_depth = bit_depth or (0 if samples.dtype.kind == "f" else 8 * samples.itemsize)
    bit_depth = bit_depth or _infer_bit_depth(color)

    if overwrite and samples.flags.carray and samples.itemsize * channel_count >= 3:
        # Blocks are in memory order, so each result only overwrites samples that have been read.
        pixels = np.ndarray((height, width, 3), np.uint8, samples)
    else:
        pixels = np.empty((height, width, 3), np.uint8)
    for x1, y1, x2, y2 in _iterate_blocks((width, height)):
        index = np.s_[y1:y2, x1:x2]
        block = _scale_to_8_bits(samples[index], bit_depth)
        if channel_count in (2, 4):
            alpha = _scale_to_8_bits(samples[index][..., -1], alpha_bit_depth)
            block = _composite_over_white(block, alpha, is_premultiplied)
        elif channel_count == 1:
            block = np.asarray(cv2.cvtColor(block, cv2.COLOR_GRAY2RGB))
        if transparent_value is not None:
            block[samples[index][..., 0] == transparent_value] = 255
        pixels[index] = block
    return pixels


def convert_pillow_to_rgb(image: Image.Image) -> Pixels:
    """Return a Pillow image of any mode as 8-bit RGB, composited over white."""
    image.load()
    is_deep = image.mode.startswith(("I", "F"))
    dtype = np.asarray(image.crop((0, 0, 1, 1))).dtype if is_deep else np.uint8
    samples = np.empty((image.height, image.width, 1 if is_deep else 3), dtype)
    for x1, y1, x2, y2 in _iterate_blocks(image.size):
        block = image.crop((x1, y1, x2, y2))
        if is_deep:
            samples[y1:y2, x1:x2, 0] = np.asarray(block)
        else:
            mode = "RGBA" if image.has_transparency_data else "RGB"
            block = block if block.mode == mode else block.convert(mode)
            samples[y1:y2, x1:x2] = convert_to_rgb(np.asarray(block))
    return convert_to_rgb(samples, transparent_value=image.info.get("transparency"), overwrite=True)


def estimate_conversion_bytes(pixel_count: int) -> int:
    """Return an upper bound of the temporaries of either conversion."""
    return _TEMPORARY_BYTES_PER_PIXEL * min(pixel_count, _BLOCK_PIXELS)


def _iterate_blocks(size: Size) -> Iterator[Region]:
    """Yield runs of whole rows or, in a very wide image, parts of one row."""
    width, height = size
    row_count = max(_BLOCK_PIXELS // width, 1)
    for y in range(0, height, row_count):
        for x in range(0, width, _BLOCK_PIXELS):
            yield x, y, min(x + _BLOCK_PIXELS, width), min(y + row_count, height)


def _remove_nonfinite(samples: Samples) -> Samples:
    return np.nan_to_num(samples, posinf=0, neginf=0) if samples.dtype.kind == "f" else samples


def _infer_bit_depth(color: Samples) -> int:
    """Return the bits in use, or 0 for floats from 0 to 1."""
    if color.dtype == np.uint8:
        return 8
    overflow_counts = dict.fromkeys(_BIT_DEPTHS, 0)
    saturated_count = 0
    max_value = 0.0
    for x1, y1, x2, y2 in _iterate_blocks((color.shape[1], color.shape[0])):
        block = _remove_nonfinite(color[y1:y2, x1:x2])
        block_max = float(block.max())
        max_value = max(max_value, block_max)
        if block_max == _SATURATED_VALUE:
            saturated_count += int(np.count_nonzero(block == _SATURATED_VALUE))
        for bit_depth in _BIT_DEPTHS:
            if block_max < 2**bit_depth:
                break
            overflow_counts[bit_depth] += int(np.count_nonzero(block >= 2**bit_depth))
    if color.dtype.kind == "f" and max_value < 2:  # A resampling filter can overshoot 1.
        return 0
    max_count = _MAX_OUTLIER_FRACTION * color.size
    if saturated_count <= _MAX_SATURATED_FRACTION * color.size:
        max_count += saturated_count
    bit_depths = (depth for depth, count in overflow_counts.items() if count <= max_count)
    return next(bit_depths, _BIT_DEPTHS[-1])


def _scale_to_8_bits(samples: Samples, bit_depth: int) -> Pixels:
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype.kind == "f":
        max_value = 2.0**bit_depth
        scale_factor = 256 / max_value if bit_depth else 255
        samples = _remove_nonfinite(samples).astype(np.float64).clip(0, max_value) * scale_factor
    else:
        samples = samples >> (bit_depth - 8)
    return samples.clip(0, 255).astype(np.uint8)


def _composite_over_white(block: Pixels, alpha: Pixels, is_premultiplied: bool) -> Pixels:
    if block.shape[2] == 4:
        color = cv2.cvtColor(block, cv2.COLOR_RGBA2RGB)
    else:
        color = cv2.cvtColor(block[..., 0], cv2.COLOR_GRAY2RGB)
    if alpha.min() < 255:
        weights = cv2.cvtColor(alpha, cv2.COLOR_GRAY2RGB)
        if not is_premultiplied:
            color = cv2.multiply(color, weights, scale=1 / 255)
        color = cv2.add(color, cv2.bitwise_not(weights))
    return np.asarray(color)

"""Small JPEGs of images and of their regions, as data URIs of bounded length."""

import base64
import io

import numpy as np
from PIL import Image

from yolomodel.arrays import Floats, Pixels, Region, Size
from yolomodel.ops.boxes import from_centers, get_box_centers, get_box_sizes
from yolomodel.ops.resize import resize_image

_QUALITIES = (75, 50, 25, 10)
_MAX_BYTES_PER_PIXEL = 0.15
_MAX_HEADER_BYTES = 2048
# The side of a crop, relative to the longer side of its box.
_CONTEXT_FACTOR = 1.8
_MIN_CROP_SIDE = 64


def fit_size(size: Size, max_side: int) -> Size:
    """Return `size`, scaled down if its longer side exceeds `max_side`."""
    scale = min(1, max_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def get_context_region(box: Floats, image_size: Size) -> Region:
    """Return a square around `box`, clipped to the image."""
    side = max(_CONTEXT_FACTOR * float(get_box_sizes(box).max()), _MIN_CROP_SIDE)
    square = from_centers(get_box_centers(box), np.full(2, side))
    x1, y1, x2, y2 = square.round().clip(0, image_size * 2).astype(int).tolist()
    return x1, y1, x2, y2


def encode_thumbnail(pixels: Pixels, image_size: Size, region: Region, max_side: int) -> str:
    """Encode `region` of an image whose `pixels` may have been decoded at a lower resolution."""
    scale = pixels.shape[1] / image_size[0]
    x1, y1 = (min(int(region[axis] * scale), pixels.shape[1 - axis] - 1) for axis in (0, 1))
    crop = pixels[
        y1 : max(round(region[3] * scale), y1 + 1), x1 : max(round(region[2] * scale), x1 + 1)
    ]
    image = Image.fromarray(resize_image(crop, fit_size((crop.shape[1], crop.shape[0]), max_side)))
    for quality in _QUALITIES:
        output = io.BytesIO()
        image.save(output, "JPEG", quality=quality)
        if output.tell() <= _MAX_HEADER_BYTES + _MAX_BYTES_PER_PIXEL * max_side**2:
            break
    return f"data:image/jpeg;base64,{base64.b64encode(output.getvalue()).decode()}"

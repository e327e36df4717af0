"""Images that the caller has already opened: NumPy arrays and Pillow images."""

import struct

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from yolomodel.arrays import Pixels
from yolomodel.errors import ImageError
from yolomodel.io.color import convert_pillow_to_rgb, convert_to_rgb
from yolomodel.io.formats.base import ImageDecoder


class ArrayDecoder(ImageDecoder):
    """Returns a contiguous RGB array as it is, without a copy."""

    def __init__(self, array: Pixels) -> None:
        validate_array(array)
        self._array = array
        self.size = (array.shape[1], array.shape[0])

    def decode(self, reduction: int) -> Pixels:
        return convert_to_rgb(self._array)

    def estimate_bytes(self, reduction: int) -> int:
        is_copied = self._array.shape[2:] != (3,) or not self._array.flags.c_contiguous
        return 3 * self.pixel_count if is_copied else 0


class PillowDecoder(ImageDecoder):
    """Converts the current frame of a Pillow image."""

    def __init__(self, image: Image.Image) -> None:
        self._image = image
        self.size = image.size
        if image.format == "TIFF":  # Pillow applies the orientation itself.
            return
        try:
            orientation = image.getexif().get(Tag.Orientation)
        except ValueError, SyntaxError, TypeError, struct.error:
            return  # Viewers ignore corrupt metadata.
        if isinstance(orientation, int) and 1 <= orientation <= 8:
            self.orientation = orientation

    def decode(self, reduction: int) -> Pixels:
        return convert_pillow_to_rgb(self._image)

    def estimate_bytes(self, reduction: int) -> int:
        return 8 * self.pixel_count  # Pillow may not have loaded its own 4 bytes per pixel yet.


def validate_array(array: Pixels) -> None:
    """Raise unless `array` is a uint8 image in gray, RGB or RGBA."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"expected a path, bytes, a Pillow image or an array, got {type(array)}")
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in [(), (3,), (4,)]:
        raise ImageError(
            "expected a uint8 array of shape (height, width) or (height, width, 3 or 4), "
            f"got {array.dtype} {array.shape}"
        )

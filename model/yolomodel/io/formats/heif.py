"""HEIC, decoded by libheif, and AVIF, decoded by libavif."""

import io
import math

import imagecodecs
import numpy as np
import pillow_heif
from PIL.AvifImagePlugin import AvifImageFile

from yolomodel.arrays import Pixels
from yolomodel.io.color import convert_to_rgb
from yolomodel.io.exif import read_orientation
from yolomodel.io.formats.av1 import read_frame_sizes
from yolomodel.io.formats.base import ImageDecoder
from yolomodel.io.formats.isobmff import HeifContainer

# HEVC and AV1 bitstreams end with a stop bit. A hardware encoder may add a few zeros after it.
_ZERO_PADDING = bytes(16)
_CODEC_BYTES = 24 << 20
_AV1_HIGH_BIT_DEPTH_FLAG = 0x40
_AV1_TWELVE_BIT_FLAG = 0x20
_AV1_VERTICAL_SUBSAMPLING_FLAG = 0x04


class _HeifDecoder(ImageDecoder):
    """Checks the container, since both libraries decode missing data as blank or gray tiles."""

    _bytes_per_pixel: int

    def __init__(self, data: bytes, item_type: bytes) -> None:
        self._data = data
        self._container = HeifContainer(data)
        self._container.check_metadata_size()
        self._coded_sizes = self._container.read_item_sizes()
        self._items = self._container.read_items(item_type)
        if any(extents[-1][-len(_ZERO_PADDING) :] == _ZERO_PADDING for extents in self._items):
            raise ValueError("the image data ends in zero padding")

    def estimate_bytes(self, reduction: int) -> int:
        # A cropped image, a tile or an alpha plane can be larger than the image.
        pixel_count = max(map(math.prod, [self.size, *self._coded_sizes]))
        return self._bytes_per_pixel * pixel_count + 3 * len(self._data) + _CODEC_BYTES


class HeicDecoder(_HeifDecoder):
    """Decodes the primary image. libheif applies the orientation."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data, b"hvc1")
        image = pillow_heif.open_heif(data)
        self.size = image.size
        sample_bytes = 2 if image.info["bit_depth"] > 8 else 1
        plane_count = (1.5 if image.info.get("chroma") == 420 else 3) + image.has_alpha
        # The codec's planes and libheif's copy of them, then RGB, then the result.
        self._bytes_per_pixel = math.ceil(2 * plane_count * sample_bytes) + 5
        rotations = self._container.get_properties(b"irot")
        if any(map(any, rotations)) or self._container.get_properties(b"imir"):
            self._bytes_per_pixel += 3 * sample_bytes

    def decode(self, reduction: int) -> Pixels:
        image = pillow_heif.open_heif(self._data)
        samples = np.asarray(image)
        pixels = convert_to_rgb(samples, is_premultiplied=image.premultiplied_alpha)
        # `samples` is read-only, and valid only while `image` exists.
        return pixels.copy() if np.may_share_memory(pixels, samples) else pixels


class AvifDecoder(_HeifDecoder):
    """Decodes the primary image, or the first frame of a sequence."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data, b"av01")
        # Pillow only reads the header: its decoder applies the process's `MAX_IMAGE_PIXELS`.
        image = AvifImageFile(io.BytesIO(data))
        self.size = image.size
        self.orientation = read_orientation(image.info.get("exif", b""))
        # libavif decodes a larger frame than the container declares, and then scales it down.
        for extents in self._items:
            self._coded_sizes += read_frame_sizes(extents[0])
        flags = [configuration[2] for configuration in self._container.get_properties(b"av1C")]
        self._deep_bit_depth = 12 if any(flag & _AV1_TWELVE_BIT_FLAG for flag in flags) else 10
        is_deep = not flags or any(flag & _AV1_HIGH_BIT_DEPTH_FLAG for flag in flags)
        is_subsampled = flags and all(flag & _AV1_VERTICAL_SUBSAMPLING_FLAG for flag in flags)
        has_alpha = image.has_transparency_data
        plane_count = (1.5 if is_subsampled else 3) + has_alpha
        # The codec's planes and their copy with film grain, then the result.
        self._bytes_per_pixel = math.ceil(2 * plane_count + 3 + has_alpha) * (2 if is_deep else 1)

    def decode(self, reduction: int) -> Pixels:
        samples = imagecodecs.avif_decode(self._data, index=0)
        bit_depth = 8 if samples.dtype == np.uint8 else self._deep_bit_depth
        return convert_to_rgb(samples, bit_depth=bit_depth, overwrite=True)

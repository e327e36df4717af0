"""TIFF and BigTIFF, decoded by libtiff."""

import io
import math

import imagecodecs
import numpy as np
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

from yolomodel.arrays import Pixels
from yolomodel.errors import ImageTooLargeError
from yolomodel.io.color import convert_pillow_to_rgb, convert_to_rgb
from yolomodel.io.exif import (
    MAX_ARRAY_LENGTH,
    UPRIGHT,
    orient_size,
    read_orientation,
    read_tiff_tags,
)
from yolomodel.io.formats.base import ImageDecoder

_UNCOMPRESSED = 1
_IMAGE_DEPTH_TAG = 32997
_TILE_DEPTH_TAG = 32998
_DEFAULT_TAGS: dict[int, tuple[int, ...]] = {
    Tag.ImageWidth: (0,),
    Tag.ImageLength: (0,),
    Tag.BitsPerSample: (1,),
    Tag.Compression: (_UNCOMPRESSED,),
    Tag.PhotometricInterpretation: (0,),
    Tag.SamplesPerPixel: (1,),
    Tag.RowsPerStrip: (1 << 32,),
    Tag.PlanarConfiguration: (1,),
    Tag.TileWidth: (0,),
    Tag.TileLength: (0,),
    Tag.ExtraSamples: (0,),
    Tag.SampleFormat: (1,),
    _IMAGE_DEPTH_TAG: (1,),
    _TILE_DEPTH_TAG: (1,),
}
# By photometric interpretation: gray with black at zero, and RGB.
_COLOR_CHANNEL_COUNTS = {1: 1, 2: 3}
_JPEG_COMPRESSIONS = (6, 7)
_PLANAR = 2
_PREMULTIPLIED_ALPHA = 1
_STRAIGHT_ALPHA = 2
_MAX_CHANNEL_COUNT = 16
_MAX_SAMPLE_FORMAT = 3
# Pillow unpacks a tag's values to Python objects, and creates several for each strip.
_PILLOW_BYTES_PER_STRIP = 400


class TiffDecoder(ImageDecoder):
    """Reads gray and RGB samples directly, at their full depth. Pillow converts the others."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        tags = _DEFAULT_TAGS | read_tiff_tags(data, _DEFAULT_TAGS)
        self._tags = {tag: values[0] for tag, values in tags.items()}
        if min(self._tags.values()) < 0 or self._tags[_IMAGE_DEPTH_TAG] != 1:
            raise ValueError("the TIFF is not a two-dimensional image")
        self._channel_count = self._tags[Tag.SamplesPerPixel]
        if self._channel_count > _MAX_CHANNEL_COUNT:
            raise ImageTooLargeError(
                f"the TIFF has {self._channel_count} channels: the limit is {_MAX_CHANNEL_COUNT}"
            )
        self._color_count = _COLOR_CHANNEL_COUNTS.get(self._tags[Tag.PhotometricInterpretation], 0)
        self._is_direct = (
            0 < self._color_count <= self._channel_count
            and self._tags[Tag.BitsPerSample] in (8, 16, 32, 64)
            and self._tags[Tag.SampleFormat] <= _MAX_SAMPLE_FORMAT
            and self._tags[Tag.Compression] not in _JPEG_COMPRESSIONS
        )
        self._stored_size = (self._tags[Tag.ImageWidth], self._tags[Tag.ImageLength])
        self.size = self._stored_size
        self.orientation = read_orientation(data)
        if not self._is_direct:  # Pillow applies the orientation itself.
            self.size = orient_size(self.size, self.orientation)
            self.orientation = UPRIGHT

    def decode(self, reduction: int) -> Pixels:
        if not self._is_direct:
            image = TiffImageFile(io.BytesIO(self._data))
            if image.size != self.size:
                raise ValueError("the TIFF's size tags contradict each other")
            return convert_pillow_to_rgb(image)
        samples = imagecodecs.tiff_decode(self._data)
        width, height = self.size
        if self._tags[Tag.PlanarConfiguration] == _PLANAR:
            samples = np.moveaxis(samples.reshape(-1, height, width), 0, -1)
        samples = samples.reshape(height, width, self._channel_count)
        extra_sample = self._tags[Tag.ExtraSamples]
        has_alpha = extra_sample in (_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA)
        return convert_to_rgb(
            samples[..., : self._color_count + has_alpha],
            is_premultiplied=extra_sample == _PREMULTIPLIED_ALPHA,
            overwrite=True,
        )

    def estimate_bytes(self, reduction: int) -> int:
        width, height = self._stored_size
        tile_pixels = self._tags[Tag.TileWidth] * self._tags[Tag.TileLength]
        tile_pixels *= self._tags[_TILE_DEPTH_TAG]
        sample_bytes = self._channel_count * math.ceil(self._tags[Tag.BitsPerSample] / 8)
        if self._is_direct:
            is_overwritten = (
                sample_bytes >= 3
                and self._channel_count == self._color_count
                and self._tags[Tag.PlanarConfiguration] != _PLANAR
            )
            bytes_per_pixel = sample_bytes + (0 if is_overwritten else 3)
            chunk_bytes = sample_bytes * tile_pixels
        else:
            # Pillow's image, and its rotated copy or the result.
            bytes_per_pixel = 8 if self._tags[Tag.BitsPerSample] > 8 or sample_bytes > 1 else 4
            if self._tags[Tag.Compression] == _UNCOMPRESSED:
                chunk_bytes = _PILLOW_BYTES_PER_STRIP * min(len(self._data), MAX_ARRAY_LENGTH)
            else:
                strip_pixels = width * min(self._tags[Tag.RowsPerStrip], height)
                chunk_bytes = 2 * max(sample_bytes, 4) * (tile_pixels or strip_pixels)
        return bytes_per_pixel * self.pixel_count + chunk_bytes + len(self._data)

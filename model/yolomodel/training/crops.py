"""The units of training: whole images and, with `--tile`, the tiles that serving cuts from them."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from yolomodel.arrays import Pixels, Region, Size
from yolomodel.datasets import Sample
from yolomodel.errors import DataError, ImageError
from yolomodel.inference.preprocessing import MAX_TILES
from yolomodel.inference.request import Options
from yolomodel.io.image import LazyImage
from yolomodel.ops.tiling import compute_tile_regions, crop_pixels, fit_tile_size
from yolomodel.training.targets import GroundTruth

# Most tiles of a large image are background. At most this many are kept per tile with objects.
_MAX_BACKGROUND_RATIO = 0.25


@dataclass(frozen=True, slots=True, kw_only=True)
class Crop:
    """A region of a sample's image."""

    sample: Sample
    region: Region

    @property
    def size(self) -> Size:
        return self.region[2] - self.region[0], self.region[3] - self.region[1]

    def get_ground_truth(self) -> GroundTruth:
        """Return the objects in the region, in pixels of the crop, without crowd boxes."""
        is_single = ~self.sample.crowd
        return GroundTruth(
            boxes=self.sample.boxes[is_single] - self.region[:2] * 2,
            class_ids=self.sample.class_ids[is_single],
            weights=np.ones(is_single.sum()),
        ).clip_to_region((0, 0, *self.size))

    def load_pixels(self, min_size: Size) -> Pixels:
        """Decode the crop, at a reduced resolution if that still covers `min_size`."""
        width, height = (
            math.ceil(self.sample.size[axis] * min_size[axis] / self.size[axis]) for axis in (0, 1)
        )
        pixels = decode_sample(self.sample, (width, height))
        return crop_pixels(pixels, self.sample.size, self.region, min_size)


def decode_sample(sample: Sample, min_size: Size) -> Pixels:
    """Decode a sample's image with the loader that serving uses."""
    try:
        return LazyImage(sample.path).decode(min_size)
    except ImageError as error:
        raise DataError(f"{sample.path}: {error}") from error


def split_sample(sample: Sample, tile_size: int | None) -> list[Crop]:
    """Return the crops that serving runs the model on: the whole image, then its tiles."""
    regions = [(0, 0, *sample.size)]
    if tile_size and max(sample.size) > tile_size:
        overlap = Options().overlap
        tile_size = fit_tile_size(sample.size, tile_size, overlap, MAX_TILES)
        regions += compute_tile_regions(regions[0], tile_size, overlap)
    return [Crop(sample=sample, region=region) for region in regions]


def select_training_crops(samples: Sequence[Sample], tile_size: int | None) -> list[Crop]:
    """Return every whole image, every tile with objects, and a fixed sample of the other tiles."""
    images = []
    foreground_tiles: list[Crop] = []
    background_tiles: list[Crop] = []
    for sample in samples:
        image, *tiles = split_sample(sample, tile_size)
        images.append(image)
        for tile in tiles:
            has_objects = len(tile.get_ground_truth().boxes) > 0
            (foreground_tiles if has_objects else background_tiles).append(tile)
    random.Random(0).shuffle(background_tiles)
    background_count = math.ceil(_MAX_BACKGROUND_RATIO * len(foreground_tiles))
    return images + foreground_tiles + background_tiles[:background_count]

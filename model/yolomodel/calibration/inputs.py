"""The model inputs for calibration: the user's images, or augmentations of built-in photos."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import cv2
import numpy as np

from yolomodel.arrays import Pixels, Size
from yolomodel.errors import DataError, ImageError
from yolomodel.io.image import LazyImage
from yolomodel.metadata import ModelMetadata
from yolomodel.ops.resize import allocate_image, resize_image

MIN_IMAGES = 4
MAX_IMAGES = 96

_PHOTO_DIRECTORY = Path(__file__).parent / "photos"
_AUGMENTED_IMAGE_COUNT = 48
_AUGMENTED_SIZE = (640, 480)
_COLLAGE_GRID_SIDES = (1, 1, 2, 3)
_MIN_CROP_FRACTION = 0.5
_WHOLE_IMAGE_FRACTION = 0.25


def load_inputs(image_paths: Sequence[Path], metadata: ModelMetadata) -> list[Pixels]:
    """Return model inputs for an evenly spaced sample of `image_paths`."""
    if len(image_paths) < MIN_IMAGES:
        raise DataError(f"calibration requires {MIN_IMAGES} images or more, got {len(image_paths)}")
    rng = np.random.default_rng(0)
    inputs = []
    for path in image_paths[:: math.ceil(len(image_paths) / MAX_IMAGES)]:
        try:
            inputs.append(_to_input(_sample_tile(LazyImage(path), metadata, rng), metadata))
        except ImageError as error:
            raise DataError(f"cannot calibrate on {path}: {error}") from error
    return inputs


def generate_inputs(metadata: ModelMetadata) -> list[Pixels]:
    """Return seeded crops and collages of the built-in photos, with varied color and contrast."""
    rng = np.random.default_rng(0)
    photos = [LazyImage(path).decode() for path in sorted(_PHOTO_DIRECTORY.glob("*.jpg"))]
    inputs = []
    for index in range(_AUGMENTED_IMAGE_COUNT):
        grid_side = _COLLAGE_GRID_SIDES[index % len(_COLLAGE_GRID_SIDES)]
        collage = allocate_image(_AUGMENTED_SIZE)
        for row in np.array_split(collage, grid_side):
            for cell in np.array_split(row, grid_side, axis=1):
                photo = photos[rng.integers(len(photos))]
                cell[:] = _augment_photo(photo, (cell.shape[1], cell.shape[0]), rng)
        inputs.append(_to_input(LazyImage(collage), metadata))
    return inputs


def _sample_tile(image: LazyImage, metadata: ModelMetadata, rng: np.random.Generator) -> LazyImage:
    """Return a random tile of `metadata.tile` pixels or, as serving also runs it, the image."""
    if not metadata.tile or rng.random() < _WHOLE_IMAGE_FRACTION:
        return image
    pixels = image.decode()
    top, left = (rng.integers(max(side - metadata.tile, 0) + 1) for side in pixels.shape[:2])
    return LazyImage(pixels[top : top + metadata.tile, left : left + metadata.tile].copy())


def _to_input(image: LazyImage, metadata: ModelMetadata) -> Pixels:
    transform = metadata.compute_resize_transform(image.size, dynamic_shapes=True)
    return transform.apply_to_image(image.decode(transform.resized_size))


def _augment_photo(photo: Pixels, size: Size, rng: np.random.Generator) -> Pixels:
    shape = np.array(photo.shape[:2])
    height, width = crop_shape = (shape * rng.uniform(_MIN_CROP_FRACTION, 1, 2)).astype(int)
    top, left = rng.integers(shape - crop_shape + 1)
    crop = photo[top : top + height, left : left + width, :: rng.choice([1, 1, -1])]
    pixels = resize_image(np.ascontiguousarray(crop[:, :: rng.choice([1, -1])]), size)
    contrast = rng.uniform(0.7, 1.5)
    brightness = 128 * (1 - contrast) + rng.uniform(-25, 25)
    return cast(Pixels, cv2.addWeighted(pixels, contrast, pixels, 0, brightness))

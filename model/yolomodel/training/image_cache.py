"""Decoded training images, kept in memory up to a byte limit."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, takewhile

from yolomodel.arrays import Pixels, Size
from yolomodel.ops.resize import resize_image
from yolomodel.training.crops import Crop

# Augmentation seldom enlarges an image by more than this factor, so no more detail is kept.
_MAX_SCALE_FACTOR = 1.5


class ImageCache:
    """Returns the same pixels for a crop whether or not it is cached."""

    def __init__(self, crops: Sequence[Crop], resized_sizes: Sequence[Size]) -> None:
        """`resized_sizes` has the size of each crop within an unaugmented model input."""
        self._crops = crops
        self._sizes = [
            (
                min(crop.size[0], round(_MAX_SCALE_FACTOR * width)),
                min(crop.size[1], round(_MAX_SCALE_FACTOR * height)),
            )
            for crop, (width, height) in zip(crops, resized_sizes, strict=True)
        ]
        self._images: list[Pixels] = []

    def preload(self, max_bytes: int, thread_count: int) -> None:
        """Decode the first crops that fit. Loader workers that are forked later share them."""
        total_bytes = accumulate(3 * width * height for width, height in self._sizes)
        count = sum(1 for _ in takewhile(lambda total: total <= max_bytes, total_bytes))
        with ThreadPoolExecutor(thread_count) as executor:
            self._images = list(executor.map(self._decode_crop, range(count)))

    def get_pixels(self, index: int) -> Pixels:
        return self._images[index] if index < len(self._images) else self._decode_crop(index)

    def _decode_crop(self, index: int) -> Pixels:
        size = self._sizes[index]
        return resize_image(self._crops[index].load_pixels(size), size)

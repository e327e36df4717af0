"""The interface of an image format."""

from abc import ABC, abstractmethod

from yolomodel.arrays import Pixels, Size
from yolomodel.io.exif import UPRIGHT


class ImageDecoder(ABC):
    """Decodes the first frame of one image.

    The constructor reads the header, in bounded time and memory. A corrupt file raises the error
    of the parser or library, which `LazyImage` translates.
    """

    size: Size
    """The size as stored, before `orientation` is applied."""
    orientation = UPRIGHT
    max_reduction = 1
    """The largest power of two by which `decode` can divide the size."""

    @abstractmethod
    def decode(self, reduction: int) -> Pixels:
        """Return 8-bit RGB as stored, with each side divided by `reduction` and rounded up."""

    @abstractmethod
    def estimate_bytes(self, reduction: int) -> int:
        """Return an upper bound of the buffers of `decode` that grow with the image's area."""

    def has_end_marker(self) -> bool:
        """Return whether the file is known to be complete without decoding it."""
        return False

    @property
    def pixel_count(self) -> int:
        return self.size[0] * self.size[1]

    def compute_reduced_size(self, reduction: int) -> Size:
        """Return the size of the result of `decode`."""
        return -(-self.size[0] // reduction), -(-self.size[1] // reduction)

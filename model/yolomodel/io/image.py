"""The image loader: any supported image becomes upright 8-bit RGB, or an error names the cause."""

import math
import os
import struct
from collections.abc import Buffer, Iterable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from yolomodel.arrays import Pixels, Size
from yolomodel.errors import DataError, ImageError, ImageTooLargeError
from yolomodel.io.color import estimate_conversion_bytes
from yolomodel.io.exif import is_transposed, orient_pixels, orient_size
from yolomodel.io.files import list_files
from yolomodel.io.formats.base import ImageDecoder
from yolomodel.io.formats.detection import create_decoder
from yolomodel.io.formats.in_memory import ArrayDecoder, PillowDecoder, validate_array
from yolomodel.io.formats.jpeg_header import JPEG_SIGNATURE, read_jpeg_header
from yolomodel.ops.resize import compute_reduction_factor

type ImageSource = bytes | str | os.PathLike[str] | Image.Image | Pixels
"""An encoded image, its path, a Pillow image, or a uint8 array (RGB, RGBA or gray)."""

MAX_PIXELS = 210_000_000
"""The default limit, just above the 200 megapixels of phone cameras."""
SMALL_IMAGE_PIXELS = 1920 * 1088
"""The size of a 1080p frame, up to which decoding takes milliseconds."""
SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "jpg jpeg jpe jfif mpo png apng webp avif heic heif hif tif tiff bmp gif".split()  # noqa: SIM905
)

_LOADED_TYPES = (bytes, np.ndarray, Image.Image)
_MAX_FAST_BYTES = 512 << 10
_MAX_FAST_SEGMENTS = 32
# A codec's tables, and its buffers for a few rows or columns.
_CODEC_BYTES = 1 << 20
_CODEC_BYTES_PER_LINE = 256
_DECODER_ERRORS = (
    ArithmeticError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    cv2.error,
    struct.error,
    Image.DecompressionBombError,
)


class LazyImage:
    """An image whose header has been read and checked, but whose pixels are not yet decoded."""

    def __init__(self, source: ImageSource, max_pixels: int = MAX_PIXELS) -> None:
        if not isinstance(source, _LOADED_TYPES):
            source = _load_bytes(source)
        try:
            decoder = _open_source(source)
        except _DECODER_ERRORS as error:
            raise _translate_error(error) from error
        _check_size(decoder.size, max_pixels)
        self._decoder: ImageDecoder | None = decoder
        self.size = orient_size(decoder.size, decoder.orientation)
        """The width and height of the upright image."""

    def decode(self, min_size: Size | None = None) -> Pixels:
        """Decode the first frame. A JPEG is reduced by 2, 4 or 8 if that still covers `min_size`.

        If the source is an RGB array, the result may be that array.
        """
        decoder = self._get_decoder()
        reduction = self._compute_reduction(min_size)
        try:
            pixels = decoder.decode(reduction)
            if pixels.shape[1::-1] != decoder.compute_reduced_size(reduction):
                raise ValueError("its pixels and its header differ in size")
        except _DECODER_ERRORS as error:
            raise _translate_error(error) from error
        return orient_pixels(pixels, decoder.orientation)

    def estimate_decode_bytes(self, min_size: Size | None = None) -> int:
        """Return an upper bound of the memory needed to `decode(min_size)` and resize the result.

        It excludes the encoded data, which is already in memory.
        """
        decoder = self._get_decoder()
        reduction = self._compute_reduction(min_size)
        pixel_count = math.prod(decoder.compute_reduced_size(reduction))
        # The transposed copy, or else the successive halvings of `resize_image`.
        copy_bytes = (3 if is_transposed(decoder.orientation) else 1) * pixel_count
        codec_bytes = _CODEC_BYTES + _CODEC_BYTES_PER_LINE * sum(self.size)
        temporary_bytes = copy_bytes + codec_bytes + estimate_conversion_bytes(pixel_count)
        return decoder.estimate_bytes(reduction) + temporary_bytes

    def check_complete(self) -> None:
        """Raise if the file is truncated. Only a file without an end marker is decoded."""
        if not self._get_decoder().has_end_marker():
            self.decode((1, 1))

    def close(self) -> None:
        """Release the source. Only `size` remains valid."""
        self._decoder = None

    def _get_decoder(self) -> ImageDecoder:
        if self._decoder is None:
            raise ValueError("the image is closed")
        return self._decoder

    def _compute_reduction(self, min_size: Size | None) -> int:
        reduction = compute_reduction_factor(self.size, min_size or self.size)
        return min(reduction, self._get_decoder().max_reduction)


def is_fast_to_decode(data: bytes) -> bool:
    """Return whether `data` is a small single-scan JPEG, which decodes in a few milliseconds."""
    if len(data) > _MAX_FAST_BYTES or not data.startswith(JPEG_SIGNATURE):
        return False
    try:
        header = read_jpeg_header(data, _MAX_FAST_SEGMENTS)
    except ValueError, struct.error, ImageError:
        return False
    is_small = math.prod(header.size) <= SMALL_IMAGE_PIXELS
    return is_small and header.has_single_scan and not header.is_arithmetic


def find_images(paths: Iterable[Path]) -> list[Path]:
    """Return each file of `paths`, and the non-hidden images under each directory, sorted."""
    image_paths = []
    for path in paths:
        if path.is_dir():
            image_paths += [file for file in list_files(path) if file.suffix.lower() in SUFFIXES]
        elif path.exists():
            image_paths.append(path)
        else:
            raise DataError(f"{path} does not exist")
    return image_paths


def from_array(array: Pixels) -> Image.Image:
    """Return a uint8 array (RGB, RGBA or gray) as a Pillow image."""
    validate_array(array)
    return Image.fromarray(array)


def _load_bytes(source: str | os.PathLike[str] | Buffer) -> bytes:
    if isinstance(source, Buffer):
        return bytes(source)
    try:
        return Path(source).read_bytes()
    except OSError as error:
        raise ImageError(f"cannot read {source}: {error.strerror}") from error


def _open_source(source: bytes | Image.Image | Pixels) -> ImageDecoder:
    if isinstance(source, np.ndarray):
        return ArrayDecoder(source)
    if isinstance(source, Image.Image):
        return PillowDecoder(source)
    if not source:
        raise ImageError("the image is empty")
    return create_decoder(source)


def _translate_error(error: Exception) -> ImageError:
    if isinstance(error, Image.DecompressionBombError):
        return ImageTooLargeError(f"the image exceeds PIL.Image.MAX_IMAGE_PIXELS: {error}")
    return ImageError(f"the image is corrupt or truncated: {error}")


def _check_size(size: Size, max_pixels: int) -> None:
    width, height = size
    if width * height > max_pixels:
        raise ImageTooLargeError(
            f"the image is {width}x{height}: the limit is {max_pixels:,} pixels"
        )
    if width <= 0 or height <= 0:
        raise ImageError(f"the image is {width}x{height}, and has no pixels")

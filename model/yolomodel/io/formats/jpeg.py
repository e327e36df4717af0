"""JPEG and MPO, decoded by libjpeg-turbo at full, 1/2, 1/4 or 1/8 size."""

import math

import numpy as np
import simplejpeg
from PIL import Image

from yolomodel.arrays import Pixels
from yolomodel.io.color import convert_pillow_to_rgb
from yolomodel.io.formats.base import ImageDecoder
from yolomodel.io.formats.jpeg_header import (
    APP0,
    END_MARKER,
    END_OF_IMAGE,
    START_OF_SCAN,
    check_scan_count,
    iterate_segments,
    read_jpeg_header,
)

_BLOCK_SIDE = 8
_COEFFICIENTS_PER_BLOCK = 64
# The last three bytes of a sequential scan header: all coefficients, at full precision.
_SEQUENTIAL_SCAN_PARAMETERS = b"\x00\x3f\x00"
# libjpeg fills missing blocks with 128, or 127 where colors are stored inverted, as in CMYK.
_FILL_VALUES = (127, 128)
_COMMON_LUMA_FACTORS = ((1, 1), (2, 1), (1, 2), (2, 2))
_PILLOW_MODES = {1: ("L", "L"), 3: ("RGB", "RGB"), 4: ("CMYK", "CMYK;I")}


class JpegDecoder(ImageDecoder):
    """Accepts the deviations from the standard that lose no pixels, and rejects the others."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._header = read_jpeg_header(data)
        self.size = self._header.size
        self.orientation = self._header.orientation
        self.max_reduction = 1 if self._header.is_lossless else _BLOCK_SIDE
        if not self._header.has_single_scan:
            check_scan_count(data)

    def decode(self, reduction: int) -> Pixels:
        try:
            return self._decode_with_turbojpeg(self._data, reduction)
        except ValueError:
            pass  # Leaving the handler frees the failed attempt's buffer.
        return self._decode_nonconforming(reduction)

    def estimate_bytes(self, reduction: int) -> int:
        luma_factors, *other_factors = factors = self._header.sampling_factors
        is_common = luma_factors in _COMMON_LUMA_FACTORS and other_factors in ([], [(1, 1)] * 2)
        # CMYK, and any image that Pillow decodes, has an intermediate buffer of 4 bytes per pixel.
        byte_count = (3 if is_common else 7) * math.prod(self.compute_reduced_size(reduction))
        if not self._header.has_single_scan:
            # libjpeg holds every coefficient of the full-size image, in 2 bytes, at any reduction.
            unit_width, unit_height = map(max, zip(*factors, strict=True))
            sample_count = self.pixel_count * sum(map(math.prod, factors))
            byte_count += 2 * sample_count // (unit_width * unit_height)
        return byte_count + 2 * len(self._data)  # The copies that `_repair_segments` makes.

    def has_end_marker(self) -> bool:
        return self._data.endswith(END_OF_IMAGE)

    def _decode_nonconforming(self, reduction: int) -> Pixels:
        """Repair the headers, so that libjpeg's first and only warning is about the pixels."""
        data, has_end_marker = self._repair_segments()
        try:
            return self._decode_with_turbojpeg(data, reduction)
        except ValueError as error:
            message = str(error)
        if "subsampl" in message and has_end_marker:
            pixels = self._decode_with_pillow(data, reduction)
        elif "extraneous bytes" in message and has_end_marker:
            pixels = self._decode_with_turbojpeg(data, reduction, strict=False)
            if message.endswith(f"{END_MARKER:#x}"):  # Every scan was decoded before the padding.
                return pixels
        else:
            raise ValueError(message)
        # No later warning is reported, so only the last block can show that data is missing.
        if np.isin(pixels[-1, -(_BLOCK_SIDE // reduction) :], _FILL_VALUES).all():
            raise ValueError("the JPEG ends before its last block")
        return pixels

    def _repair_segments(self) -> tuple[bytearray, bool]:
        """Return the first image with conforming headers, and whether it had an end marker."""
        view = memoryview(self._data)
        repaired = bytearray(view[:2])
        scan_start = None
        coefficient_count = 0
        for marker, start, end in iterate_segments(self._data):
            marker_offset = start - (2 if marker == END_MARKER else 4)
            if scan_start:
                repaired += view[scan_start:marker_offset]
            if marker == END_MARKER:
                repaired += END_OF_IMAGE
                return repaired, True
            scan_start = end if marker == START_OF_SCAN else None
            repaired += view[marker_offset:end]
            if marker == APP0 and self._data.startswith(b"JFIF\0", start, end - 1):
                repaired[start + 5 - end] = 1  # The major version.
            elif marker == START_OF_SCAN:
                if self._header.is_sequential:
                    repaired[-3:] = _SEQUENTIAL_SCAN_PARAMETERS
                first_index, last_index, bit_positions = repaired[-3:]
                if bit_positions % 16 == 0:  # The scan reaches the least significant bit.
                    coefficient_count += view[start] * (last_index - first_index + 1)

        # An arithmetic decoder reads zeros past the end of its data, without a warning.
        expected_count = _COEFFICIENTS_PER_BLOCK * len(self._header.sampling_factors)
        if not scan_start or coefficient_count < expected_count or self._header.is_arithmetic:
            raise ValueError("the JPEG ends before its last scan")
        # Zeros would decode as blocks, and hide a truncation. One may follow 0xFF as stuffing.
        scan_end = len(self._data.rstrip(b"\0"))
        repaired += view[scan_start : scan_end + (view[scan_end - 1] == 0xFF)]
        repaired += END_OF_IMAGE
        return repaired, False

    def _decode_with_turbojpeg(
        self, data: bytes | bytearray, reduction: int, *, strict: bool = True
    ) -> Pixels:
        width, height = self.compute_reduced_size(reduction)
        # If errors are ignored, rows may stay unwritten. They must not expose freed memory.
        buffer = None if strict else np.full((height, width, 3), _FILL_VALUES[-1], np.uint8)
        pixels: Pixels = simplejpeg.decode_jpeg(
            data,
            min_width=width,
            min_height=height,
            min_factor=reduction,
            buffer=buffer,
            strict=strict,
        )
        return pixels

    def _decode_with_pillow(self, data: bytearray, reduction: int) -> Pixels:
        """Decode sampling factors that TurboJPEG's API cannot represent."""
        mode, raw_mode = _PILLOW_MODES[len(self._header.sampling_factors)]
        size = self.compute_reduced_size(reduction)
        # `Image.open` would apply the process's `MAX_IMAGE_PIXELS`.
        return convert_pillow_to_rgb(
            Image.frombytes(mode, size, data, "jpeg", raw_mode, "", reduction, 0)
        )

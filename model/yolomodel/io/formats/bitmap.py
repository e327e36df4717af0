"""BMP and GIF, decoded by Pillow's plugins. `Image.open` would apply `MAX_IMAGE_PIXELS`."""

import io
import struct

from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile

from yolomodel.arrays import Pixels
from yolomodel.errors import ImageTooLargeError, UnsupportedImageError
from yolomodel.io.color import convert_pillow_to_rgb
from yolomodel.io.formats.base import ImageDecoder

MAX_GIF_HEADER_BLOCKS = 10_000

_BMP_HEADER_SIZES = (12, 40, 52, 56, 64, 108, 124)
_GIF_SCREEN = struct.Struct("<6xHHB2x")
_GIF_FRAME = struct.Struct("<xHHHH")
_GIF_PALETTE_FLAG = 0x80


class BmpDecoder(ImageDecoder):
    """Decodes uncompressed and run-length encoded bitmaps."""

    def __init__(self, data: bytes) -> None:
        header_size = int.from_bytes(data[14:18], "little")
        if header_size not in _BMP_HEADER_SIZES:
            raise UnsupportedImageError(f"not a supported BMP: its header size is {header_size}")
        self._data = data
        image = BmpImageFile(io.BytesIO(data))
        self.size = image.size
        self._is_run_length_encoded = image.tile[0].codec_name != "raw"
        self._sample_bytes = 1 if len(image.getbands()) == 1 else 4

    def decode(self, reduction: int) -> Pixels:
        return convert_pillow_to_rgb(BmpImageFile(io.BytesIO(self._data)))

    def estimate_bytes(self, reduction: int) -> int:
        return (self._sample_bytes + 3 + self._is_run_length_encoded) * self.pixel_count


class GifDecoder(ImageDecoder):
    """Reads the header itself, since Pillow may allocate a whole frame when it opens a file."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        screen_width, screen_height, flags = _GIF_SCREEN.unpack_from(data)
        palette_bytes = 6 << (flags & 7) if flags & _GIF_PALETTE_FLAG else 0
        frame_offset = _find_gif_frame(data, _GIF_SCREEN.size + palette_bytes)
        x, y, width, height = _GIF_FRAME.unpack_from(data, frame_offset)
        self.size = (max(screen_width, x + width), max(screen_height, y + height))

    def decode(self, reduction: int) -> Pixels:
        image = GifImageFile(io.BytesIO(self._data))
        if image.size != self.size:
            raise ValueError("the GIF's blocks contradict each other")
        return convert_pillow_to_rgb(image)

    def estimate_bytes(self, reduction: int) -> int:
        return 5 * self.pixel_count  # The frame, its disposal buffer and the result.


def _find_gif_frame(data: bytes, offset: int) -> int:
    """Return the offset of the first image descriptor, after any extensions."""
    is_in_extension = False
    for _ in range(MAX_GIF_HEADER_BLOCKS):
        if is_in_extension:
            is_in_extension = data[offset] > 0
            offset += 1 + data[offset]
        elif data.startswith(b",", offset):
            return offset
        else:
            is_in_extension = data[offset] == ord("!")
            offset += 2 if is_in_extension else 1
    raise ImageTooLargeError(
        f"the GIF's header has more than the limit of {MAX_GIF_HEADER_BLOCKS:,} blocks"
    )

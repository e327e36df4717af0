"""Drawing captioned boxes on images."""

import colorsys
import io
import math
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from yolomodel.arrays import Floats, Ints, Pixels, Region, Size
from yolomodel.inference.detections import Detections
from yolomodel.io.image import LazyImage
from yolomodel.ops.resize import resize_image

MAX_SIDE = 4096
"""`render_detections` downscales a larger image to this many pixels."""

type Color = tuple[int, int, int]

_JPEG_QUALITY = 88
_PIXELS_PER_LINE_WIDTH = 960
# The font shrinks until the captions cover at most this fraction of the image.
_MAX_CAPTION_COVERAGE = 0.25
# Above this relative luminance, black text has more contrast than white. Both exceed 4.5:1 here.
_BLACK_TEXT_LUMINANCE = 0.179
# Pillow's default font covers only ASCII. Other captions use the first of these that is installed.
_UNICODE_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf")
_load_default_font = lru_cache(maxsize=16)(ImageFont.load_default)


def get_class_color(class_id: int) -> Color:
    """Return a bright color. Hues advance by the golden angle, so that nearby ids differ."""
    red, green, blue = colorsys.hls_to_rgb((0.45 + class_id * 0.381966) % 1, 0.62, 0.9)
    return round(255 * red), round(255 * green), round(255 * blue)


def select_text_color(background: Color) -> Color:
    """Return black or white, whichever has the higher WCAG contrast ratio on `background`."""
    linear = ((np.array(background) / 255 + 0.055) / 1.055) ** 2.4
    luminance = linear @ (0.2126, 0.7152, 0.0722)
    return (0, 0, 0) if luminance > _BLACK_TEXT_LUMINANCE else (255, 255, 255)


def render_detections(image: LazyImage, detections: Detections) -> bytes:
    """Return a JPEG of the upright image with its detections."""
    scale_factor = min(1, MAX_SIDE / max(image.size))
    width, height = (max(1, round(side * scale_factor)) for side in image.size)
    pixels = image.decode((width, height))
    if scale_factor < 1:
        pixels = resize_image(pixels, (width, height))
    output = io.BytesIO()
    draw_detections(pixels, detections, scale_factor).save(output, "JPEG", quality=_JPEG_QUALITY)
    return output.getvalue()


def draw_detections(pixels: Pixels, detections: Detections, scale_factor: float = 1) -> Image.Image:
    """Return a copy of `pixels`, which show the image at `scale_factor`, with its detections."""
    captions = [
        f"{label} {score:.2f}"
        for label, score in zip(detections.labels, detections.scores, strict=True)
    ]
    return draw_boxes(pixels, detections.boxes * scale_factor, detections.class_ids, captions)


def draw_boxes(
    pixels: Pixels, boxes: Floats, class_ids: Ints, captions: Sequence[str]
) -> Image.Image:
    """Return a copy of `pixels` with captioned boxes, in descending order of priority.

    Captions never overlap. One that does not fit at its box is connected to it by a line, and one
    that fits nowhere in the image is omitted.
    """
    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image)
    line_width = _select_line_width(image.size, captions)
    font_size = _get_font_size(line_width)
    font = None if all(map(str.isascii, captions)) else _load_unicode_font(font_size)
    if font is None:
        captions = [_strip_accents(caption) for caption in captions]
    draw.font = font or _load_default_font(font_size)

    layout = CaptionLayout(image.size, caption_height=font_size + 2 * line_width + 2)
    colors = [get_class_color(class_id) for class_id in class_ids.tolist()]
    items = list(zip(boxes.tolist(), colors, captions, strict=True))
    for box, color, _ in reversed(items):
        draw.rectangle(box, outline=color, width=line_width + 1)
    placed_captions = []
    for box, color, caption in items:
        text = " ".join(caption.split())
        if text and (region := layout.allocate(box, draw.textlength(text) + 4 * line_width)):
            # The shortest line between the caption and the box's top edge or sides.
            start = np.clip(box[:2], region[:2], region[2:])
            end = np.clip(start, box[:2], box[2:])
            draw.line([*start.tolist(), *end.tolist()], color, line_width)
            placed_captions.append((region, color, text))
    for (x1, y1, x2, y2), color, text in placed_captions:
        draw.rectangle((x1, y1, x2 - 1, y2 - 1), fill=color)
        draw.text((x1 + 2 * line_width, (y1 + y2) / 2), text, select_text_color(color), anchor="lm")
    return image


class CaptionLayout:
    """Allocates disjoint regions of an image to captions, on a grid of square cells."""

    _CELLS_PER_CAPTION_HEIGHT = 4

    def __init__(self, image_size: Size, caption_height: int) -> None:
        self._cell_size = math.ceil(caption_height / self._CELLS_PER_CAPTION_HEIGHT)
        column_count, row_count = (side // self._cell_size for side in image_size)
        self._occupied = np.zeros((row_count, column_count), np.uint8)
        self._max_free_width = column_count if row_count >= self._CELLS_PER_CAPTION_HEIGHT else 0

    def allocate(self, box: Sequence[float], caption_width: float) -> Region | None:
        """Return a free region at a corner of `box`, else the nearest one, else None."""
        row_count, column_count = self._occupied.shape
        width = max(1, min(math.ceil(caption_width / self._cell_size), column_count))
        height = self._CELLS_PER_CAPTION_HEIGHT
        if width > self._max_free_width:
            return None
        left, top, right, bottom = (round(value / self._cell_size) for value in box)
        corners = [
            (min(max(x, 0), column_count - width), min(max(y, 0), row_count - height))
            for y in (top - height, top, bottom, bottom - height)
            for x in (left, right - width)
        ]
        free = (
            (x, y) for x, y in corners if not self._occupied[y : y + height, x : x + width].any()
        )
        position = next(free, None) or self._find_nearest_position(corners[0], width, height)
        if position is None:
            self._max_free_width = width - 1
            return None
        x, y = position
        self._occupied[y : y + height, x : x + width] = 1
        x1, y1, x2, y2 = (value * self._cell_size for value in (x, y, x + width, y + height))
        return x1, y1, x2, y2

    def _find_nearest_position(
        self, target: tuple[int, int], width: int, height: int
    ) -> tuple[int, int] | None:
        kernel = np.ones((height, width), np.uint8)
        is_blocked = cv2.dilate(self._occupied, kernel, anchor=(0, 0), borderValue=(1,))
        rows, columns = (is_blocked == 0).nonzero()
        if not len(rows):
            return None
        index = ((columns - target[0]) ** 2 + (rows - target[1]) ** 2).argmin()
        return int(columns[index]), int(rows[index])


def _get_font_size(line_width: int) -> int:
    return 4 * line_width + 8


def _select_line_width(image_size: Size, captions: Sequence[str]) -> int:
    """Scale with the image, less so in a crowded one. A character covers about one em square."""
    character_count = sum(map(len, captions))
    max_area = _MAX_CAPTION_COVERAGE * math.prod(image_size)
    line_width = math.ceil(max(image_size) / _PIXELS_PER_LINE_WIDTH)
    while line_width > 1 and character_count * _get_font_size(line_width) ** 2 > max_area:
        line_width -= 1
    return line_width


@lru_cache(maxsize=16)
def _load_unicode_font(size: int) -> ImageFont.FreeTypeFont | None:
    for name in _UNICODE_FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return None


def _strip_accents(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", text)
    return "".join(character for character in decomposed if not unicodedata.combining(character))

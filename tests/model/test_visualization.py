import io

import numpy as np
import pytest
from PIL import Image

from helpers.images import make_image
from yolomodel import Detector
from yolomodel.io.image import LazyImage
from yolomodel.visualization import (
    MAX_SIDE,
    CaptionLayout,
    draw_boxes,
    get_class_color,
    render_detections,
    select_text_color,
)


@pytest.mark.parametrize("caption", ["dog 0.99", "", "two\nlines", "猫"])
def test_draw_boxes_outlines_box_on_copy(caption):
    pixels = np.zeros((100, 100, 3), np.uint8)
    image = draw_boxes(pixels, np.array([[20.0, 40, 80, 90]]), np.array([3]), [caption])
    assert image.getpixel((20, 70)) == get_class_color(3)
    assert image.getpixel((50, 70)) == (0, 0, 0)
    assert not pixels.any()


def test_draw_boxes_distinguishes_accented_letters():
    pixels = np.zeros((60, 100, 3), np.uint8)
    boxes = np.array([[5.0, 30, 90, 55]])
    images = {draw_boxes(pixels, boxes, np.array([0]), [letter]).tobytes() for letter in "éöñ"}
    assert len(images) == 3


def test_draw_boxes_shows_every_caption_of_overlapping_boxes():
    pixels = np.zeros((200, 300, 3), np.uint8)
    boxes = np.array([[100.0, 80, 140, 120]]) + np.arange(12)[:, None]
    captions = ["horse 0.11"] * len(boxes)
    original = np.array(draw_boxes(pixels, boxes, np.zeros(12, int), captions))
    for index in range(len(boxes)):
        edited = [*captions[:index], "horse 0.88", *captions[index + 1 :]]
        assert (np.array(draw_boxes(pixels, boxes, np.zeros(12, int), edited)) != original).any()


@pytest.mark.parametrize("image_size", [(300, 200), (41, 333), (700, 17)])
def test_caption_layout_allocates_disjoint_regions_until_image_is_full(image_size):
    rng = np.random.default_rng(0)
    layout = CaptionLayout(image_size, caption_height=16)
    coverage = np.zeros(image_size[::-1], int)
    for _ in range(300):
        corner = rng.uniform(0, image_size)
        if region := layout.allocate([*corner, *(corner + 20)], 40):
            x1, y1, x2, y2 = region
            assert coverage[y1:y2, x1:x2].shape == (16, 40)
            coverage[y1:y2, x1:x2] += 1
    assert coverage.max() == 1
    assert coverage.mean() > 0.5


def test_caption_layout_prefers_top_left_corner():
    assert CaptionLayout((300, 200), 16).allocate([100, 80, 200, 160], 40) == (100, 64, 140, 80)


def test_select_text_color_meets_wcag_contrast():
    def compute_luminance(color):
        values = np.array(color) / 255
        linear = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
        return linear @ (0.2126, 0.7152, 0.0722)

    for background in map(get_class_color, range(200)):
        darker, lighter = sorted(
            map(compute_luminance, (background, select_text_color(background)))
        )
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5


@pytest.mark.parametrize(
    ("size", "expected_size"),
    [((1, 1), (1, 1)), ((160, 120), (160, 120)), ((8192, 40), (MAX_SIDE, 20))],
)
def test_render_detections_encodes_any_shape_as_jpeg(toy, size, expected_size):
    with Detector(toy, "cpu", "fp32") as detector:
        detections = detector.detect(make_image(*size))
    image = Image.open(io.BytesIO(render_detections(LazyImage(make_image(*size)), detections)))
    assert (image.format, image.size) == ("JPEG", expected_size)

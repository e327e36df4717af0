import base64
import io

import numpy as np
import pytest
from PIL import Image

from yolomodel.evaluation.report.thumbnails import encode_thumbnail, get_context_region


def decode_data_uri(data_uri):
    return np.array(Image.open(io.BytesIO(base64.b64decode(data_uri.partition(",")[2]))))


def test_encode_thumbnail_bounds_length_of_noise():
    pixels = np.random.default_rng(0).integers(256, size=(640, 640, 3), dtype=np.uint8)
    assert len(encode_thumbnail(pixels, (640, 640), (0, 0, 640, 640), 640)) < 90_000


def test_encode_thumbnail_crops_image_decoded_at_lower_resolution():
    pixels = np.zeros((100, 200, 3), np.uint8)
    pixels[50:, 150:] = 255
    crop = decode_data_uri(encode_thumbnail(pixels, (800, 400), (600, 200, 800, 400), 192))
    assert crop.shape == (50, 50, 3)
    assert crop.min() > 250


@pytest.mark.parametrize(
    ("box", "expected"),
    [([100, 100, 200, 150], (60, 35, 240, 200)), ([0, 0, 2, 2], (0, 0, 33, 33))],
)
def test_get_context_region_surrounds_box_within_image(box, expected):
    assert get_context_region(np.float32(box), (300, 200)) == expected

import numpy as np
import pytest

from yolomodel.ops.resize import PADDING_VALUE, compute_resize_transform, resize_image


@pytest.mark.parametrize(
    ("mode", "max_stride", "expected"),
    [
        ("letterbox", None, ((416, 416), (416, 312), (0, 52))),
        ("letterbox", 32, ((416, 320), (416, 312), (0, 4))),
        ("stretch", 32, ((416, 416), (416, 416), (0, 0))),
    ],
)
def test_transform_centers_landscape_image(mode, max_stride, expected):
    transform = compute_resize_transform((640, 480), (416, 416), mode, max_stride)
    assert (transform.input_size, transform.resized_size, transform.offset) == expected


def test_dynamic_input_has_few_shapes():
    sizes = [(1000, side) for side in range(1, 3000, 7)]
    sides = {
        min(compute_resize_transform(size, (416, 416), "letterbox", 32).input_size)
        for size in sizes
    }
    assert sides == set(range(224, 417, 32))


@pytest.mark.parametrize("mode", ["letterbox", "stretch"])
@pytest.mark.parametrize("size", [(1, 1), (20, 4000), (4000, 3), (1, 900), (1887, 785), (333, 500)])
def test_transform_maps_pixels_and_boxes_identically(size, mode):
    transform = compute_resize_transform(size, (416, 256), mode, 32)
    input_image = transform.apply_to_image(np.full((size[1], size[0], 3), 255, np.uint8))
    rows, columns = (input_image[..., 0] != PADDING_VALUE).nonzero()
    image_box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    assert transform.to_input(np.array([0, 0, *size])) == pytest.approx(image_box)
    assert transform.to_image(image_box) == pytest.approx([0, 0, *size])


@pytest.mark.parametrize("size", [(640, 480), (333, 500), (416, 416)])
def test_apply_to_image_overwrites_whole_buffer(size):
    transform = compute_resize_transform(size, (416, 416), "letterbox")
    white = np.full((9, 9, 3), 255, np.uint8)
    input_image = np.zeros((416, 416, 3), np.uint8)
    transform.apply_to_image(white, input_image)
    assert np.isin(input_image, (PADDING_VALUE, 255)).all()
    assert np.count_nonzero(input_image[..., 0] == 255) == np.prod(transform.resized_size)


def test_resize_image_does_not_alias():
    stripes = np.zeros((900, 900, 3), np.uint8)
    stripes[:, ::2] = 255
    assert np.ptp(resize_image(stripes, (100, 100))) < 10

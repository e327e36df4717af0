"""Boxes follow their pixels through cropping, tiling and every augmentation."""

import numpy as np
import pytest
from PIL import Image

from yolomodel.datasets import Sample
from yolomodel.errors import DataError
from yolomodel.ops.boxes import compute_box_area
from yolomodel.training.augmentation import Augmenter, LabeledImage
from yolomodel.training.crops import Crop, select_training_crops, split_sample
from yolomodel.training.image_cache import ImageCache

IMAGE_SIZE = (1200, 800)
# Class i is a rectangle in which only channel i is bright.
BOXES = np.array([[60, 80, 360, 300], [700, 120, 900, 600], [380, 500, 660, 760]], float)


def make_sample(path, boxes=BOXES, crowd=None):
    pixels = np.zeros((*IMAGE_SIZE[::-1], 3), np.uint8)
    for class_id, (x1, y1, x2, y2) in enumerate(boxes.astype(int)):
        pixels[y1:y2, x1:x2, class_id] = 255
    Image.fromarray(pixels).save(path, quality=95, subsampling=0)
    no_flags = np.zeros(len(boxes), bool)
    return Sample(
        path=path,
        size=IMAGE_SIZE,
        boxes=boxes,
        class_ids=np.arange(len(boxes)),
        difficult=no_flags,
        crowd=no_flags if crowd is None else np.array(crowd),
    )


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return make_sample(tmp_path_factory.mktemp("augmentation") / "rectangles.jpg")


def load_image(sample, region=(0, 0, *IMAGE_SIZE)):
    crop = Crop(sample=sample, region=region)
    pixels = ImageCache([crop], [(crop.size[0] // 5, crop.size[1] // 5)]).get_pixels(0)
    return LabeledImage(pixels=pixels, size=crop.size, ground_truth=crop.get_ground_truth())


def make_augmenter(seed, resize="letterbox", strength=1, flip=True):
    rng = np.random.default_rng(seed)
    return Augmenter(input_size=(160, 128), resize=resize, strength=strength, flip=flip, rng=rng)


def get_class_mask(pixels, class_id):
    others = np.delete(pixels, class_id, axis=2).max(axis=2)
    return pixels[..., class_id].astype(int) - others > 30


def get_mask_box(mask):
    rows, columns = mask.nonzero()
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize("resize", ["letterbox", "stretch"])
@pytest.mark.parametrize("region", [(0, 0, *IMAGE_SIZE), (200, 100, 800, 700)])
def test_augment_image_moves_boxes_with_pixels(sample, resize, region):
    box_count = 0
    for seed in range(25):
        result = make_augmenter(seed, resize).augment_image(load_image(sample, region))
        ground_truth = result.ground_truth
        assert result.pixels.shape == (128, 160, 3)
        for box, class_id in zip(ground_truth.boxes, ground_truth.class_ids, strict=True):
            assert box == pytest.approx(
                get_mask_box(get_class_mask(result.pixels, class_id)), abs=2
            )
            box_count += 1
    assert box_count > 50


def test_augment_image_drops_only_mostly_hidden_boxes(sample):
    dropped_count = 0
    for seed in range(100):
        result = make_augmenter(seed).augment_image(load_image(sample))
        for class_id in {0, 1, 2} - set(result.ground_truth.class_ids):
            max_area = compute_box_area(BOXES[class_id]) * (1.8 * 160 / IMAGE_SIZE[0]) ** 2
            assert get_class_mask(result.pixels, class_id).sum() < 0.3 * max_area
            dropped_count += 1
    assert dropped_count > 0


@pytest.mark.parametrize(("flip", "expected"), [(False, {True}), (True, {False, True})])
def test_augment_image_mirrors_only_with_flip(sample, flip, expected):
    image = load_image(sample)
    results = [
        make_augmenter(seed, strength=0, flip=flip).augment_image(image) for seed in range(10)
    ]
    left_edges = np.array([result.ground_truth.boxes[:, 0] for result in results])
    assert set(left_edges[:, 0] < left_edges[:, 1]) == expected


def test_apply_mixup_weights_boxes_by_blend_factor(sample):
    augmenter = make_augmenter(0)
    first = augmenter.augment_image(load_image(sample))
    second = augmenter.augment_image(load_image(sample))
    result = augmenter.apply_mixup(first, second)
    factor, *_, complement = result.ground_truth.weights
    assert factor + complement == pytest.approx(1)
    assert np.abs(result.pixels - (factor * first.pixels + complement * second.pixels)).max() <= 1
    expected_boxes = np.vstack([first.ground_truth.boxes, second.ground_truth.boxes])
    assert np.array_equal(result.ground_truth.boxes, expected_boxes)


def test_image_cache_returns_same_pixels_and_respects_byte_limit(tmp_path):
    crops = split_sample(make_sample(tmp_path / "a.jpg"), 700)[1:4]
    cache = ImageCache(crops, [(100, 100)] * 3)
    expected = [cache.get_pixels(index) for index in range(2)]
    cache.preload(max_bytes=2 * expected[0].nbytes + 1, thread_count=2)
    (tmp_path / "a.jpg").unlink()
    assert np.array_equal([cache.get_pixels(index) for index in range(2)], expected)
    with pytest.raises(DataError, match=r"a\.jpg"):
        cache.get_pixels(2)


def test_crop_omits_crowd_boxes(tmp_path):
    [crop] = split_sample(make_sample(tmp_path / "a.jpg", crowd=[False, True, False]), None)
    assert crop.get_ground_truth().class_ids.tolist() == [0, 2]


def test_select_training_crops_keeps_tiles_with_objects_and_some_background(tmp_path):
    sample = make_sample(tmp_path / "a.jpg", BOXES[:1])
    image, *tiles = select_training_crops([sample], 200)
    _, *all_tiles = split_sample(sample, 200)
    expected = {tile.region for tile in all_tiles if len(tile.get_ground_truth().boxes)}
    assert image.size == IMAGE_SIZE
    assert {tile.size for tile in tiles} == {(200, 200)}
    assert expected < {tile.region for tile in tiles}
    assert len(tiles) <= 1.25 * len(expected) + 1 < len(all_tiles)


def test_split_sample_does_not_tile_image_that_fits_one_tile(sample):
    assert [crop.size for crop in split_sample(sample, 1200)] == [IMAGE_SIZE]

import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from yolomodel import Options
from yolomodel.errors import OptionError
from yolomodel.inference.preprocessing import (
    MAX_TILES,
    compute_decode_size,
    plan_inputs,
    preprocess,
)
from yolomodel.io.image import LazyImage
from yolomodel.metadata import read_model
from yolomodel.ops.resize import allocate_image


@pytest.fixture(scope="module")
def engine(toy):
    """An engine client for a 96x96 model, without the engine."""
    config = SimpleNamespace(dynamic_shapes=False)
    return SimpleNamespace(
        metadata=read_model(toy)[1], config=config, allocate_input=allocate_image
    )


def plan_sizes(engine, image_size, **options):
    return [item.image_size for item in plan_inputs(image_size, Options(**options), engine)]


@pytest.mark.parametrize("tile", [None, "off", "auto", 150, 10**400])
def test_plan_inputs_does_not_split_small_image(engine, tile):
    assert plan_sizes(engine, (150, 100), tile=tile) == [(150, 100)]


def test_plan_inputs_lists_whole_image_before_tiles(engine):
    transforms = plan_inputs((180, 100), Options(tile=100), engine)
    expected = [(0, 0, 180, 100), (0, 0, 100, 100), (80, 0, 180, 100)]
    assert [transform.region for transform in transforms] == expected
    assert {transform.input_size for transform in transforms} == {(96, 96)}


@pytest.mark.parametrize(("side", "expected"), [(160, 96), (400, 96), (533, 127), (1200, 149)])
def test_plan_inputs_grows_automatic_tiles_only_in_large_image(engine, side, expected):
    assert plan_sizes(engine, (side, side), tile="auto")[-1] == (expected, expected)


@pytest.mark.parametrize(
    ("dynamic_shapes", "metadata", "tile", "expected"),
    [
        (True, {}, "auto", (96, 60)),
        (False, {}, "auto", (96, 96)),
        (True, {}, 96, (96, 96)),
        (True, {"tile": 96}, "auto", (96, 96)),
        (True, {"resize": "stretch"}, "auto", (96, 96)),
    ],
)
def test_plan_inputs_trims_only_automatic_tiles_with_dynamic_letterbox(
    engine, dynamic_shapes, metadata, tile, expected
):
    engine = SimpleNamespace(
        metadata=engine.metadata.model_copy(update=metadata),
        config=SimpleNamespace(dynamic_shapes=dynamic_shapes),
    )
    assert plan_sizes(engine, (240, 107), tile=tile)[1:] == [expected] * 6


def test_plan_inputs_uses_stored_tile_size_unless_request_overrides_it(engine):
    metadata = engine.metadata.model_copy(update={"tile": 200})
    engine = SimpleNamespace(metadata=metadata, config=engine.config)
    for tile, expected in [(None, 200), ("auto", 200), (300, 300), ("off", 500)]:
        assert plan_sizes(engine, (500, 500), tile=tile)[-1] == (expected, expected)
    assert len(plan_sizes(engine, (9000, 9000))) <= 1 + MAX_TILES


@pytest.mark.parametrize("overlap", [0, 0.2, 0.9])
@pytest.mark.parametrize("size", [(500, 300), (16320, 12240), (200_000_000, 1)])
def test_plan_inputs_keeps_automatic_tiles_within_limit(engine, size, overlap):
    assert 2 < len(plan_sizes(engine, size, tile="auto", overlap=overlap)) <= 1 + MAX_TILES


def test_plan_inputs_rejects_too_many_tiles_and_names_valid_size(engine):
    with pytest.raises(OptionError, match=f"the limit is {MAX_TILES}, so use tile=1077 or more"):
        plan_sizes(engine, (14000, 14000), tile=32)
    assert len(plan_sizes(engine, (14000, 14000), tile=1077)) == 1 + MAX_TILES


@pytest.mark.parametrize("region", [(200, 0, 300, 50), (10, 10, 10, 20), (30, 30, 20, 40)])
def test_plan_inputs_rejects_region_without_pixels(engine, region):
    with pytest.raises(OptionError, match="no pixel of the 200x100 image"):
        plan_sizes(engine, (200, 100), region=region)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (96, 48)),
        ({"tile": 960}, (400, 200)),
        ({"region": (0, 0, 192, 192)}, (2000, 1000)),
        ({"region": (5, 5, 6, 6)}, (4000, 2000)),
    ],
)
def test_compute_decode_size_follows_finest_input(engine, options, expected):
    transforms = plan_inputs((4000, 2000), Options(**options), engine)
    assert compute_decode_size((4000, 2000), transforms) == expected


@pytest.mark.parametrize("options", [{"tile": 801}, {"tile": 397}, {"region": (7, 3, 1000, 903)}])
def test_preprocess_aligns_inputs_of_reduced_jpeg_with_their_transforms(engine, options):
    y, x = np.indices((1003, 1501))
    wave = (128 + 60 * np.sin(x / 20) + 60 * np.sin(y / 20)).astype(np.uint8)
    Image.fromarray(wave).save(data := io.BytesIO(), "JPEG", quality=98)
    image = LazyImage(data.getvalue())
    transforms = plan_inputs(image.size, Options(**options), engine)
    inputs = preprocess(image, transforms, engine)
    y, x = np.indices((60, 60)) + 18.5
    for transform, actual in list(zip(transforms, inputs, strict=True))[-4:]:
        centers = transform.to_image(np.dstack([x, y, x, y])) - 0.5
        expected = 128 + 60 * np.sin(centers[..., :2] / 20).sum(axis=2)
        # An offset of one image pixel would give a mean error of 2.
        assert np.abs(actual[18:78, 18:78, 0] - expected).mean() < 1.2

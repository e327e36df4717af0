"""From an encoded image to model inputs: one for the whole image or region, and one per tile."""

import math
from collections.abc import Sequence

from yolomodel.arrays import Pixels, Region, Size
from yolomodel.errors import OptionError
from yolomodel.inference.engine_client import EngineClient
from yolomodel.inference.request import Options
from yolomodel.io.image import LazyImage
from yolomodel.metadata import ModelMetadata
from yolomodel.ops.resize import ResizeTransform
from yolomodel.ops.tiling import compute_tile_regions, count_tiles, crop_pixels, fit_tile_size

MAX_TILES = 256

# `tile=auto` does not split an image that fits the model's input when reduced by this factor.
_MAX_UNTILED_REDUCTION = 1.6
# Its tiles have the size of the input. To stay within this count, they grow by up to this factor.
_AUTO_TILE_COUNT = 32
_MAX_AUTO_TILE_GROWTH = 1.55


def plan_inputs(image_size: Size, options: Options, engine: EngineClient) -> list[ResizeTransform]:
    """Return the transform of each model input: the whole image or region first, then its tiles."""
    region = _clip_region(options.region, image_size) if options.region else (0, 0, *image_size)
    regions = [region, *_plan_tiles(region, options, engine)]
    return [
        engine.metadata.compute_resize_transform(
            (x2 - x1, y2 - y1), dynamic_shapes=engine.config.dynamic_shapes, origin=(x1, y1)
        )
        for x1, y1, x2, y2 in regions
    ]


def compute_decode_size(image_size: Size, transforms: Sequence[ResizeTransform]) -> Size:
    """Return the lowest resolution of the whole image at which no input loses detail."""
    finest = transforms[-1]  # All tiles have the same size.
    width, height = (
        min(side, math.ceil(side * finest.resized_size[axis] / finest.image_size[axis]))
        for axis, side in enumerate(image_size)
    )
    return width, height


def preprocess(
    image: LazyImage, transforms: Sequence[ResizeTransform], engine: EngineClient
) -> list[Pixels]:
    """Decode `image` once, and write each model input to memory that the engine can read."""
    pixels = image.decode(compute_decode_size(image.size, transforms))
    return [
        transform.apply_to_image(
            crop_pixels(pixels, image.size, transform.region, transform.resized_size),
            engine.allocate_input(transform.input_size),
        )
        for transform in transforms
    ]


def _clip_region(region: Region, image_size: Size) -> Region:
    x1, y1 = (max(value, 0) for value in region[:2])
    x2, y2 = map(min, region[2:], image_size, strict=True)
    if x1 >= x2 or y1 >= y2:
        raise OptionError(
            f"invalid region {','.join(map(str, region))}: "
            f"it contains no pixel of the {image_size[0]}x{image_size[1]} image"
        )
    return x1, y1, x2, y2


def _plan_tiles(region: Region, options: Options, engine: EngineClient) -> list[Region]:
    metadata = engine.metadata
    size = (region[2] - region[0], region[3] - region[1])
    tile_size = _resolve_tile_size(size, options, metadata)
    if tile_size is None or tile_size >= max(size):
        return []
    if (tile_count := count_tiles(size, tile_size, options.overlap)) > MAX_TILES:
        min_tile_size = fit_tile_size(size, tile_size, options.overlap, MAX_TILES)
        raise OptionError(
            f"tile={tile_size} with overlap={options.overlap} splits {size[0]}x{size[1]} pixels "
            f"into {tile_count} tiles: the limit is {MAX_TILES}, so use tile={min_tile_size} "
            "or more, or tile=auto"
        )
    # A narrower tile is faster only if its input is narrower too. A specified size stays square.
    is_input_trimmed = engine.config.dynamic_shapes and metadata.resize == "letterbox"
    trim = is_input_trimmed and options.tile == "auto" and not metadata.tile
    return compute_tile_regions(region, tile_size, options.overlap, trim=trim)


def _resolve_tile_size(size: Size, options: Options, metadata: ModelMetadata) -> int | None:
    """Return None for no tiles. Only a size that the request states can exceed `MAX_TILES`."""
    if isinstance(options.tile, int):
        return options.tile
    if options.tile == "off" or not (options.tile or metadata.tile):
        return None
    if metadata.tile:
        return fit_tile_size(size, metadata.tile, options.overlap, MAX_TILES)
    if max(size[0] / metadata.size[0], size[1] / metadata.size[1]) <= _MAX_UNTILED_REDUCTION:
        return None
    tile_size = fit_tile_size(size, min(metadata.size), options.overlap, _AUTO_TILE_COUNT)
    tile_size = min(tile_size, round(_MAX_AUTO_TILE_GROWTH * min(metadata.size)))
    return fit_tile_size(size, tile_size, options.overlap, MAX_TILES)

from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yolomodel.ops.tiling import compute_tile_regions, count_tiles, crop_pixels, fit_tile_size

sizes = st.tuples(st.integers(1, 1500), st.integers(1, 1500))
overlaps = st.floats(0, 0.7)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(sizes, st.integers(64, 900), overlaps)
def test_compute_tile_regions_covers_region_with_min_overlap(size, tile_size, overlap):
    region = (7, 11, 7 + size[0], 11 + size[1])
    tiles = compute_tile_regions(region, tile_size, overlap)
    assert len(set(tiles)) == count_tiles(size, tile_size, overlap)
    for axis in (0, 1):
        intervals = sorted({tile[axis::2] for tile in tiles})
        assert (intervals[0][0], intervals[-1][1]) == region[axis::2]
        assert {end - start for start, end in intervals} == {min(tile_size, size[axis])}
        for (_, end), (start, _) in pairwise(intervals):
            assert end - start >= max(overlap * tile_size - 1, 0)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(sizes, st.integers(64, 900), overlaps)
def test_compute_tile_regions_trims_one_side_to_min_overlap(size, tile_size, overlap):
    region = (7, 11, 7 + size[0], 11 + size[1])
    tiles = compute_tile_regions(region, tile_size, overlap, trim=True)
    assert len(tiles) == count_tiles(size, tile_size, overlap)
    is_minimal = []
    is_unchanged = []
    for axis in (0, 1):
        intervals = sorted({tile[axis::2] for tile in tiles})
        assert (intervals[0][0], intervals[-1][1]) == region[axis::2]
        [side] = {end - start for start, end in intervals}
        overlaps = [end - start for (_, end), (start, _) in pairwise(intervals)]
        assert side <= tile_size
        assert all(length >= max(overlap * side - 1, 0) for length in overlaps)
        is_minimal.append(all(length <= overlap * side + 3 for length in overlaps))
        is_unchanged.append(side == min(tile_size, size[axis]))
    assert any(is_minimal)
    assert any(is_unchanged)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(sizes, overlaps, st.integers(1, 50))
def test_fit_tile_size_returns_smallest_size_within_limit(size, overlap, max_count):
    tile_size = fit_tile_size(size, 32, overlap, max_count)
    assert count_tiles(size, tile_size, overlap) <= max_count
    assert tile_size == 32 or count_tiles(size, tile_size - 1, overlap) > max_count


def test_crop_pixels_returns_view_of_aligned_region():
    pixels = np.zeros((50, 100, 3), np.uint8)
    crop = crop_pixels(pixels, (400, 200), (40, 8, 120, 48))
    crop[:] = 1
    assert pixels[2:12, 10:30].all()
    assert pixels.sum() == crop.size


@pytest.mark.parametrize("reduction_factor", [2, 4, 8])
@pytest.mark.parametrize("min_size", [None, (16, 16), (5, 7)])
def test_crop_pixels_locates_unaligned_region_within_fraction_of_pixel(reduction_factor, min_size):
    y, x = np.indices((256, 256), np.uint8)
    coordinates = np.dstack([x, y, x])
    reduced_size = (256 // reduction_factor,) * 2
    pixels = cv2.resize(coordinates, reduced_size, interpolation=cv2.INTER_AREA)
    crop = crop_pixels(pixels, (251, 253), (23, 45, 154, 176), min_size)
    # Each value is a coordinate, so the mean is the center of what was cropped.
    assert crop.mean(axis=(0, 1))[:2] == pytest.approx((88, 110), abs=0.8)
    assert np.ptp(crop[..., 0]) == pytest.approx(131 * (1 - 1 / crop.shape[1]), abs=1)

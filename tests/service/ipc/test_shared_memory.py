import os

import numpy as np
import pytest

from helpers.images import make_pixels
from yoloserve.ipc.shared_memory import SharedMemoryPool, create_shared_file, view_image


@pytest.fixture
def pool():
    descriptor = create_shared_file()
    yield SharedMemoryPool(descriptor)
    os.close(descriptor)


def test_shared_memory_pool_reuses_released_block(pool):
    first, second = (pool.allocate_image((32, 32)) for _ in range(2))
    first_offset = pool.find_block_offset(first)
    assert first_offset != pool.find_block_offset(second)
    del first
    assert pool.find_block_offset(pool.allocate_image((64, 32))) == first_offset


def test_shared_memory_pool_allocates_oversized_image_on_heap(pool):
    image = pool.allocate_image((4096, 2048))
    assert image.shape == (2048, 4096, 3)
    assert pool.find_block_offset(image) is None


def test_shared_memory_pool_never_overwrites_allocated_image(pool):
    rng = np.random.default_rng(0)
    allocations = []
    for seed in range(400):
        expected = make_pixels(*rng.integers(1, 40, 2), seed)
        image = pool.allocate_image(expected.shape[1::-1])
        image[:] = expected
        allocations.append((image, expected))
        if seed % 3:
            del allocations[rng.integers(len(allocations))]
    for image, expected in allocations:
        actual = view_image(pool.memory, pool.find_block_offset(image), expected.shape[1::-1])
        assert np.array_equal(actual, expected)

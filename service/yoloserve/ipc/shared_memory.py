"""Memory that a worker shares with the engine process, so that arrays bypass their socket.

A worker preprocesses each image directly into a block. The engine process reads the image from
that block, and then overwrites it with the candidates.
"""

import mmap
import weakref
from collections.abc import Buffer
from functools import partial

import numpy as np

from yolomodel.arrays import Pixels, Size
from yolomodel.inference.candidates import Candidates
from yolomodel.ops.resize import allocate_image
from yoloserve.core.anonymous_file import create_anonymous_file

# Only written pages use memory, and the most recently released block is reused first.
BLOCK_COUNT = 256
BLOCK_BYTES = 8 << 20

_INDEX_BYTES = 8


def create_shared_file() -> int:
    """Return the descriptor of a file for a pool. Docker's small /dev/shm does not limit it."""
    return create_anonymous_file("model-inputs", BLOCK_COUNT * BLOCK_BYTES)


class SharedMemoryPool:
    """A worker's blocks. Any of its threads may allocate."""

    def __init__(self, descriptor: int) -> None:
        self.memory = mmap.mmap(descriptor, 0)
        self._free_offsets = [index * BLOCK_BYTES for index in range(BLOCK_COUNT)]
        self._allocations: dict[int, tuple[int, weakref.ref[Pixels]]] = {}

    def allocate_image(self, size: Size) -> Pixels:
        """Return an image in a block, which is released with the array, or else on the heap."""
        if 3 * size[0] * size[1] > BLOCK_BYTES:
            return allocate_image(size)
        try:
            offset = self._free_offsets.pop()
        except IndexError:
            return allocate_image(size)
        image = view_image(self.memory, offset, size)
        reference = weakref.ref(image, partial(self._release_block, id(image)))
        self._allocations[id(image)] = offset, reference
        return image

    def find_block_offset(self, image: Pixels) -> int | None:
        """Return the offset of the block that holds `image`, or None if it is on the heap."""
        allocation = self._allocations.get(id(image))
        return allocation[0] if allocation else None

    def _release_block(self, image_id: int, _: object) -> None:
        self._free_offsets.append(self._allocations.pop(image_id)[0])


def view_image(buffer: Buffer, offset: int, size: Size) -> Pixels:
    """Return the image at `offset`, without copying it."""
    return np.ndarray((size[1], size[0], 3), np.uint8, buffer, offset)


def serialize_candidates(candidates: Candidates) -> bytes:
    """Return the int64 anchor indices, followed by the float32 logits."""
    anchor_indices = candidates.anchor_indices.astype(np.int64, copy=False)
    return anchor_indices.tobytes() + candidates.logits.astype(np.float32, copy=False).tobytes()


def read_candidates(buffer: Buffer, offset: int, count: int, column_count: int) -> Candidates:
    """Copy `count` serialized candidates from `offset`."""
    logits_offset = offset + count * _INDEX_BYTES
    return Candidates(
        logits=np.ndarray((count, column_count), np.float32, buffer, logits_offset).copy(),
        anchor_indices=np.ndarray(count, np.int64, buffer, offset).copy(),
    )

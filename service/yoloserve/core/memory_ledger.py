"""The memory that each worker has reserved, in counters that all workers share.

A counter has one writer, so there is no lock that a stopped or killed worker could hold.
"""

import mmap
import os
from collections.abc import Buffer
from typing import Self

from yoloserve.core.anonymous_file import create_anonymous_file
from yoloserve.core.memory_limit import compute_default_budget
from yoloserve.settings import Settings

COUNTER_COUNT = 4

# The memory holds the capacity, and then each counter's value for each worker.
_VALUE_BYTES = 8


class SharedCounter:
    """A sum over all workers, of which this process changes only its own term."""

    __slots__ = ("_values", "_worker_index")

    def __init__(self, values: memoryview, worker_index: int) -> None:
        self._values = values
        self._worker_index = worker_index

    def get_total(self) -> int:
        return sum(self._values)

    def add(self, amount: int) -> None:
        self._values[self._worker_index] += amount


class MemoryLedger:
    """One process's view of the counters."""

    def __init__(self, memory: Buffer, worker_index: int = 0, descriptor: int = -1) -> None:
        header_and_values = memoryview(memory).cast("q")
        self.capacity: int = header_and_values[0]
        """The memory budget of the whole server, in bytes."""
        self.descriptor = descriptor
        """The shared file, which a worker passes to `attach`."""
        self._values = header_and_values[1:]
        self.worker_count = len(self._values) // COUNTER_COUNT
        self.counters = [
            SharedCounter(self._values[start : start + self.worker_count], worker_index)
            for start in range(0, len(self._values), self.worker_count)
        ]

    @classmethod
    def create_local(cls, settings: Settings) -> Self:
        """Return the ledger of a server that has one process."""
        return cls(_build_initial_memory(settings, worker_count=1))

    @classmethod
    def create(cls, settings: Settings, worker_count: int) -> Self:
        """Return a ledger that workers can `attach` to."""
        descriptor = create_anonymous_file("memory-ledger")
        os.write(descriptor, _build_initial_memory(settings, worker_count))
        return cls(mmap.mmap(descriptor, 0), descriptor=descriptor)

    @classmethod
    def attach(cls, descriptor: int, worker_index: int) -> Self:
        return cls(mmap.mmap(descriptor, 0), worker_index, descriptor)

    @property
    def reserved_bytes(self) -> int:
        return sum(self._values)

    def clear_worker(self, worker_index: int) -> None:
        """Release all reservations of a worker that has exited."""
        for index in range(worker_index, len(self._values), self.worker_count):
            self._values[index] = 0


def _build_initial_memory(settings: Settings, worker_count: int) -> bytearray:
    memory = bytearray(_VALUE_BYTES * (1 + COUNTER_COUNT * worker_count))
    memoryview(memory).cast("q")[0] = settings.memory_budget or compute_default_budget(worker_count)
    return memory

"""Limits the memory of the requests that are in the pipeline at the same time."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from yolomodel.inference.request import CancellationToken


class Reservation(Protocol):
    """Bytes that are held until their context exits."""

    def release(self, byte_count: int) -> None:
        """Return some of the bytes early."""


class MemoryBudget(Protocol):
    """The pipeline reserves memory here, once per image, before it allocates any."""

    def reserve(
        self, byte_count: int, token: CancellationToken
    ) -> AbstractAsyncContextManager[Reservation]:
        """Wait until `byte_count` bytes are available, and hold them within the context."""


class WeightedSemaphore:
    """A `MemoryBudget` for one event loop.

    While at most a quarter of `capacity` is reserved, any reservation is granted. A stream of small
    images therefore cannot starve a large one, and no image is too large.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._reserved_bytes = 0
        self._released = asyncio.Event()

    @asynccontextmanager
    async def reserve(
        self, byte_count: int, token: CancellationToken
    ) -> AsyncIterator[Reservation]:
        while self._reserved_bytes > max(self._capacity - byte_count, self._capacity // 4):
            self._released.clear()
            await self._released.wait()
            token.raise_if_expired()
        self._reserved_bytes += byte_count
        reservation = _SemaphoreReservation(semaphore=self, byte_count=byte_count)
        try:
            yield reservation
        finally:
            self.release(reservation.byte_count)

    def release(self, byte_count: int) -> None:
        self._reserved_bytes -= byte_count
        self._released.set()


@dataclass(slots=True, kw_only=True)
class _SemaphoreReservation:
    semaphore: WeightedSemaphore
    byte_count: int

    def release(self, byte_count: int) -> None:
        self.byte_count -= byte_count
        self.semaphore.release(byte_count)

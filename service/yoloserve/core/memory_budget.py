"""The memory budget of the whole server. Use it on the event loop only.

A request holds two kinds of memory. Buffers, such as its body, are granted at once or rejected.
Working memory, such as decoded pixels, is waited for. Small and large reservations have separate
pools, so that neither can starve the other.
"""

import asyncio
import math
from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass

from yolomodel.errors import DeadlineExceededError
from yolomodel.inference.request import CancellationToken
from yoloserve.core.memory_ledger import MemoryLedger, SharedCounter
from yoloserve.errors import OverloadedError, TooLargeError

_CONNECTIONS_FRACTION = 1 / 16
_SMALL_POOL_FRACTION = 3 / 16
_LARGE_POOL_FRACTION = 3 / 4
_MAX_SMALL_WORKING_BYTES = 16 << 20
# A release in another worker sends no notification. Polling also gives each worker equal chances.
_POLL_INTERVAL_SECONDS = 0.01


@dataclass(slots=True, kw_only=True)
class _Waiter:
    byte_count: int
    token: CancellationToken
    future: asyncio.Future[None]


class MemoryPool:
    """A part of the budget. Buffers may use half of it, and working memory three quarters.

    A reservation that is the only one of its kind may use all that is free. Each is added to its
    counter before the totals are checked, so two workers cannot take the same bytes.
    """

    def __init__(
        self, capacity: int, counters: Sequence[SharedCounter], max_waiters: float = math.inf
    ) -> None:
        """`max_waiters` limits this worker's waiting requests, each of any number of images."""
        self.capacity = capacity
        self.max_buffer_bytes = capacity // 2
        self.buffers = counters[0]
        self.working = counters[1]
        self._max_waiters = max_waiters
        self._max_working_bytes = 3 * capacity // 4
        self._waiters: list[_Waiter] = []

    @property
    def is_under_pressure(self) -> bool:
        """Whether buffers are near their limit, so that stalled clients must release theirs."""
        return self.buffers.get_total() > 3 * self.max_buffer_bytes // 4

    def acquire_buffer(self, byte_count: int, held_bytes: int) -> None:
        """Add to the `held_bytes` that a request has in this pool, or raise an HTTP error."""
        self.buffers.add(byte_count)
        total = self.buffers.get_total()
        is_allowed = total <= self.max_buffer_bytes or total == held_bytes + byte_count
        if not is_allowed or total + self.working.get_total() > self.capacity:
            self.buffers.add(-byte_count)
            self._check_size(held_bytes + byte_count)
            raise OverloadedError(
                f"memory_budget is exhausted: other requests hold {total - byte_count:,} bytes "
                f"of buffers, and {self.working.get_total():,} bytes of working memory"
            )

    def try_acquire_working(self, byte_count: int) -> bool:
        self.working.add(byte_count)
        total = self.working.get_total()
        is_allowed = total <= self._max_working_bytes or total == byte_count
        if is_allowed and total + self.buffers.get_total() <= self.capacity:
            return True
        self.working.add(-byte_count)
        return False

    async def wait_for_working(self, byte_count: int, token: CancellationToken) -> None:
        """Acquire working memory once it is free. The smallest waiter is served first."""
        self._check_size(byte_count)
        if len({waiter.token for waiter in self._waiters} - {token}) >= self._max_waiters:
            raise OverloadedError(
                f"memory_budget is exhausted, and {self._max_waiters} large requests are waiting"
            )
        loop = asyncio.get_running_loop()
        if not self._waiters:
            loop.call_later(_POLL_INTERVAL_SECONDS, self._poll_waiters)
        future: asyncio.Future[None] = loop.create_future()
        waiter = _Waiter(byte_count=byte_count, token=token, future=future)
        insort(self._waiters, waiter, key=lambda item: item.byte_count)
        try:
            await future
        except asyncio.CancelledError:
            if not future.cancelled() and not future.exception():
                self.working.add(-byte_count)
            raise

    def _check_size(self, byte_count: int) -> None:
        if byte_count > self.capacity:
            raise TooLargeError(
                f"the request needs {byte_count:,} bytes of memory, "
                f"and the limit from memory_budget is {self.capacity:,}"
            )

    def _poll_waiters(self) -> None:
        is_full = False
        for waiter in self._waiters:
            if waiter.future.cancelled():
                continue
            try:
                waiter.token.raise_if_expired()
            except DeadlineExceededError:
                message = "memory_budget had no free memory for the request within queue_timeout"
                waiter.future.set_exception(DeadlineExceededError(message))
                continue
            is_full = is_full or not self.try_acquire_working(waiter.byte_count)
            if not is_full:
                waiter.future.set_result(None)
        self._waiters = [waiter for waiter in self._waiters if not waiter.future.done()]
        if self._waiters:
            asyncio.get_running_loop().call_later(_POLL_INTERVAL_SECONDS, self._poll_waiters)


class WorkingMemory:
    """An asynchronous context manager that waits for `byte_count` bytes, and holds them."""

    __slots__ = ("_pool", "_token", "byte_count")

    def __init__(self, pool: MemoryPool, byte_count: int, token: CancellationToken) -> None:
        self._pool = pool
        self._token = token
        self.byte_count = byte_count

    async def __aenter__(self) -> WorkingMemory:
        if not self._pool.try_acquire_working(self.byte_count):
            await self._pool.wait_for_working(self.byte_count, self._token)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.release(self.byte_count)

    def release(self, byte_count: int) -> None:
        self.byte_count -= byte_count
        self._pool.working.add(-byte_count)


class ServerMemoryBudget:
    """The pipeline's `MemoryBudget`, shared by all workers through `ledger`."""

    def __init__(self, ledger: MemoryLedger, max_queue: int) -> None:
        capacity = ledger.capacity
        self.small_pool = MemoryPool(int(_SMALL_POOL_FRACTION * capacity), ledger.counters[:2])
        # Large images that wait for memory must leave part of `max_queue` for small ones.
        self.large_pool = MemoryPool(
            int(_LARGE_POOL_FRACTION * capacity), ledger.counters[2:], math.ceil(max_queue / 2)
        )
        self.connection_bytes = int(_CONNECTIONS_FRACTION * capacity)
        """For connections and their headers, which the connection limit keeps within it."""
        self._max_small_bytes = min(_MAX_SMALL_WORKING_BYTES, self.small_pool.capacity // 4)

    def reserve(self, byte_count: int, token: CancellationToken) -> WorkingMemory:
        pool = self.small_pool if byte_count <= self._max_small_bytes else self.large_pool
        return WorkingMemory(pool, byte_count, token)

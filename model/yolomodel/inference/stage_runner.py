"""Decides which thread runs each CPU-bound stage of a request."""

import asyncio
import enum
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

# The event loop polls its sockets after running stages for this long.
_TIME_SLICE_SECONDS = 0.01


class Cost(enum.Enum):
    """An upper estimate of a stage's CPU time."""

    TRIVIAL = enum.auto()
    """Less than a switch to another thread and back."""
    GIL_BOUND = enum.auto()
    """About 1 ms with the GIL held. On a thread, it would delay each read of the event loop."""
    SHORT = enum.auto()
    """A few milliseconds, such as decoding a 1080p JPEG."""
    MEDIUM = enum.auto()
    """Tens of milliseconds, such as decoding a 1080p PNG."""
    LONG = enum.auto()
    """Up to seconds."""


class StageRunner:
    """Runs stages for one event loop. Long stages have their own threads, so no other waits."""

    def __init__(self, cpu_count: int) -> None:
        """With a `cpu_count` of 1, short stages run on the event loop: threads would contend."""
        self._loop_costs = {Cost.GIL_BOUND, Cost.SHORT} if cpu_count == 1 else {Cost.GIL_BOUND}
        self._loop_queue = _TimeSlicedQueue()
        self._default_pool = ThreadPoolExecutor(cpu_count, "stage")
        self._long_pool = ThreadPoolExecutor(cpu_count, "long-stage")

    async def run[T](self, cost: Cost, function: Callable[[], T]) -> T:
        """Return `function()`. If canceled, wait until a started function has freed its memory."""
        if cost is Cost.TRIVIAL:
            return function()
        if cost in self._loop_costs:
            return await self._loop_queue.submit(function)
        future = (self._long_pool if cost is Cost.LONG else self._default_pool).submit(function)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if not future.cancel():
                with suppress(Exception):
                    await asyncio.wrap_future(future)
            raise

    def close(self) -> None:
        """Drop the stages that have not started, without waiting for those that have."""
        for pool in (self._default_pool, self._long_pool):
            pool.shutdown(wait=False, cancel_futures=True)


class _TimeSlicedQueue:
    """Runs functions on the event loop, after it has read all the requests that have arrived.

    Under load the same stage then runs for several requests consecutively, with a warm CPU cache,
    and the time slice bounds the latency of health probes.
    """

    def __init__(self) -> None:
        self._callbacks: deque[Callable[[], None]] = deque()

    def submit[T](self, function: Callable[[], T]) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()

        def run_function() -> None:
            if not future.cancelled():
                try:
                    future.set_result(function())
                except Exception as error:
                    future.set_exception(error)

        if not self._callbacks:
            loop.call_soon(self._run_slice, time.monotonic())
        self._callbacks.append(run_function)
        return future

    def _run_slice(self, scheduled_time: float) -> None:
        # A slice may run as long as it waited, or a flood of rejected requests would starve it.
        start_time = time.monotonic()
        end_time = start_time + max(_TIME_SLICE_SECONDS, start_time - scheduled_time)
        while self._callbacks:
            if (now := time.monotonic()) > end_time:
                asyncio.get_running_loop().call_soon(self._run_slice, now)
                return
            self._callbacks.popleft()()

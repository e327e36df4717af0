"""Aborts requests that wait for too long, with one timer for all of them.

A timer for each wait would cost more, and most waits end before the first check.
"""

import asyncio
import time
from collections.abc import Callable
from types import TracebackType

from yoloserve.errors import HttpError

_CHECK_INTERVAL_SECONDS = 0.05

type Check = Callable[[float], HttpError | None]
"""Receives the seconds waited so far, and returns the error that ends the wait, if any."""


class Watchdog:
    """One per event loop."""

    def __init__(self) -> None:
        self.watches: set[Watch] = set()
        self._is_scheduled = False

    def add(self, watch: Watch) -> None:
        self.watches.add(watch)
        if not self._is_scheduled:
            self._schedule_checks()

    def _schedule_checks(self) -> None:
        self._is_scheduled = True
        asyncio.get_running_loop().call_later(_CHECK_INTERVAL_SECONDS, self._run_checks)

    def _run_checks(self) -> None:
        self._is_scheduled = False
        if self.watches:
            self._schedule_checks()
        now = time.monotonic()
        for watch in self.watches:
            watch.run_check(now)


class Watch:
    """A context manager that interrupts its task with the first error that `check` returns."""

    __slots__ = ("_check", "_error", "_start_time", "_task", "_watchdog")

    def __init__(self, watchdog: Watchdog, check: Check) -> None:
        task = asyncio.current_task()
        assert task
        self._task = task
        self._watchdog = watchdog
        self._check = check
        self._start_time = time.monotonic()
        self._error: HttpError | None = None

    def __enter__(self) -> None:
        self._watchdog.add(self)

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._watchdog.watches.remove(self)
        if self._error and not self._task.uncancel() and error_type is asyncio.CancelledError:
            raise self._error from None

    def run_check(self, now: float) -> None:
        seconds = now - self._start_time
        if not self._error and seconds >= _CHECK_INTERVAL_SECONDS:
            self._error = self._check(seconds)
            if self._error:
                self._task.cancel()

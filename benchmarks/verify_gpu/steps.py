"""Runs steps that fail independently, each within a timeout."""

import signal
import time
import traceback
from collections.abc import Callable

from benchmarks.results import Row


class StepTimeoutError(Exception):
    """Not a `TimeoutError`, which network code would handle as its own."""


class StepRunner:
    """Prints the result of each step as it ends, and collects a row for each."""

    def __init__(self, *, step_timeout: float, total_timeout: float) -> None:
        self.rows: list[Row] = []
        self.has_failed = False
        self._step_timeout = step_timeout
        self._deadline = time.monotonic() + total_timeout

    def run_step(self, name: str, step: Callable[[], str]) -> None:
        """`step` returns a summary, or raises."""
        start_time = time.monotonic()
        try:
            summary = _call_with_timeout(step, min(self._step_timeout, self._deadline - start_time))
            result = "passed"
        except Exception as error:
            traceback.print_exc()
            summary = f"{type(error).__name__}: {error}".partition("\n")[0]
            result = "failed"
            self.has_failed = True
        print(f"{result} in {time.monotonic() - start_time:.0f} s: {name}: {summary}", flush=True)
        self.rows.append({"Step": name, "Result": result, "Details": summary})


def _call_with_timeout(step: Callable[[], str], timeout: float) -> str:
    def raise_timeout(*_: object) -> None:
        raise StepTimeoutError(f"the step exceeded its timeout of {timeout:.0f} s")

    if timeout <= 0:
        raise StepTimeoutError("the earlier steps used up the total timeout")
    previous_handler = signal.signal(signal.SIGALRM, raise_timeout)
    previous_timer = signal.setitimer(signal.ITIMER_REAL, timeout)
    try:
        return step()
    finally:
        signal.setitimer(signal.ITIMER_REAL, *previous_timer)
        signal.signal(signal.SIGALRM, previous_handler)

"""Decides when a worker is restarted, and when restarting it is futile."""

MAX_FAILED_STARTS = 5

_INITIAL_DELAY_SECONDS = 0.25
_MAX_DELAY_SECONDS = 8.0
_STABLE_UPTIME_SECONDS = 10.0


class RestartPolicy:
    """Exponential backoff for one worker index. The first restart is immediate."""

    def __init__(self) -> None:
        self._next_delay_seconds = 0.0
        self._failed_start_count = 0

    @property
    def is_exhausted(self) -> bool:
        """Whether the last `MAX_FAILED_STARTS` workers all failed before they were ready.

        A crash after that point does not count, or requests could make the server exit.
        """
        return self._failed_start_count >= MAX_FAILED_STARTS

    def record_failure(self, *, was_ready: bool, uptime_seconds: float) -> float:
        """Return the number of seconds to wait before the next start."""
        self._failed_start_count = 0 if was_ready else self._failed_start_count + 1
        is_stable = was_ready and uptime_seconds >= _STABLE_UPTIME_SECONDS
        delay = 0.0 if is_stable else self._next_delay_seconds
        self._next_delay_seconds = min(2 * delay or _INITIAL_DELAY_SECONDS, _MAX_DELAY_SECONDS)
        return delay

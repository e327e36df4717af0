from queue import SimpleQueue

import pytest

from yoloserve.core.model_reloads import ReloadQueue
from yoloserve.errors import UnavailableError


class Loader:
    """Each reload waits for its result."""

    def __init__(self):
        self.calls = SimpleQueue()
        self.results = SimpleQueue()

    def reload_model(self, model_index, is_forced):
        self.calls.put((model_index, is_forced))
        if isinstance(result := self.results.get(timeout=60), Exception):
            raise result
        return result


def test_reload_queue_coalesces_pending_requests_but_not_running_one():
    loader = Loader()
    reloads = ReloadQueue(loader.reload_model)
    running = reloads.submit(0, is_forced=False)
    pending = [reloads.submit(0, is_forced=index == 3) for index in range(11)]
    other = reloads.submit(1, is_forced=False)
    assert not pending[0].cancel()
    for result in (ValueError("corrupt"), "second", "third"):
        loader.results.put(result)
    assert str(running.exception(60)) == "corrupt"
    assert {future.result(60) for future in pending} == {"second"}
    assert other.result(60) == "third"
    assert [loader.calls.get() for _ in range(3)] == [(0, False), (0, True), (1, False)]
    assert loader.calls.empty()


def test_reload_queue_cancel_fails_all_requests_without_waiting():
    loader = Loader()
    reloads = ReloadQueue(loader.reload_model)
    futures = [reloads.submit(index, is_forced=True) for index in range(2)]
    reloads.cancel()
    assert all(isinstance(future.exception(0), UnavailableError) for future in futures)
    with pytest.raises(UnavailableError, match="shutting down"):
        reloads.submit(0, is_forced=True)
    loader.results.put("ignored")

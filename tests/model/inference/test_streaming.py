import threading
from concurrent.futures import Future
from itertools import count

import pytest

from yolomodel.inference.streaming import submit_ahead


def test_submit_ahead_yields_item_while_next_item_is_unavailable():
    released = threading.Event()

    def read_items():
        yield "first"
        yield released.wait(30)

    results = submit_ahead(read_items(), lambda _: Future(), 8)
    assert next(results)[0] == "first"
    released.set()
    assert next(results)[0] is True


def test_submit_ahead_bounds_pending_items_and_cancels_them_on_close():
    futures = []
    is_full = threading.Event()
    is_closed = threading.Event()

    def read_items():
        try:
            for index in count():
                if index == 4:
                    is_full.set()
                yield index
        finally:
            is_closed.set()

    def submit(_):
        futures.append(Future())
        return futures[-1]

    results = submit_ahead(read_items(), submit, 5)
    next(results)
    assert is_full.wait(30)
    assert not is_closed.wait(0.05)
    results.close()
    assert is_closed.wait(30)
    assert len(futures) == 5
    assert [future.cancelled() for future in futures[:4]] == [False, True, True, True]


def test_submit_ahead_raises_after_preceding_items():
    results = submit_ahead((1 / value for value in (1, 2, 0)), lambda _: Future(), 8)
    assert [next(results)[0], next(results)[0]] == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(results)

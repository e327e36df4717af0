import asyncio

import pytest

from yolomodel.errors import DeadlineExceededError
from yolomodel.inference.memory_budget import WeightedSemaphore
from yolomodel.inference.request import CancellationToken


def run_reservations(requests):
    """Return the set of reservations that was held each time that one was granted."""
    held = set()
    history = []

    async def hold_reservation(budget, byte_count, token):
        async with budget.reserve(byte_count, token):
            held.add(byte_count)
            history.append(set(held))
            await asyncio.sleep(0.01)
            held.remove(byte_count)

    async def run_all():
        budget = WeightedSemaphore(100)
        await asyncio.gather(*(hold_reservation(budget, *request) for request in requests))

    asyncio.run(run_all())
    return history


def test_semaphore_admits_what_fits_and_defers_oversized_reservation():
    history = run_reservations([(size, CancellationToken()) for size in (60, 500, 30)])
    assert history == [{60}, {60, 30}, {500}]


def test_semaphore_drops_waiter_whose_deadline_passed():
    with pytest.raises(DeadlineExceededError):
        run_reservations([(60, CancellationToken()), (70, CancellationToken(deadline=0))])

import asyncio
import random
import time

import pytest

from yolomodel.errors import DeadlineExceededError
from yolomodel.inference.request import CancellationToken
from yoloserve.core.memory_budget import ServerMemoryBudget
from yoloserve.core.memory_ledger import MemoryLedger
from yoloserve.errors import OverloadedError, TooLargeError
from yoloserve.settings import Settings

CAPACITY = 1600
LARGE_POOL_BYTES = 1200
SMALL_BYTES = 10


@pytest.fixture
def ledger():
    return MemoryLedger.create(Settings(memory_budget=CAPACITY), worker_count=2)


@pytest.fixture
def budgets(ledger):
    """One for each worker."""
    return [ServerMemoryBudget(MemoryLedger.attach(ledger.descriptor, i), 128) for i in range(2)]


async def reserve_once(budget, byte_count, timeout=30):
    async with budget.reserve(byte_count, CancellationToken(time.monotonic() + timeout)):
        return byte_count


def test_budget_is_shared_and_recovers_share_of_dead_worker(ledger, budgets):
    async def run_requests():
        await budgets[0].reserve(LARGE_POOL_BYTES, CancellationToken()).__aenter__()
        with pytest.raises(DeadlineExceededError, match="memory_budget"):
            await reserve_once(budgets[1], 500, timeout=0.02)
        assert await reserve_once(budgets[1], SMALL_BYTES, timeout=0)
        waiter = asyncio.create_task(reserve_once(budgets[1], 500))
        await asyncio.sleep(0)
        ledger.clear_worker(0)
        assert await waiter

    asyncio.run(run_requests())
    assert ledger.reserved_bytes == 0


def test_budget_rejects_reservation_that_can_never_fit(budgets):
    with pytest.raises(TooLargeError, match=r"1,201 bytes.*memory_budget is 1,200"):
        asyncio.run(reserve_once(budgets[0], LARGE_POOL_BYTES + 1))


def test_budget_serves_smallest_waiter_first(budgets):
    async def run_requests():
        async with budgets[0].reserve(LARGE_POOL_BYTES, CancellationToken()):
            tasks = [asyncio.create_task(reserve_once(budgets[0], n)) for n in (900, 800, 500)]
            await asyncio.sleep(0)
        return [await task for task in asyncio.as_completed(tasks)]

    assert asyncio.run(run_requests()) == [500, 800, 900]


def test_budget_limits_waiting_requests_to_half_of_max_queue(ledger):
    budget = ServerMemoryBudget(ledger, max_queue=4)

    async def run_requests():
        async with budget.reserve(LARGE_POOL_BYTES, CancellationToken()):
            tasks = [asyncio.create_task(reserve_once(budget, 500)) for _ in range(3)]
            await asyncio.sleep(0)
        return await asyncio.gather(*tasks, return_exceptions=True)

    assert list(map(type, asyncio.run(run_requests()))) == [int, int, OverloadedError]


def test_budget_never_exceeds_capacity_and_leaks_nothing(ledger, budgets):
    rng = random.Random(0)
    totals = []

    async def hold_memory():
        async with rng.choice(budgets).reserve(rng.randint(1, 600), CancellationToken()) as held:
            totals.append(ledger.reserved_bytes)
            await asyncio.sleep(0)
            held.release(held.byte_count // 2)
            await asyncio.sleep(0)

    async def run_requests():
        tasks = [asyncio.create_task(hold_memory()) for _ in range(80)]
        for task in rng.sample(tasks, 30):
            await asyncio.sleep(0.001)
            task.cancel()
        await asyncio.wait(tasks)

    asyncio.run(run_requests())
    assert len(totals) >= 50
    assert CAPACITY / 2 < max(totals) <= CAPACITY
    assert ledger.reserved_bytes == 0

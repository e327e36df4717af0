import asyncio
import threading
import time

import pytest

from yolomodel.inference.stage_runner import Cost, StageRunner


def test_short_stages_run_in_order_and_yield_to_event_loop():
    events = []

    def run_stage(index):
        time.sleep(0.004)
        events.append(index)
        if index == 0:
            asyncio.get_running_loop().call_soon(events.append, "probe")

    async def run_all():
        runner = StageRunner(1)
        await asyncio.gather(*(runner.run(Cost.SHORT, lambda i=i: run_stage(i)) for i in range(60)))

    asyncio.run(run_all())
    assert events.index("probe") < 60
    assert [event for event in events if event != "probe"] == list(range(60))


def test_long_stage_does_not_block_medium_stage():
    async def run_both():
        runner = StageRunner(1)
        resumed = threading.Event()
        return await asyncio.gather(
            runner.run(Cost.LONG, lambda: resumed.wait(10)), runner.run(Cost.MEDIUM, resumed.set)
        )

    assert asyncio.run(run_both()) == [True, None]


def test_canceled_stage_returns_only_after_its_function():
    started = threading.Event()
    finished = threading.Event()

    def run_stage():
        started.set()
        time.sleep(0.1)
        finished.set()

    async def cancel_stage():
        task = asyncio.create_task(StageRunner(1).run(Cost.LONG, run_stage))
        await asyncio.to_thread(started.wait)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert finished.is_set()

    asyncio.run(cancel_stage())

import threading
from concurrent.futures import Future

import numpy as np
import pytest

from yolomodel.errors import DeadlineExceededError, EngineError
from yolomodel.inference import scheduler as scheduler_module
from yolomodel.inference.engines.base import EngineConfig, EngineInput
from yolomodel.inference.request import CancellationToken
from yolomodel.inference.scheduler import Job, Scheduler

FAILING_VALUE = 13


class EchoEngine:
    """Returns each input's pixel value, once `resumed` is set."""

    config = EngineConfig(
        device="cuda",
        precision="fp16",
        runtime="echo",
        dynamic_shapes=False,
        max_batch=4,
        executor_count=1,
    )

    def __init__(self):
        self.batches = []
        self.started = threading.Event()
        self.resumed = threading.Event()

    def create_executor(self, index):
        return self

    def run(self, inputs, *, is_exclusive):
        self.batches.append(values := [int(item.image.flat[0]) for item in inputs])
        self.started.set()
        self.resumed.wait()
        if FAILING_VALUE in values:
            raise RuntimeError("out of memory\nat some address")
        return values


@pytest.fixture
def engine():
    return EchoEngine()


@pytest.fixture
def scheduler(engine, monkeypatch):
    """A scheduler whose engine is blocked on input 0."""
    monkeypatch.setattr(scheduler_module, "run_self_test", lambda *_: None)
    scheduler = Scheduler(engine, None)
    submit_value(scheduler, 0)
    engine.started.wait()
    yield scheduler
    engine.resumed.set()
    scheduler.close()


def submit_value(scheduler, value, token=None, side=2):
    future = Future()
    engine_input = EngineInput(image=np.full((side, side, 3), value, np.uint8))
    token = token or CancellationToken()
    job = Job(input=engine_input, token=token, group_key=token, callback=future.set_result)
    scheduler.submit([job])
    return future


def test_scheduler_batches_inputs_queued_during_previous_run(scheduler, engine):
    futures = [submit_value(scheduler, value) for value in range(1, 7)]
    engine.resumed.set()
    assert [future.result().candidates for future in futures] == [1, 2, 3, 4, 5, 6]
    assert engine.batches == [[0], [1, 2, 3, 4], [5, 6]]
    assert sum(future.result().is_first_in_batch for future in futures) == 2


def test_scheduler_batches_only_inputs_of_one_size(scheduler, engine):
    futures = [submit_value(scheduler, value, side=2 + value % 2) for value in range(1, 5)]
    engine.resumed.set()
    assert [future.result().batch_size for future in futures] == [2] * 4
    assert engine.batches[1:] == [[1, 3], [2, 4]]


def test_scheduler_runs_single_input_in_next_batch_behind_large_request(scheduler, engine):
    token = CancellationToken()
    futures = [submit_value(scheduler, value, token) for value in range(100, 164)]
    submit_value(scheduler, 1)
    engine.resumed.set()
    assert [future.result().candidates for future in futures] == list(range(100, 164))
    assert 1 in engine.batches[1]


def test_scheduler_skips_canceled_and_expired_jobs(scheduler, engine):
    token = CancellationToken()
    skipped = [
        submit_value(scheduler, 1, token),
        submit_value(scheduler, 2, CancellationToken(deadline=0)),
    ]
    valid = submit_value(scheduler, 3)
    token.cancel()
    engine.resumed.set()
    assert valid.result().candidates == 3
    assert all(isinstance(future.result(), DeadlineExceededError) for future in skipped)
    assert engine.batches == [[0], [3]]


def test_engine_error_fails_only_its_batch(scheduler, engine):
    futures = [submit_value(scheduler, value) for value in (12, FAILING_VALUE, 14, 15, 16)]
    engine.resumed.set()
    messages = {str(future.result()) for future in futures[:4]}
    assert messages == {"the engine failed on this batch: out of memory"}
    assert futures[4].result().candidates == 16
    assert scheduler.get_failure_reason(60) is None


def test_failure_reason_reports_hang_and_consecutive_failures(scheduler, engine):
    assert "hang_timeout=0" in scheduler.get_failure_reason(0)
    engine.resumed.set()
    for _ in range(5):
        submit_value(scheduler, FAILING_VALUE).result()
    assert "5 consecutive batches" in scheduler.get_failure_reason(60)


def test_abort_queued_jobs_completes_them_while_engine_is_hung(scheduler, engine):
    futures = [submit_value(scheduler, value) for value in (1, 2)]
    scheduler.abort_queued_jobs("hung")
    assert [str(future.result(0)) for future in futures] == ["hung"] * 2
    engine.resumed.set()
    assert submit_value(scheduler, 3).result().candidates == 3
    assert engine.batches == [[0], [3]]


def test_close_drains_queue_and_rejects_later_jobs(scheduler, engine):
    queued = submit_value(scheduler, 1)
    engine.resumed.set()
    scheduler.close()
    assert queued.result().candidates == 1
    assert isinstance(submit_value(scheduler, 2).result(), EngineError)

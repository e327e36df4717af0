"""Dynamic batching: one queue feeds all executors of an engine.

An executor never waits for a batch to fill. It takes the inputs that were queued during its
previous run, so batches grow with the load and a single request has no added latency.
"""

import math
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from yolomodel.errors import (
    DeadlineExceededError,
    DeviceError,
    EngineError,
    YoloError,
    summarize_error,
)
from yolomodel.inference.candidates import Candidates
from yolomodel.inference.engines.base import Engine, EngineInput, Executor
from yolomodel.inference.fair_queue import FairQueue
from yolomodel.inference.request import CancellationToken
from yolomodel.inference.self_test import run_self_test
from yolomodel.metadata import ModelMetadata

_MAX_CONSECUTIVE_FAILURES = 5


@dataclass(slots=True, kw_only=True)
class EngineOutput:
    """The candidates of one input, and statistics of the batch that contained it."""

    candidates: Candidates
    inference_seconds: float
    batch_size: int
    is_first_in_batch: bool
    """True for one output of each batch, so that metrics can count batches."""


@dataclass(slots=True, kw_only=True)
class Job:
    """An entry of the queue."""

    input: EngineInput
    token: CancellationToken
    group_key: Hashable
    """Equal for all images and tiles of one request, which share their turns in the queue."""
    callback: Callable[[EngineOutput | YoloError], None]
    """Called once, on any thread. It must not raise."""


class Scheduler:
    """Runs each executor on its own thread, after the executor has passed the self-test.

    The queue is unbounded: callers limit the number of inputs that they have in flight.
    """

    def __init__(self, engine: Engine, metadata: ModelMetadata) -> None:
        self.metadata = metadata
        self.config = engine.config
        self._queue: FairQueue[Job] = FairQueue()
        self._condition = threading.Condition(threading.Lock())
        self._batch_start_times: dict[int, float] = {}
        self._failure_count = 0
        self._is_closed = False
        self._threads: list[threading.Thread] = []
        for index in range(engine.config.executor_count):
            started: Future[None] = Future()
            thread = threading.Thread(
                target=self._run_executor,
                args=(engine, index, started),
                name=f"executor-{index}",
                daemon=True,
            )
            self._threads.append(thread)
            thread.start()
            if error := started.exception():
                self.close()
                message = f"cannot start on {self.config.device}: {summarize_error(error)}"
                raise DeviceError(message) from error

    def submit(self, jobs: Sequence[Job]) -> None:
        """Append `jobs` to the queue. This is thread-safe."""
        with self._condition:
            if not self._is_closed:
                for job in jobs:
                    self._queue.append(job.group_key, job)
                self._condition.notify(len(jobs))
                return
        for job in jobs:
            job.callback(EngineError("the engine has stopped"))

    def get_failure_reason(self, hang_timeout: float) -> str | None:
        """Return the reason that the engine has failed, or None if it is healthy.

        A batch that has run for more than `hang_timeout` seconds counts as a failure.
        """
        if self._failure_count >= _MAX_CONSECUTIVE_FAILURES:
            return f"the engine failed on {self._failure_count} consecutive batches"
        if not self._is_closed and not all(thread.is_alive() for thread in self._threads):
            return "an executor thread has exited"
        with self._condition:
            oldest_start_time = min(self._batch_start_times.values(), default=math.inf)
        if time.monotonic() - oldest_start_time > hang_timeout:
            return f"a batch has run for more than hang_timeout={hang_timeout:g} s"
        return None

    def abort_queued_jobs(self, reason: str) -> None:
        """Expire the jobs that have not started. A hung engine would hold their inputs forever."""
        with self._condition:
            jobs = list(iter(lambda: self._queue.pop(bool), None))
        for job in jobs:
            job.callback(DeadlineExceededError(reason))

    def close(self) -> None:
        """Finish the queued jobs, then stop the threads."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join()

    def _run_executor(self, engine: Engine, index: int, started: Future[None]) -> None:
        try:
            executor = engine.create_executor(index)
            run_self_test(executor, self.metadata, self.config.precision)
        except Exception as error:
            started.set_exception(error)
            return
        started.set_result(None)
        while self._run_next_batch(executor, index):
            pass

    def _run_next_batch(self, executor: Executor, index: int) -> bool:
        """Wait for a batch and run it. Return False once the scheduler is closed and drained."""
        with self._condition:
            self._condition.wait_for(lambda: self._queue or self._is_closed)
            if not self._queue:
                return False
            batch, expired_jobs = self._dequeue_batch()
            is_exclusive = not self._queue and not self._batch_start_times
            self._batch_start_times[index] = time.monotonic()
        for job in expired_jobs:
            job.callback(DeadlineExceededError())
        results = self._execute_batch(executor, batch, is_exclusive) if batch else []
        with self._condition:
            del self._batch_start_times[index]
        for job, result in zip(batch, results, strict=True):
            job.callback(result)
        return True

    def _dequeue_batch(self) -> tuple[list[Job], list[Job]]:
        """Remove the next job and others of its input size. Return them, and the expired jobs."""
        max_size = self.config.max_batch
        # On a CPU a batch gains a few percent and multiplies latency, so it needs a full queue.
        if self.config.device == "cpu" and len(self._queue) < max_size * self.config.executor_count:
            max_size = 1
        now = time.monotonic()
        batch: list[Job] = []
        expired_jobs: list[Job] = []

        def has_batch_shape(job: Job) -> bool:
            return not batch or job.input.image.shape == batch[0].input.image.shape

        while len(batch) < max_size and (job := self._queue.pop(has_batch_shape)):
            (expired_jobs if job.token.deadline < now else batch).append(job)
        return batch, expired_jobs

    def _execute_batch(
        self, executor: Executor, batch: Sequence[Job], is_exclusive: bool
    ) -> Sequence[EngineOutput | YoloError]:
        start_time = time.monotonic()
        try:
            outputs = executor.run([job.input for job in batch], is_exclusive=is_exclusive)
        except Exception as error:
            self._failure_count += 1
            message = f"the engine failed on this batch: {summarize_error(error)}"
            return [EngineError(message) for _ in batch]
        self._failure_count = 0
        inference_seconds = time.monotonic() - start_time
        return [
            EngineOutput(
                candidates=candidates,
                inference_seconds=inference_seconds,
                batch_size=len(batch),
                is_first_in_batch=index == 0,
            )
            for index, candidates in enumerate(outputs)
        ]

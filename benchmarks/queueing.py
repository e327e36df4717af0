"""An ideal queue, fed the arrivals and service times that a real server had."""

import heapq
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.load import TimedResponse
from yolomodel.arrays import Floats

_STAGE_PATTERN = re.compile(rb"(\w+);dur=([\d.]+)")


@dataclass(frozen=True, kw_only=True)
class Task:
    """One request's demand, in seconds."""

    arrival_time: float
    preprocess_seconds: float
    service_seconds: float
    """Its fraction of the time that its batch had a core."""
    postprocess_seconds: float


def extract_tasks(responses: Sequence[TimedResponse], cpu_count: int) -> list[Task]:
    """Return each response's task, from its Server-Timing header.

    The header has the whole batch's inference time. Responses are of one batch if that time is
    equal and they complete within it of each other. While more than `cpu_count` batches are in the
    runtime, some are waiting for a core, and that is not service time.
    """
    timings = [
        {name: float(value) / 1000 for name, value in _STAGE_PATTERN.findall(item.response.head)}
        for item in responses
    ]
    completion_times: dict[float, list[float]] = {}
    for item, timing in zip(responses, timings, strict=True):
        completion_times.setdefault(timing[b"inference"], []).append(item.completion_time)
    batch_fractions = np.empty(len(responses))
    intervals = np.empty((len(responses), 2))
    for index, (item, timing) in enumerate(zip(responses, timings, strict=True)):
        batch_seconds = timing[b"inference"]
        batch_fractions[index] = 1 / sum(
            abs(other - item.completion_time) <= batch_seconds
            for other in completion_times[batch_seconds]
        )
        end_time = item.completion_time - timing[b"nms"]
        intervals[index] = end_time - batch_seconds, end_time
    service_seconds = _compute_core_seconds(intervals, batch_fractions, cpu_count)
    return [
        Task(
            arrival_time=item.arrival_time,
            preprocess_seconds=timing[b"decode"],
            service_seconds=seconds,
            postprocess_seconds=timing[b"nms"],
        )
        for item, timing, seconds in zip(responses, timings, service_seconds, strict=True)
    ]


def _compute_core_seconds(intervals: Floats, demands: Floats, cpu_count: int) -> list[float]:
    """Return the core time of intervals (N, 2) that demand (N,) cores each, and share the CPUs."""
    times = np.unique(intervals)
    is_active = (intervals[:, :1] <= times[:-1]) & (times[:-1] < intervals[:, 1:])
    granted_fractions = cpu_count / np.maximum(demands @ is_active, cpu_count)
    core_seconds: list[float] = (
        demands * (is_active @ (np.diff(times) * granted_fractions))
    ).tolist()
    return core_seconds


def simulate_fifo_queue(tasks: Sequence[Task], executor_count: int) -> list[float]:
    """Return the latencies in seconds, in a work-conserving FIFO queue with no overhead.

    Preprocessing and postprocessing delay a task, but never wait or occupy an executor.
    """
    idle_times = [0.0] * executor_count
    latencies = [0.0] * len(tasks)
    ready_times = [task.arrival_time + task.preprocess_seconds for task in tasks]
    for index in sorted(range(len(tasks)), key=ready_times.__getitem__):
        task = tasks[index]
        end_time = max(idle_times[0], ready_times[index]) + task.service_seconds
        heapq.heapreplace(idle_times, end_time)
        latencies[index] = end_time + task.postprocess_seconds - task.arrival_time
    return latencies

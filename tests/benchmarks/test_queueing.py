"""The ideal queue, against queueing theory."""

import numpy as np
import pytest
from benchmarks.load import Response, TimedResponse, schedule_arrivals
from benchmarks.queueing import Task, extract_tasks, simulate_fifo_queue


def make_response(inference_ms, completion_time):
    head = f"server-timing: decode;dur=2.00, queue;dur=9, inference;dur={inference_ms}, nms;dur=1"
    response = Response(status=200, head=head.encode(), body=b"")
    return TimedResponse(response=response, arrival_time=0, completion_time=completion_time)


@pytest.mark.parametrize(("executor_count", "expected"), [(1, 1 / 0.4), (2, 1 / (1 - 0.6**2))])
def test_simulate_fifo_queue_matches_mmc_mean_latency(executor_count, expected):
    rng = np.random.default_rng(0)
    tasks = [
        Task(
            arrival_time=arrival_time,
            preprocess_seconds=0.5,
            service_seconds=rng.exponential(),
            postprocess_seconds=0.25,
        )
        for arrival_time in schedule_arrivals(0.6 * executor_count, 50_000, is_poisson=True)
    ]
    mean_latency = np.mean(simulate_fifo_queue(tasks, executor_count))
    assert mean_latency == pytest.approx(expected + 0.75, rel=0.04)


def test_extract_tasks_divides_batch_time_among_its_images():
    timings = [(40, 1.0), (40, 1.001), (30, 1.002), (40, 2.0)]
    tasks = extract_tasks([make_response(*timing) for timing in timings], cpu_count=2)
    assert [task.service_seconds for task in tasks] == pytest.approx([0.02, 0.02, 0.03, 0.04])
    assert (tasks[0].preprocess_seconds, tasks[0].postprocess_seconds) == (0.002, 0.001)


def test_extract_tasks_excludes_waiting_for_a_core():
    responses = [make_response(40, 1.0), make_response(20, 1.0)]
    tasks = extract_tasks(responses, cpu_count=1)
    assert [task.service_seconds for task in tasks] == pytest.approx([0.03, 0.01])

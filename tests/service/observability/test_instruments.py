import mmap
import random

import prometheus_client
import pytest

from yoloserve.observability.instruments import InstrumentRegistry
from yoloserve.observability.metric_store import SEGMENT_BYTES, MetricStore

BUCKETS = (0.25, 1, 2.5)


class Process:
    """The instruments of one worker."""

    def __init__(self, memory, index):
        self.registry = InstrumentRegistry(MetricStore(memory, index), "test")
        self.counter = self.registry.add_counter("objects", "Objects.", "class")
        self.gauge = self.registry.add_gauge("depth", "Depth.")()
        self.histogram = self.registry.add_histogram("seconds", "Time.", "class", buckets=BUCKETS)


def render_lines(registry):
    lines = prometheus_client.generate_latest(registry).decode().splitlines()
    return {line for line in lines if "_created" not in line}


@pytest.fixture
def memory():
    return mmap.mmap(-1, 3 * SEGMENT_BYTES)


def test_instruments_of_restarting_workers_sum_to_prometheus_client_output(memory):
    expected = prometheus_client.CollectorRegistry()
    common = {"namespace": "test", "registry": expected}
    counter = prometheus_client.Counter("objects", "Objects.", ["class"], **common)
    gauge = prometheus_client.Gauge("depth", "Depth.", **common)
    histogram = prometheus_client.Histogram(
        "seconds", "Time.", ["class"], buckets=BUCKETS, **common
    )
    workers = [Process(memory, index) for index in range(3)]
    rng = random.Random(0)
    for _ in range(500):
        index = rng.randrange(3)
        if rng.random() < 0.05:
            workers[index] = Process(memory, index)
        label = rng.choice(["dog", 'a "b"\\\n', "猫", "\0", ""])
        value = rng.randrange(16) / 4  # Exact in binary, and often on a bucket's bound.
        workers[index].counter(label).inc(value)
        workers[index].gauge.dec(value)
        workers[index].histogram(label).observe(value)
        counter.labels(label).inc(value)
        gauge.dec(value)
        histogram.labels(label).observe(value)
    for worker in workers:
        assert render_lines(worker.registry) == render_lines(expected)


def test_reset_gauges_keeps_counters_and_other_workers(memory):
    workers = [Process(memory, index) for index in range(2)]
    for worker in workers:
        worker.gauge.inc(3)
        worker.counter("dog").inc()
    Process(memory, 0).registry.reset_gauges()
    expected = {"test_depth 3.0", 'test_objects_total{class="dog"} 2.0'}
    assert expected <= render_lines(workers[1].registry)


def test_full_segment_keeps_recording_existing_series(memory):
    worker = Process(memory, 0)
    worker.counter("dog").inc()
    for letter in "abcd":
        worker.counter(letter * (SEGMENT_BYTES // 4)).inc()
    worker.counter("dog").inc()
    assert 'test_objects_total{class="dog"} 2.0' in render_lines(Process(memory, 1).registry)

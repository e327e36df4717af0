"""Prometheus metrics. No label value comes from a request: all are routes, codes or model data."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import prometheus_client
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from yolomodel import hardware
from yolomodel.inference.engine_client import EngineClient
from yolomodel.inference.pipeline import InferenceResult
from yoloserve.observability import logs
from yoloserve.observability.instruments import Histogram, InstrumentRegistry, Scalar
from yoloserve.observability.metric_store import MetricStore

if TYPE_CHECKING:
    from yoloserve.core.memory_ledger import MemoryLedger
    from yoloserve.core.model_registry import ModelRecord

CONTENT_TYPE = prometheus_client.CONTENT_TYPE_PLAIN_0_0_4
STAGES = ("decode", "queue", "inference", "nms")

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_BATCH_SIZE_BUCKETS = (1, 2, 4, 8, 16, 32, 64)
# These series start at 0, or an alert would miss their first increase.
_ALERTED_ERROR_CODES = ("overloaded", "deadline_exceeded", "engine_error", "internal_error")
_GPU_GAUGES = {
    "memory_used_bytes": "GPU memory in use.",
    "memory_total_bytes": "Total GPU memory.",
    "utilization_ratio": "The fraction of time for which the GPU was busy.",
}


def get_stage_seconds(result: InferenceResult) -> tuple[float, ...]:
    """Return the time that an image spent in each of `STAGES`."""
    return (
        result.preprocess_seconds,
        result.queue_seconds,
        result.inference_seconds,
        result.postprocess_seconds,
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class _ModelSeries:
    images: Scalar
    batch_size: Histogram
    stage_seconds: list[Histogram]


class Metrics:
    """The metrics of one process. Record on its event loop only."""

    def __init__(self, store: MetricStore | None = None) -> None:
        registry = self._registry = InstrumentRegistry(store or MetricStore(), "yoloserve")
        self._requests = registry.add_counter("requests", "Completed requests.", "route", "status")
        self._request_seconds = registry.add_histogram(
            "request_seconds", "Request latency.", "route", buckets=_LATENCY_BUCKETS
        )
        self._stage_seconds = registry.add_histogram(
            "stage_seconds", "Image latency by stage.", "model", "stage", buckets=_LATENCY_BUCKETS
        )
        self._batch_size = registry.add_histogram(
            "batch_size", "Model inputs per batch.", "model", buckets=_BATCH_SIZE_BUCKETS
        )
        self._images = registry.add_counter("images", "Images that produced a result.", "model")
        self._detections = registry.add_counter("detections", "Reported objects.", "model", "class")
        self._rejections = registry.add_counter(
            "rejections", "Rejected requests and images.", "reason"
        )
        self.queue_depth = registry.add_gauge("queue_depth", "Admitted images in flight.")()
        self.worker_restarts = registry.add_counter("worker_restarts", "Worker restarts.")()
        self._dropped_log_lines = registry.add_counter(
            "dropped_log_lines", "Log lines that could not be written."
        )()
        self._ledger: MemoryLedger | None = None
        self._get_model_series = cache(self._create_model_series)
        for code in _ALERTED_ERROR_CODES:
            self._rejections(code)

    def track_process(self, ledger: MemoryLedger) -> None:
        """Also export the memory budget, and the log lines that this process drops."""
        self._ledger = ledger
        logs.handler.drop_callback = self._dropped_log_lines.inc

    def record_request(self, route: str, status_code: int, seconds: float) -> None:
        self._requests(route, status_code).inc()
        self._request_seconds(route).observe(seconds)

    def record_rejection(self, error_code: str) -> None:
        self._rejections(error_code).inc()

    def record_image(self, result: InferenceResult, model_name: str) -> None:
        series = self._get_model_series(model_name)
        series.images.inc()
        for histogram, seconds in zip(series.stage_seconds, get_stage_seconds(result), strict=True):
            histogram.observe(seconds)
        for output in result.engine_outputs:
            if output.is_first_in_batch:
                series.batch_size.observe(output.batch_size)
        labels = result.detections.labels
        for label in set(labels):
            self._detections(model_name, label).inc(labels.count(label))

    def reset_gauges(self) -> None:
        """Remove an exited process's contribution to the gauges."""
        self._registry.reset_gauges()

    def render_text(
        self, engines: Collection[EngineClient], records: Collection[ModelRecord]
    ) -> bytes:
        """Return the body of a scrape, in the Prometheus text format. This is thread-safe."""
        for engine in engines:
            self._get_model_series(engine.metadata.name)  # An unused model's series start at 0.
        metrics = [*self._registry.collect(), *_collect_model_metrics(engines, records)]
        if self._ledger:
            metrics += _collect_memory_gauges(self._ledger)
        if any(engine.config.device != "cpu" for engine in engines):
            metrics += _collect_gpu_gauges()
        return prometheus_client.generate_latest(_Scrape(metrics))

    def _create_model_series(self, model_name: str) -> _ModelSeries:
        return _ModelSeries(
            images=self._images(model_name),
            batch_size=self._batch_size(model_name),
            stage_seconds=[self._stage_seconds(model_name, stage) for stage in STAGES],
        )


@dataclass
class _Scrape:
    """A prometheus_client collector of metrics that are already computed."""

    metrics: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


def _collect_model_metrics(
    engines: Iterable[EngineClient], records: Iterable[ModelRecord]
) -> Iterable[Metric]:
    labels = ["model", "device", "precision", "runtime"]
    descriptions = GaugeMetricFamily("yoloserve_model_info", "The served models.", labels=labels)
    for engine in engines:
        config = engine.config
        values = [engine.metadata.name, config.device, config.precision, config.runtime]
        descriptions.add_metric(values, 1)
    states = GaugeMetricFamily("yoloserve_model_up", "0 if the model has failed.", labels=["model"])
    reloads = CounterMetricFamily(
        "yoloserve_model_reloads", "Completed reloads.", labels=["model", "result"]
    )
    for record in records:
        states.add_metric([record.name], record.is_serving)
        reloads.add_metric([record.name, "success"], record.reload_count)
        reloads.add_metric([record.name, "failure"], record.failed_reload_count)
    return descriptions, states, reloads


def _collect_memory_gauges(ledger: MemoryLedger) -> Iterator[GaugeMetricFamily]:
    yield GaugeMetricFamily(
        "yoloserve_memory_budget_bytes", "The memory that requests may hold.", ledger.capacity
    )
    yield GaugeMetricFamily(
        "yoloserve_memory_reserved_bytes", "The memory that requests hold.", ledger.reserved_bytes
    )


def _collect_gpu_gauges() -> Iterator[GaugeMetricFamily]:
    gpu_stats = hardware.read_gpu_stats()
    for name, description in _GPU_GAUGES.items():
        family = GaugeMetricFamily(f"yoloserve_gpu_{name}", description, labels=["gpu"])
        for index, stats in enumerate(gpu_stats):
            family.add_metric([str(index)], getattr(stats, name))
        yield family

"""Counters, gauges and histograms on a `MetricStore`. One thread at a time may update a series.

prometheus_client formats them. Its own instruments share values only through files.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.utils import floatToGoString

from yoloserve.observability.metric_store import MetricStore, Values


class Scalar:
    """One series of a counter or a gauge."""

    __slots__ = ("_values",)

    def __init__(self, values: Values) -> None:
        self._values = values

    def inc(self, amount: float = 1) -> None:
        self._values[0] += amount

    def dec(self, amount: float = 1) -> None:
        self._values[0] -= amount

    def set(self, value: float) -> None:
        self._values[0] = value


class Histogram:
    """One series. Its values are the count of each bucket, that of +Inf, and the sum."""

    __slots__ = ("_buckets", "_values")

    def __init__(self, values: Values, buckets: Sequence[float]) -> None:
        self._values = values
        self._buckets = buckets

    def observe(self, value: float) -> None:
        values = self._values
        values[bisect_left(self._buckets, value)] += 1
        values[-1] += value


@dataclass(frozen=True, kw_only=True)
class _Family:
    kind: str
    description: str
    label_names: Sequence[str]
    buckets: Sequence[float] = ()


class InstrumentRegistry:
    """Each `add_*` method declares a metric, and returns a function from label values to series."""

    def __init__(self, store: MetricStore, namespace: str) -> None:
        self._store = store
        self._namespace = namespace
        self._families: dict[str, _Family] = {}

    def add_counter(self, name: str, description: str, *label_names: str) -> Callable[..., Scalar]:
        family = _Family(kind="counter", description=description, label_names=label_names)
        return self._add_family(name, family, 1, Scalar)

    def add_gauge(self, name: str, description: str, *label_names: str) -> Callable[..., Scalar]:
        """The exported value is the sum over the running processes."""
        family = _Family(kind="gauge", description=description, label_names=label_names)
        return self._add_family(name, family, 1, Scalar)

    def add_histogram(
        self, name: str, description: str, *label_names: str, buckets: Sequence[float]
    ) -> Callable[..., Histogram]:
        family = _Family(
            kind="histogram", description=description, label_names=label_names, buckets=buckets
        )
        return self._add_family(name, family, len(buckets) + 2, partial(Histogram, buckets=buckets))

    def reset_gauges(self) -> None:
        """Set this segment's gauges to 0, because the process that wrote them has exited."""
        for (name, *_), values in self._store.series.items():
            if self._families[name].kind == "gauge":
                values[0] = 0

    def collect(self) -> Iterable[Metric]:
        """Return every metric, summed over all processes."""
        metrics = {
            name: Metric(f"{self._namespace}_{name}", family.description, family.kind)
            for name, family in self._families.items()
        }
        for (name, *label_values), values in sorted(self._store.compute_totals().items()):
            family = self._families[name]
            labels = dict(zip(family.label_names, label_values, strict=True))
            _add_samples(metrics[name], labels, values, family.buckets)
        return metrics.values()

    def _add_family[S](
        self, name: str, family: _Family, length: int, create_series: Callable[[Values], S]
    ) -> Callable[..., S]:
        self._families[name] = family

        @cache
        def get_series(*label_values: object) -> S:
            return create_series(self._store.get_values((name, *map(str, label_values)), length))

        return get_series


def _add_samples(
    metric: Metric, labels: dict[str, str], values: Sequence[float], buckets: Sequence[float]
) -> None:
    if metric.type != "histogram":
        suffix = "_total" if metric.type == "counter" else ""
        metric.add_sample(metric.name + suffix, labels, values[0])
        return
    counts = list(accumulate(values[:-1]))
    for bound, count in zip((*buckets, math.inf), counts, strict=True):
        metric.add_sample(f"{metric.name}_bucket", labels | {"le": floatToGoString(bound)}, count)  # type: ignore[no-untyped-call]
    metric.add_sample(f"{metric.name}_count", labels, counts[-1])
    metric.add_sample(f"{metric.name}_sum", labels, values[-1])

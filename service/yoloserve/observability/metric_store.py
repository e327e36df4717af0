"""Metric values in memory that all processes of a server share. No file system is involved.

Each process writes only its own segment, so recording needs no lock and no system call, and the
counts of a worker survive its exit. A segment is an append-only index, with one line of JSON for
each series, followed by the series' float64 values.
"""

import mmap
import threading
from collections.abc import Iterator

import orjson

type SeriesKey = tuple[str, ...]
"""A metric's name, followed by its label values."""
type Values = memoryview[float]

_INDEX_BYTES = 3 << 20
_VALUE_COUNT = 1 << 17
_BYTES_PER_VALUE = 8
SEGMENT_BYTES = _INDEX_BYTES + _VALUE_COUNT * _BYTES_PER_VALUE
"""Only the written pages use memory."""


class MetricStore:
    """Writes segment `segment_index` of `memory`, and reads all. By default it is private."""

    def __init__(self, memory: mmap.mmap | None = None, segment_index: int = 0) -> None:
        self._memory = memory or mmap.mmap(-1, SEGMENT_BYTES)
        self._start = segment_index * SEGMENT_BYTES
        self._lock = threading.Lock()
        # A restarted worker continues the series of its predecessor.
        self.series = dict(self._read_segment(self._start))
        self._value_count = sum(map(len, self.series.values()))
        self._index_end = self._start + len(self._read_index(self._start))

    def get_values(self, key: SeriesKey, length: int) -> Values:
        """Return the values of a series, which start at 0. A full segment does not export more."""
        with self._lock:
            if key not in self.series:
                self.series[key] = self._allocate_values(key, length)
            return self.series[key]

    def compute_totals(self) -> dict[SeriesKey, list[float]]:
        """Return the values of every series, summed over all segments."""
        totals: dict[SeriesKey, list[float]] = {}
        for start in range(0, len(self._memory), SEGMENT_BYTES):
            for key, values in self._read_segment(start):
                total = totals.setdefault(key, [0.0] * len(values))
                for index, value in enumerate(values):
                    total[index] += value
        return totals

    def _allocate_values(self, key: SeriesKey, length: int) -> Values:
        line = orjson.dumps([length, *key], option=orjson.OPT_APPEND_NEWLINE)
        index_end = self._index_end + len(line)
        if index_end >= self._start + _INDEX_BYTES or self._value_count + length > _VALUE_COUNT:
            return memoryview(bytearray(length * _BYTES_PER_VALUE)).cast("d")
        self._memory[self._index_end : index_end] = line
        self._index_end = index_end
        self._value_count += length
        return self._view_values(self._start)[self._value_count - length : self._value_count]

    def _read_index(self, start: int) -> bytes:
        """Return the complete lines. Another process may be in the middle of appending one."""
        data = self._memory[start : self._memory.find(b"\0", start)]
        return data[: data.rfind(b"\n") + 1]

    def _read_segment(self, start: int) -> Iterator[tuple[SeriesKey, Values]]:
        values = self._view_values(start)
        offset = 0
        for line in self._read_index(start).splitlines():
            length, *key = orjson.loads(line)
            yield tuple(key), values[offset : offset + length]
            offset += length

    def _view_values(self, start: int) -> Values:
        return memoryview(self._memory)[start + _INDEX_BYTES : start + SEGMENT_BYTES].cast("d")

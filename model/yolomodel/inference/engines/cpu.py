"""The CPU engine: executors divide the cores under load, and a single request uses all of them.

The runtime computes only the logits. Selecting the few anchors that pass the threshold afterwards
is much cheaper than the graph's TopK, which costs more than a small network.
"""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from yolomodel.arrays import Floats, Pixels
from yolomodel.inference.candidates import Candidates, select_candidates
from yolomodel.inference.engines.base import EngineConfig, EngineInput
from yolomodel.inference.self_test import make_test_pattern
from yolomodel.metadata import ModelMetadata

type Forward = Callable[[Sequence[Pixels]], Floats]
"""Maps images of one size to their logits, which are valid until the next call."""

# For a faster network, waking the other cores costs more than it gains.
_MIN_PARALLEL_SECONDS = 0.002
# A runtime allocates memory in its first runs, so a fast network needs several to show its speed.
_MEASUREMENT_SECONDS = 0.05


class CpuRuntime(Protocol):
    """A library that runs the network."""

    name: str
    executor_count: int

    def create_forward(self, *, use_all_cores: bool) -> Forward:
        """Return a function for one thread at a time, which runs on one core or on all."""


class CpuEngine:
    """An `Engine` whose executors share one all-cores forward function."""

    def __init__(self, runtime: CpuRuntime, metadata: ModelMetadata, config: EngineConfig) -> None:
        self.config = config
        self._runtime = runtime
        self._input_size = metadata.size
        self._parallel_forward: Forward | None = None
        self._all_cores_lock = threading.Lock()

    def create_executor(self, index: int) -> CpuExecutor:
        forward = self._runtime.create_forward(use_all_cores=False)
        if index == 0 and self.config.executor_count > 1:
            images = [make_test_pattern(self._input_size)]
            if _is_worth_parallelizing(forward, images):
                self._parallel_forward = self._runtime.create_forward(use_all_cores=True)
                self._parallel_forward(images)
        return CpuExecutor(forward, self._parallel_forward, self._all_cores_lock)


class CpuExecutor:
    """An `Executor` that uses all cores while it is the only one with work."""

    def __init__(
        self, forward: Forward, parallel_forward: Forward | None, all_cores_lock: threading.Lock
    ) -> None:
        self._forward = forward
        self._parallel_forward = parallel_forward
        self._all_cores_lock = all_cores_lock

    def run(self, inputs: Sequence[EngineInput], *, is_exclusive: bool) -> list[Candidates]:
        with self._all_cores_lock:  # Other executors wait here: they would preempt its threads.
            if is_exclusive and self._parallel_forward:
                return _run_forward(self._parallel_forward, inputs)
        return _run_forward(self._forward, inputs)


def _run_forward(forward: Forward, inputs: Sequence[EngineInput]) -> list[Candidates]:
    batch_logits = forward([item.image for item in inputs])
    return [
        Candidates.from_all_anchors(logits)
        if item.return_logits
        else select_candidates(logits, item.min_objectness_logit)
        for item, logits in zip(inputs, batch_logits, strict=True)
    ]


def _is_worth_parallelizing(forward: Forward, images: Sequence[Pixels]) -> bool:
    forward(images)
    deadline = time.monotonic() + _MEASUREMENT_SECONDS
    while (start_time := time.monotonic()) < deadline:
        forward(images)
        if time.monotonic() - start_time < _MIN_PARALLEL_SECONDS:
            return False
    return True

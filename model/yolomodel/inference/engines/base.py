"""The interface between the scheduler and a runtime."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from yolomodel.arrays import Pixels
from yolomodel.inference.candidates import Candidates

Device = Literal["auto", "cpu", "cuda", "tensorrt"]
Precision = Literal["auto", "fp32", "fp16", "bf16", "int8"]


@dataclass(slots=True, kw_only=True)
class EngineInput:
    """One model input, and the anchors whose logits to return."""

    image: Pixels
    min_objectness_logit: float = 0.0
    return_logits: bool = False
    """Whether to return every anchor, regardless of `min_objectness_logit`."""


@dataclass(frozen=True, kw_only=True)
class EngineConfig:
    """The resolved device and precision of an engine, and the batches that it accepts."""

    device: Device
    precision: Precision
    runtime: str
    dynamic_shapes: bool
    """Whether it accepts inputs smaller than the model's input size."""
    max_batch: int
    executor_count: int
    """The number of batches that it can run concurrently."""
    is_frontend_bound: bool = False
    """Whether HTTP and image decoding need more CPU time than the network."""


class Executor(Protocol):
    """Runs one batch at a time, on the thread that created it."""

    def run(self, inputs: Sequence[EngineInput], *, is_exclusive: bool) -> list[Candidates]:
        """Run inputs of one size. `is_exclusive` states that all other executors are idle."""


class Engine(Protocol):
    """A model that is loaded on a device."""

    config: EngineConfig

    def create_executor(self, index: int) -> Executor:
        """Create and warm up executor number `index`."""

"""The settings of a baseline server, which its processes read from the environment."""

import os
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from benchmarks.workloads import Variant

Runtime = Literal["onnxruntime", "cuda", "openvino"]

_VARIABLE = "BASELINE_CONFIG"


class BaselineConfig(BaseModel, frozen=True):
    """A model, and how to run it."""

    model: Path
    variant: Variant
    runtime: Runtime
    worker_count: int
    """The number of processes that run the model."""
    thread_count: int = 1
    batch_size: int = 1

    def describe(self) -> str:
        return f"{self.worker_count} workers, {self.thread_count} threads, batch {self.batch_size}"

    def to_environment(self) -> dict[str, str]:
        return {_VARIABLE: self.model_dump_json()}

    @classmethod
    def from_environment(cls) -> Self:
        return cls.model_validate_json(os.environ[_VARIABLE])

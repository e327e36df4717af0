"""An engine that uses no CPU time for its network."""

import threading
import time
from collections.abc import Sequence
from typing import Self

import numpy as np

from yolomodel.class_names import COCO_CLASSES
from yolomodel.inference.candidates import Candidates
from yolomodel.inference.engines.base import EngineConfig, EngineInput
from yolomodel.metadata import ModelMetadata, ReferenceOutput, read_model
from yolomodel.model_zoo import STARTER_PATH
from yolomodel.ops.box_coder import FIRST_CLASS_COLUMN

SECONDS_PER_BATCH = 0.001
SECONDS_PER_IMAGE = 0.0002
MAX_BATCH = 32
CANDIDATE_COUNT = 24
"""Three anchors for each of the eight objects of a typical COCO image."""


def create_metadata() -> ModelMetadata:
    """Return the metadata of a COCO model whose self-test expects logits of zero."""
    _, metadata = read_model(STARTER_PATH)
    reference = ReferenceOutput(positions=(0,), logits=(0.0,))
    return ModelMetadata(
        name="simulated",
        classes=COCO_CLASSES,
        size=(416, 416),
        resize="letterbox",
        scales=metadata.scales,
        max_stride=metadata.max_stride,
        reference=reference,
    )


class SimulatedEngine:
    """An `Engine` that is also its `Executor`. As on a GPU, two threads share one device."""

    def __init__(self) -> None:
        self.config = EngineConfig(
            device="cuda",
            precision="fp16",
            runtime="simulated",
            dynamic_shapes=False,
            max_batch=MAX_BATCH,
            executor_count=2,
            is_frontend_bound=True,
        )
        self.image_count = 0
        self.batch_count = 0
        self._device_lock = threading.Lock()
        column_count = FIRST_CLASS_COLUMN + len(COCO_CLASSES)
        self._logits = np.zeros((MAX_BATCH, CANDIDATE_COUNT, column_count), np.float32)
        self._anchor_indices = np.tile(np.arange(CANDIDATE_COUNT), (MAX_BATCH, 1))

    def create_executor(self, index: int) -> Self:
        return self

    def run(self, inputs: Sequence[EngineInput], *, is_exclusive: bool) -> list[Candidates]:
        with self._device_lock:
            time.sleep(SECONDS_PER_BATCH + SECONDS_PER_IMAGE * len(inputs))
            self.image_count += len(inputs)
            self.batch_count += 1
        logits = self._logits[: len(inputs)].copy()  # Stands for the copy from the device.
        anchor_indices = self._anchor_indices[: len(inputs)].copy()
        return [
            Candidates(logits=logits[index], anchor_indices=anchor_indices[index])
            for index in range(len(inputs))
        ]

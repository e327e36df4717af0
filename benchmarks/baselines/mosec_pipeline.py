"""Mosec as a three-stage pipeline for a GPU: decoding, batched inference and NMS.

Every batch is padded to one shape, because cuDNN replans whenever the input shape changes.
"""

from typing import Any

import numpy as np
from mosec import Server, Worker

from benchmarks.baselines import stages
from benchmarks.baselines.config import BaselineConfig
from yolomodel import hardware

CONFIG = BaselineConfig.from_environment()

_BATCH_TIMEOUT_MS = 2

type Item = tuple[stages.Array, stages.Letterbox]


class DecodeWorker(Worker):  # type: ignore[misc]
    def deserialize(self, data: bytes) -> bytes:
        return data

    def forward(self, data: bytes) -> Item:
        return stages.preprocess(data, CONFIG)


class InferenceWorker(Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._forward = stages.load_forward(CONFIG)
        self._batch = np.zeros((CONFIG.batch_size, *[stages.INPUT_SIZE] * 2, 3), np.uint8)
        self._forward(self._batch)  # Plans the convolutions.

    def forward(self, data: list[Item]) -> list[Item]:
        np.concatenate([tensor for tensor, _ in data], out=self._batch[: len(data)])
        # Filtering here keeps all but a few predictions out of the next stage's socket.
        return [
            (stages.filter_predictions(predictions), letterbox)
            for predictions, (_, letterbox) in zip(self._forward(self._batch), data, strict=False)
        ]


class NmsWorker(Worker):  # type: ignore[misc]
    def forward(self, data: Item) -> dict[str, Any]:
        return stages.postprocess(*data)


if __name__ == "__main__":
    cpu_count = hardware.get_cpu_count()
    nms_worker_count = max(cpu_count // 8, 1)
    decode_worker_count = max(cpu_count - CONFIG.worker_count - nms_worker_count, 1)
    server = Server()
    server.append_worker(DecodeWorker, num=decode_worker_count, route="/detect")
    server.append_worker(
        InferenceWorker,
        num=CONFIG.worker_count,
        max_batch_size=CONFIG.batch_size,
        max_wait_time=_BATCH_TIMEOUT_MS,
        route="/detect",
    )
    server.append_worker(NmsWorker, num=nms_worker_count, route="/detect")
    server.run()

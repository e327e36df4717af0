"""Mosec: a Rust HTTP server, with Python workers that each run all stages."""

from typing import Any

from mosec import Server, Worker

from benchmarks.baselines import stages
from benchmarks.baselines.config import BaselineConfig

CONFIG = BaselineConfig.from_environment()


class DetectionWorker(Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._forward = stages.load_forward(CONFIG)

    def deserialize(self, data: bytes) -> Any:
        return stages.preprocess(data, CONFIG)

    def forward(self, data: Any) -> Any:
        if CONFIG.batch_size == 1:
            return stages.detect_batch(self._forward, [data])[0]
        return stages.detect_batch(self._forward, data)


if __name__ == "__main__":
    server = Server()
    server.append_worker(
        DetectionWorker, num=CONFIG.worker_count, max_batch_size=CONFIG.batch_size, route="/detect"
    )
    server.run()

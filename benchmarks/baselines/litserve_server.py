"""LitServe: FastAPI in front of worker processes."""

import os
from typing import Any, cast

import litserve
from fastapi import Request

from benchmarks.baselines import stages
from benchmarks.baselines.config import BaselineConfig

CONFIG = BaselineConfig.from_environment()


class DetectionApi(litserve.LitAPI):  # type: ignore[misc]
    def setup(self, device: str) -> None:
        self._forward = stages.load_forward(CONFIG)

    def decode_request(self, request: Request) -> Any:
        return stages.preprocess(cast(bytes, request), CONFIG)  # `_read_body` returned it.

    def batch(self, inputs: list[Any]) -> list[Any]:
        return inputs

    def predict(self, x: Any) -> Any:
        if CONFIG.batch_size == 1:
            return stages.detect_batch(self._forward, [x])[0]
        return stages.detect_batch(self._forward, x)


async def _read_body(_: object, request: Request, __: object) -> bytes:
    return await request.body()


if __name__ == "__main__":
    # LitServe accepts JSON or forms. A raw body is cheaper, and is what the other servers receive.
    litserve.server.BaseRequestHandler._prepare_request = _read_body
    api = DetectionApi(
        max_batch_size=CONFIG.batch_size,
        batch_timeout=0.005 if CONFIG.batch_size > 1 else 0,
        api_path="/detect",
    )
    server = litserve.LitServer(
        api,
        accelerator="cpu",
        workers_per_device=CONFIG.worker_count,
        timeout=False,
        fast_queue=False,
    )
    port = int(os.environ["PORT"])
    server.run("127.0.0.1", port, log_level="warning", generate_client_file=False)

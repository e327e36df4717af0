"""An upper bound: yoloserve's decoding, engine and NMS directly behind an HTTP parser.

It has no framework, limits, error handling, metrics or log, and each process has its own engine.
"""

import asyncio
import multiprocessing
import os
from collections.abc import Callable, Iterable
from typing import cast

import httptools
import orjson
import uvloop

from benchmarks.baselines.config import BaselineConfig
from yolomodel import hardware
from yolomodel.inference.engines import create_engine
from yolomodel.inference.engines.base import EngineInput
from yolomodel.inference.postprocessing import Postprocessor
from yolomodel.inference.request import Options
from yolomodel.io.image import LazyImage
from yolomodel.io.process_settings import configure_image_libraries
from yolomodel.metadata import read_model

CONFIG = BaselineConfig.from_environment()


class _BatchHandler:
    """Responds to all requests of one event loop iteration together."""

    def __init__(self) -> None:
        configure_image_libraries()
        graph, self._metadata = read_model(CONFIG.model)
        self._executor = create_engine(graph, self._metadata, "cpu").create_executor(0)
        self._postprocessor = Postprocessor.from_metadata(self._metadata, Options())
        self._pending: dict[asyncio.Transport, bytes] = {}

    def add_request(self, transport: asyncio.Transport, body: bytes) -> None:
        if not self._pending:
            asyncio.get_running_loop().call_soon(self._send_responses)
        self._pending[transport] = body

    def _send_responses(self) -> None:
        responses = self._detect_images(self._pending.values())
        for transport, body in zip(self._pending, responses, strict=True):
            if not transport.is_closing():
                transport.write(
                    b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)
                )
        self._pending.clear()

    def _detect_images(self, bodies: Iterable[bytes]) -> list[bytes]:
        """Run each stage on all images before the next, which keeps the CPU caches warm."""
        images = [LazyImage(body) for body in bodies]
        transforms = [
            self._metadata.compute_resize_transform(image.size, dynamic_shapes=True)
            for image in images
        ]
        min_objectness_logit = self._postprocessor.min_objectness_logit
        inputs = [
            EngineInput(
                image=transform.apply_to_image(image.decode(transform.resized_size)),
                min_objectness_logit=min_objectness_logit,
            )
            for image, transform in zip(images, transforms, strict=True)
        ]
        outputs = [self._executor.run([item], is_exclusive=False) for item in inputs]
        return [
            orjson.dumps(
                self._postprocessor.run(candidates, [transform], transform.image_size).to_dict()
            )
            for candidates, transform in zip(outputs, transforms, strict=True)
        ]


class _HttpProtocol(asyncio.Protocol):
    def __init__(self, handle_request: Callable[[asyncio.Transport, bytes], None]) -> None:
        self._handle_request = handle_request
        self._parser = httptools.HttpRequestParser(self)
        self._body = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, chunk: bytes) -> None:
        self._body += chunk

    def on_message_complete(self) -> None:
        self._handle_request(self._transport, self._body)
        self._body = b""


async def _serve_requests() -> None:
    handler = _BatchHandler()
    server = await asyncio.get_running_loop().create_server(
        lambda: _HttpProtocol(handler.add_request),
        "127.0.0.1",
        int(os.environ["PORT"]),
        reuse_port=True,
    )
    await server.serve_forever()


def run_worker() -> None:
    hardware.enable_batch_scheduling()
    uvloop.run(_serve_requests())


if __name__ == "__main__":
    os.environ["LOKY_MAX_CPU_COUNT"] = str(CONFIG.thread_count)  # Limits `get_cpu_count`.
    for _ in range(CONFIG.worker_count - 1):
        multiprocessing.Process(target=run_worker).start()
    run_worker()

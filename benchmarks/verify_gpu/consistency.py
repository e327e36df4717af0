"""Responses under load, and during a hot reload, against those of an idle server."""

import asyncio
import itertools
import json
import shutil
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import Event

import httpx
import onnx
import uvloop
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import servers, workloads
from benchmarks.load import Connection, encode_detect_requests
from benchmarks.verify_gpu.matching import Detection, Tolerance, VerificationError, check_detections
from benchmarks.verify_gpu.plan import Plan
from yolomodel.inference.request import DEFAULT_CONFIDENCE
from yolomodel.metadata import read_model

# Without NMS, a rounding error cannot change which box suppresses which.
_QUERY = "?iou=1"
# Each batch size has its own fp16 kernels, which round differently.
_TOLERANCE = Tolerance(score=0.02, pixels=4, min_score=DEFAULT_CONFIDENCE + 0.02)
_REQUEST_TIMEOUT_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class _Load:
    """A closed loop that runs on another thread."""

    responses: Counter[tuple[int, bytes]]
    """The count of each (image index, response body)."""
    future: Future[None]

    def wait_until(self, predicate: Callable[[], bool]) -> None:
        """Return once `predicate` holds. Raise as soon as a request fails."""
        while not predicate():
            if self.future.done():
                self.future.result()
            time.sleep(0.2)


class ConsistencyCheck:
    """Two steps that share one server, which `stack` stops."""

    def __init__(self, plan: Plan, stack: ExitStack) -> None:
        self._plan = plan
        self._stack = stack
        self._images = workloads.list_images()[: plan.checked_image_count]
        self._model = Path(stack.enter_context(tempfile.TemporaryDirectory()), "tiny.onnx")

    def verify_load(self) -> str:
        with self._apply_load() as load:
            images_before, batches_before = self._read_batch_totals()
            time.sleep(self._plan.seconds)
        image_count, batch_count = self._read_batch_totals()
        mean_batch_size = (image_count - images_before) / (batch_count - batches_before)
        return (
            f"{load.responses.total():,} responses match, at a mean batch of {mean_batch_size:.1f}"
        )

    def verify_reload(self) -> str:
        """Reload the same weights with other class names, which reveal the model in use."""
        graph, metadata = read_model(workloads.prepare_model("tiny"))
        classes = tuple(name.upper() for name in metadata.classes)
        metadata.model_copy(update={"classes": classes}).write_to_graph(graph)
        with self._apply_load() as load:
            onnx.save(graph, self._model)
            start_time = time.monotonic()
            self._server.process.send_signal(signal.SIGHUP)
            load.wait_until(lambda: self._get_response("/model").json()["classes"] == list(classes))
            reload_seconds = time.monotonic() - start_time
            # The requests in flight, and then every image, on the new model.
            end_count = load.responses.total() + self._plan.connection_count + 2 * len(self._images)
            load.wait_until(lambda: load.responses.total() >= end_count)
        labels = {item["label"] for _, body in load.responses for item in _parse_detections(body)}
        if labels.isdisjoint(classes):
            raise VerificationError("no response came from the reloaded model")
        return (
            f"{load.responses.total():,} responses match across a reload of {reload_seconds:.1f} s"
        )

    @cached_property
    def _server(self) -> servers.Server:
        shutil.copyfile(workloads.prepare_model("tiny"), self._model)
        launcher = servers.run_yoloserve(self._model, "--device", self._plan.device)
        return self._stack.enter_context(launcher)

    @cached_property
    def _idle_detections(self) -> list[list[Detection]]:
        with httpx.Client(base_url=self._server.url, timeout=_REQUEST_TIMEOUT_SECONDS) as client:
            responses = [
                client.post(f"/detect{_QUERY}", content=path.read_bytes()) for path in self._images
            ]
        detections = [_parse_detections(item.raise_for_status().content) for item in responses]
        if not any(detections):
            raise VerificationError(f"the idle server detects nothing in {len(detections)} images")
        return detections

    @contextmanager
    def _apply_load(self) -> Iterator[_Load]:
        """Send requests during the block, and verify their responses after it."""
        expected = self._idle_detections
        responses: Counter[tuple[int, bytes]] = Counter()
        stopped = Event()
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(uvloop.run, self._send_requests(responses, stopped.is_set))
            try:
                yield _Load(responses=responses, future=future)
            finally:
                stopped.set()
            future.result()
        for index, body in responses:
            actual = _parse_detections(body)
            check_detections(actual, expected[index], _TOLERANCE, self._images[index].name)

    async def _send_requests(
        self, responses: Counter[tuple[int, bytes]], is_stopped: Callable[[], bool]
    ) -> None:
        requests = itertools.cycle(enumerate(encode_detect_requests(self._images, _QUERY)))

        async def run_connection() -> None:
            connection = await Connection.open(self._server.port)
            while not is_stopped():
                index, request = next(requests)
                async with asyncio.timeout(_REQUEST_TIMEOUT_SECONDS):
                    response = await connection.send_request(request)
                if response.status != 200:
                    raise VerificationError(f"status {response.status}: {response.body.decode()}")
                responses[index, response.body] += 1
            connection.writer.close()

        await asyncio.gather(*(run_connection() for _ in range(self._plan.connection_count)))

    def _read_batch_totals(self) -> tuple[float, float]:
        """Return the numbers of images and of batches that the engine has run."""
        totals: dict[str, float] = {}
        for family in text_string_to_metric_families(self._get_response("/metrics").text):
            for sample in family.samples:
                totals[sample.name] = totals.get(sample.name, 0) + sample.value
        return totals["yoloserve_batch_size_sum"], totals["yoloserve_batch_size_count"]

    def _get_response(self, path: str) -> httpx.Response:
        url = self._server.url + path
        return httpx.get(url, timeout=_REQUEST_TIMEOUT_SECONDS).raise_for_status()


def _parse_detections(body: bytes) -> list[Detection]:
    return list(json.loads(body)["results"][0]["detections"])

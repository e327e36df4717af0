"""Detection from Python, through the same pipeline as the server's."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from functools import partial
from itertools import groupby
from typing import Any, Self, cast

import numpy as np
from PIL import Image

from yolomodel import hardware
from yolomodel.arrays import Size
from yolomodel.errors import EngineError, ImageError
from yolomodel.inference.detections import Detections
from yolomodel.inference.engine_client import InProcessEngineClient
from yolomodel.inference.engines.base import Device, Precision
from yolomodel.inference.loading import start_scheduler
from yolomodel.inference.memory_budget import WeightedSemaphore
from yolomodel.inference.pipeline import InferenceResult, Pipeline
from yolomodel.inference.request import CancellationToken, InferenceRequest, Options
from yolomodel.inference.scheduler import Scheduler
from yolomodel.inference.stage_runner import StageRunner
from yolomodel.inference.streaming import detect_in_frames
from yolomodel.io.image import ImageSource, LazyImage
from yolomodel.io.video import Frame, VideoReader, VideoSource, is_video_source

_DEFAULT_OPTIONS = Options()
_DECODE_BUDGET_BYTES = 1 << 30


class Detector:
    """Detects objects in images. It is thread-safe, and batches the images of all threads.

    >>> with Detector("starter") as detector:
    ...     detections = detector.detect("dog.jpg", Options(confidence=0.5))
    >>> detections.labels, detections.scores, detections.boxes
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Scheduler = "starter",
        device: Device = "auto",
        precision: Precision = "auto",
        *,
        size: int | Size | None = None,
    ) -> None:
        """Load a model by path or name. `size` overrides its input size."""
        if not isinstance(model, Scheduler):
            model = start_scheduler(model, device, precision, input_size=size)
        self.metadata = model.metadata
        self.config = model.config
        self.engine = InProcessEngineClient(model)
        engine_capacity = self.config.executor_count * self.config.max_batch
        self.max_pending = 2 * (engine_capacity + hardware.get_cpu_count())
        """The number of images in flight that keeps every stage busy."""
        runner = StageRunner(hardware.get_cpu_count())
        self._pipeline = Pipeline(runner, WeightedSemaphore(_DECODE_BUDGET_BYTES))
        self._executor = _CoroutineExecutor()
        self._finalizer = weakref.finalize(self, _shut_down, self._executor, runner, model)

    def detect(self, image: ImageSource, options: Options = _DEFAULT_OPTIONS) -> Detections:
        """Detect objects in a path, encoded bytes, a Pillow image or an RGB array."""
        return self.submit(image, options).result()

    def detect_many(
        self, images: Iterable[ImageSource] | VideoSource, options: Options = _DEFAULT_OPTIONS
    ) -> Iterator[Detections | ImageError]:
        """Yield each image's detections in order, or its error if it cannot be read.

        A video, as the argument or as one of its items, stands for its frames.
        """
        if isinstance(images, str | bytes | os.PathLike):
            if not is_video_source(images):
                raise TypeError("detect_many expects images or a video; for one image, use detect")
            images = [images]
        for is_video, group in groupby(images, is_video_source):
            if not is_video:
                for result in self.run_requests(group, options):
                    yield result if isinstance(result, ImageError) else result.detections
                continue
            for video in group:
                try:
                    for _, detections in self.detect_video(cast(VideoSource, video), options):
                        yield detections
                except ImageError as error:
                    yield error

    def detect_video(
        self, video: VideoSource | VideoReader, options: Options = _DEFAULT_OPTIONS
    ) -> Iterator[tuple[Frame, Detections]]:
        """Yield each frame with its detections. `VideoReader` describes drops and errors."""
        reader = video if isinstance(video, VideoReader) else VideoReader(video)
        return detect_in_frames(reader, partial(self.submit, options=options), self.max_pending)

    def submit(self, image: ImageSource, options: Options = _DEFAULT_OPTIONS) -> Future[Detections]:
        """Like `detect`, without waiting. Do not modify `image` until the future is done."""

        async def run_image() -> Detections:
            request = InferenceRequest(image=image, options=options)
            return (await self._pipeline.run(request, self.engine)).detections

        return self._executor.submit(run_image)

    def run_request(self, request: InferenceRequest) -> InferenceResult:
        """Like `detect`, but return stage timings and, if requested, every anchor's logits."""
        future: Future[InferenceResult] = self._executor.submit(
            self._pipeline.run, request, self.engine
        )
        return future.result()

    def run_requests(
        self, images: Iterable[ImageSource], options: Options, *, return_logits: bool = False
    ) -> Iterator[InferenceResult | ImageError]:
        """Like `detect_many`, with the results of `run_request`."""
        token = CancellationToken()
        make_request = partial(
            InferenceRequest, options=options, token=token, return_logits=return_logits
        )

        async def run_image(image: ImageSource | ImageError) -> InferenceResult | ImageError:
            if isinstance(image, ImageError):
                return image
            try:
                return await self._pipeline.run(make_request(image=image), self.engine)
            except ImageError as error:
                return error

        results: Iterator[Any] = self._executor.map(
            run_image, map(_copy_if_mutable, images), buffersize=self.max_pending
        )
        try:
            yield from results
        finally:
            token.cancel()

    def close(self) -> None:
        """Stop the threads and release the engine."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _CoroutineExecutor(Executor):
    """Runs coroutine functions on an event loop in a background thread."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._lock = threading.Lock()
        self._is_shut_down = False
        self._thread = threading.Thread(target=self._run_loop, name="detector", daemon=True)
        self._thread.start()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        with self._lock:
            if self._is_shut_down:
                raise EngineError("the detector is closed")
            return asyncio.run_coroutine_threadsafe(function(*args, **kwargs), self._loop)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Finish the submitted coroutines, then stop the loop."""
        with self._lock:
            self._is_shut_down = True
        self._loop.call_soon_threadsafe(self._loop.stop)
        if wait and self._thread is not threading.current_thread():
            self._thread.join()

    def _run_loop(self) -> None:
        self._loop.run_forever()
        if tasks := asyncio.all_tasks(self._loop):
            self._loop.run_until_complete(asyncio.wait(tasks))
        self._loop.close()


def _copy_if_mutable(image: ImageSource) -> ImageSource | ImageError:
    """The caller may overwrite an array, or seek to another frame, before the image is read."""
    if isinstance(image, Image.Image):
        try:
            return LazyImage(image).decode()
        except ImageError as error:
            return error
    return image.copy() if isinstance(image, np.ndarray) else image


def _shut_down(executor: Executor, runner: StageRunner, scheduler: Scheduler) -> None:
    executor.shutdown()
    runner.close()
    scheduler.close()

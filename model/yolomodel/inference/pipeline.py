"""The stages of one request, in order: preprocess, infer, postprocess."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from yolomodel.arrays import Floats, Pixels
from yolomodel.inference.detections import Detections
from yolomodel.inference.engine_client import EngineClient
from yolomodel.inference.engines.base import EngineInput
from yolomodel.inference.memory_budget import MemoryBudget
from yolomodel.inference.postprocessing import Postprocessor
from yolomodel.inference.preprocessing import compute_decode_size, plan_inputs, preprocess
from yolomodel.inference.request import CancellationToken, InferenceRequest
from yolomodel.inference.scheduler import EngineOutput
from yolomodel.inference.stage_runner import Cost, StageRunner
from yolomodel.io.image import MAX_PIXELS, LazyImage, is_fast_to_decode
from yolomodel.metadata import MAX_CANDIDATES, ModelMetadata
from yolomodel.ops.anchors import get_anchor_grid
from yolomodel.ops.box_coder import FIRST_CLASS_COLUMN

# NMS on more candidates than this takes too long for the event loop.
_MAX_INLINE_CANDIDATES = 128
# A 1080p PNG needs less than this to decode, and so does a phone's JPEG at its reduced scale.
_MAX_MEDIUM_DECODE_BYTES = 48 << 20


@dataclass(frozen=True, slots=True, kw_only=True)
class InferenceResult:
    """The detections of one image, with the time spent in each stage."""

    detections: Detections
    engine_outputs: Sequence[EngineOutput]
    """One for each of `detections.transforms`."""
    preprocess_seconds: float
    queue_seconds: float
    """All waiting: for a thread, for memory and for the engine."""
    inference_seconds: float
    postprocess_seconds: float

    @property
    def logits(self) -> list[Floats]:
        """Every anchor's logits for each model input, if the request set `return_logits`."""
        return [output.candidates.logits for output in self.engine_outputs]


class Pipeline:
    """Runs requests on one event loop, for any model."""

    def __init__(
        self, runner: StageRunner, budget: MemoryBudget, max_pixels: int = MAX_PIXELS
    ) -> None:
        self._runner = runner
        self._budget = budget
        self._max_pixels = max_pixels

    async def run(self, request: InferenceRequest, engine: EngineClient) -> InferenceResult:
        """Return the detections of `engine`'s model in the request's image."""
        start_time = time.monotonic()
        postprocessor = Postprocessor.from_metadata(engine.metadata, request.options)
        is_fast = isinstance(request.image, bytes) and is_fast_to_decode(request.image)
        image, open_seconds = await self._run_stage(
            Cost.TRIVIAL if is_fast else Cost.MEDIUM,
            lambda: LazyImage(request.image, self._max_pixels),
            request.token,
        )
        image_size = image.size
        transforms = plan_inputs(image_size, request.options, engine)
        decode_bytes = image.estimate_decode_bytes(compute_decode_size(image_size, transforms))
        engine_bytes = len(transforms) * _estimate_engine_bytes(engine.metadata, request)

        async with self._budget.reserve(decode_bytes + engine_bytes, request.token) as reservation:
            inputs, decode_seconds = await self._run_stage(
                _estimate_decode_cost(is_fast, decode_bytes, len(transforms)),
                lambda: preprocess(image, transforms, engine),
                request.token,
            )
            image.close()
            reservation.release(decode_bytes)

            outputs = await _run_inference(
                engine, inputs, request, postprocessor.min_objectness_logit
            )

            candidates = [output.candidates for output in outputs]
            is_trivial = len(candidates) == 1 and len(candidates[0]) <= _MAX_INLINE_CANDIDATES
            detections, postprocess_seconds = await self._run_stage(
                Cost.TRIVIAL if is_trivial else Cost.MEDIUM,
                lambda: postprocessor.run(candidates, transforms, image_size),
            )

        inference_seconds = max(output.inference_seconds for output in outputs)
        busy_seconds = open_seconds + decode_seconds + inference_seconds + postprocess_seconds
        return InferenceResult(
            detections=detections,
            engine_outputs=outputs,
            preprocess_seconds=open_seconds + decode_seconds,
            queue_seconds=max(time.monotonic() - start_time - busy_seconds, 0),
            inference_seconds=inference_seconds,
            postprocess_seconds=postprocess_seconds,
        )

    async def _run_stage[T](
        self, cost: Cost, function: Callable[[], T], token: CancellationToken | None = None
    ) -> tuple[T, float]:
        """Return the function's result, and its duration without the wait for a thread."""

        def run_timed() -> tuple[T, float]:
            if token:
                token.raise_if_expired()
            start_time = time.monotonic()
            return function(), time.monotonic() - start_time

        return await self._runner.run(cost, run_timed)


def _estimate_decode_cost(is_fast: bool, decode_bytes: int, input_count: int) -> Cost:
    if input_count > 1 or decode_bytes > _MAX_MEDIUM_DECODE_BYTES:
        return Cost.LONG
    return Cost.SHORT if is_fast else Cost.MEDIUM


def _estimate_engine_bytes(metadata: ModelMetadata, request: InferenceRequest) -> int:
    """Return an upper bound of the size of one model input and its candidates."""
    row_count = MAX_CANDIDATES
    if request.return_logits:
        row_count = len(get_anchor_grid(metadata.scales, metadata.size))
    row_bytes = 4 * (FIRST_CLASS_COLUMN + len(metadata.classes)) + 8
    return 3 * math.prod(metadata.size) + row_count * row_bytes


async def _run_inference(
    engine: EngineClient,
    images: list[Pixels],
    request: InferenceRequest,
    min_objectness_logit: float,
) -> list[EngineOutput]:
    """Run `images`, and remove each from the list so that it is freed after its batch.

    A request queues no more tiles than keep the engine busy, so that others can pass it.
    """
    window_size = 2 * engine.config.executor_count * engine.config.max_batch
    futures: list[asyncio.Future[EngineOutput]] = []
    try:
        while images:
            if len(futures) >= window_size:
                await futures[-window_size]
            futures.append(
                engine.submit(
                    EngineInput(
                        image=images.pop(0),
                        min_objectness_logit=min_objectness_logit,
                        return_logits=request.return_logits,
                    ),
                    request.token,
                )
            )
        return [await future for future in futures]
    except BaseException:
        for future in futures:
            future.cancel()
        raise

"""The pipeline's interface to an engine, and its implementation within one process."""

import asyncio
from functools import partial
from typing import Protocol

from yolomodel.arrays import Pixels, Size
from yolomodel.errors import YoloError
from yolomodel.inference.engines.base import EngineConfig, EngineInput
from yolomodel.inference.request import CancellationToken
from yolomodel.inference.scheduler import EngineOutput, Job, Scheduler
from yolomodel.metadata import ModelMetadata
from yolomodel.ops.resize import allocate_image


class EngineClient(Protocol):
    """One loaded model, in this process or in the engine process."""

    metadata: ModelMetadata
    config: EngineConfig

    def allocate_input(self, size: Size) -> Pixels:
        """Return memory that the engine can read, for one `submit`. This is thread-safe."""

    def submit(
        self, engine_input: EngineInput, token: CancellationToken
    ) -> asyncio.Future[EngineOutput]:
        """Queue an input for inference. Call this on an event loop."""


class InProcessEngineClient:
    """An `EngineClient` whose scheduler runs in this process."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.metadata = scheduler.metadata
        self.config = scheduler.config

    def allocate_input(self, size: Size) -> Pixels:
        return allocate_image(size)

    def submit(
        self, engine_input: EngineInput, token: CancellationToken
    ) -> asyncio.Future[EngineOutput]:
        future: asyncio.Future[EngineOutput] = asyncio.get_running_loop().create_future()
        callback = partial(_complete_future_threadsafe, future)
        job = Job(input=engine_input, token=token, group_key=token, callback=callback)
        self.scheduler.submit([job])
        return future


def complete_future(future: asyncio.Future[EngineOutput], result: EngineOutput | YoloError) -> None:
    """Set the result or the exception of `future`, unless it was canceled."""
    if future.done():
        return
    if isinstance(result, YoloError):
        future.set_exception(result)
    else:
        future.set_result(result)


def _complete_future_threadsafe(
    future: asyncio.Future[EngineOutput], result: EngineOutput | YoloError
) -> None:
    try:
        future.get_loop().call_soon_threadsafe(complete_future, future, result)
    except RuntimeError:
        if not future.get_loop().is_closed():
            raise

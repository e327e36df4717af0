"""A `RemoteEngineClient` against an `EngineServer`, over a real socket pair and shared memory."""

import asyncio
import mmap
import os
import socket
from contextlib import asynccontextmanager

import numpy as np
import pytest

from helpers.images import make_pixels
from yolomodel.errors import DeadlineExceededError
from yolomodel.inference.engine_client import InProcessEngineClient
from yolomodel.inference.engines.base import EngineInput
from yolomodel.inference.loading import start_scheduler
from yolomodel.inference.request import CancellationToken
from yoloserve.ipc.channel import Channel
from yoloserve.ipc.engine_client import EngineConnection, RemoteEngineClient
from yoloserve.ipc.engine_server import EngineServer
from yoloserve.ipc.messages import ModelLoaded
from yoloserve.ipc.shared_memory import BLOCK_COUNT, SharedMemoryPool, create_shared_file


@pytest.fixture(scope="module")
def scheduler(toy):
    scheduler = start_scheduler(toy, "cpu")
    yield scheduler
    scheduler.close()


@asynccontextmanager
async def connect_client(scheduler, model_id=0):
    loop = asyncio.get_running_loop()
    worker_channel, engine_channel = (Channel(end, loop) for end in socket.socketpair())
    descriptor = create_shared_file()
    connection = EngineConnection(worker_channel, SharedMemoryPool(descriptor))
    server = EngineServer(engine_channel, mmap.mmap(descriptor, 0), {0: scheduler})
    os.close(descriptor)

    def handle_responses(responses):
        for response in responses:
            connection.handle_response(response)

    channels = asyncio.gather(
        worker_channel.run(handle_responses), engine_channel.run(server.handle_messages)
    )
    model = ModelLoaded(
        name="toy", model_id=model_id, metadata=scheduler.metadata, config=scheduler.config
    )
    try:
        yield RemoteEngineClient(connection, model)
    finally:
        channels.cancel()


def submit_image(client, seed, token=None, **options):
    image = client.allocate_input((96, 96))
    image[:] = make_pixels(96, 96, seed)
    return client.submit(EngineInput(image=image, **options), token or CancellationToken())


@pytest.mark.parametrize("options", [{"min_objectness_logit": -1}, {"return_logits": True}])
def test_remote_outputs_equal_in_process_outputs_beyond_pool_capacity(scheduler, options):
    async def run_images(client):
        seeds = range(BLOCK_COUNT + 20)
        return await asyncio.gather(*(submit_image(client, seed, **options) for seed in seeds))

    async def run_both():
        async with connect_client(scheduler) as client:
            return await run_images(client), await run_images(InProcessEngineClient(scheduler))

    for actual, expected in zip(*asyncio.run(run_both()), strict=True):
        assert len(expected.candidates)
        assert np.array_equal(actual.candidates.logits, expected.candidates.logits)
        assert np.array_equal(actual.candidates.anchor_indices, expected.candidates.anchor_indices)


def test_canceled_request_is_skipped_and_later_request_is_served(scheduler):
    async def run_requests():
        async with connect_client(scheduler) as client:
            token = CancellationToken()
            canceled = submit_image(client, 0, token)
            token.cancel()
            assert (await submit_image(client, 1)).batch_size == 1
            with pytest.raises(DeadlineExceededError):
                await canceled

    asyncio.run(run_requests())


def test_request_for_unloaded_model_fails(scheduler):
    async def run_request():
        async with connect_client(scheduler, model_id=7) as client:
            await submit_image(client, 0)

    with pytest.raises(DeadlineExceededError, match="unloaded"):
        asyncio.run(run_request())

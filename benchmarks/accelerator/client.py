"""A process that submits inputs as a worker does, with a sleep in place of HTTP and decoding."""

import asyncio
import socket
import time
from collections import deque

import typer
import uvloop

from benchmarks.accelerator.engine import CANDIDATE_COUNT
from yolomodel.inference.engines.base import EngineInput
from yolomodel.inference.request import CancellationToken
from yolomodel.inference.scheduler import EngineOutput
from yoloserve.ipc.channel import Channel
from yoloserve.ipc.engine_client import EngineConnection, RemoteEngineClient
from yoloserve.ipc.messages import EngineResponse, ErrorResponse, Message, ModelLoaded
from yoloserve.ipc.shared_memory import SharedMemoryPool


async def _submit_inputs(
    engine: RemoteEngineClient, group_size: int, interval: float, max_in_flight: int
) -> None:
    futures: deque[asyncio.Future[EngineOutput]] = deque()
    while True:
        while len(futures) + group_size > max_in_flight:
            output = await futures.popleft()
            assert len(output.candidates) == CANDIDATE_COUNT
        time.sleep(interval * group_size)  # Blocks the event loop, as decoding does.
        for _ in range(group_size):
            engine_input = EngineInput(image=engine.allocate_input(engine.metadata.size))
            futures.append(engine.submit(engine_input, CancellationToken()))
        await asyncio.sleep(0)  # The channel writes the group.


def main(
    socket_descriptor: int,
    memory_descriptor: int,
    group_size: int,
    interval: float,
    max_in_flight: int,
) -> None:
    """Submit one input per `interval` seconds, in groups, until the engine process disconnects."""

    async def run_client() -> None:
        channel = Channel(socket.socket(fileno=socket_descriptor), asyncio.get_running_loop())
        connection = EngineConnection(channel, SharedMemoryPool(memory_descriptor))
        tasks = []

        def handle_messages(messages: list[Message]) -> None:
            for message in messages:
                if isinstance(message, EngineResponse | ErrorResponse):
                    connection.handle_response(message)
                elif isinstance(message, ModelLoaded):
                    engine = RemoteEngineClient(connection, message)
                    submission = _submit_inputs(engine, group_size, interval, max_in_flight)
                    tasks.append(group.create_task(submission))

        async with asyncio.TaskGroup() as group:
            await channel.run(handle_messages)
            for task in tasks:
                task.cancel()

    uvloop.run(run_client())


if __name__ == "__main__":
    typer.run(main)

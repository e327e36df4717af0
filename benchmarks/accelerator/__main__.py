"""`python -m benchmarks.accelerator` acts as the engine process, and measures itself."""

import asyncio
import mmap
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import typer
import uvloop

from benchmarks.accelerator.engine import (
    MAX_BATCH,
    SECONDS_PER_IMAGE,
    SimulatedEngine,
    create_metadata,
)
from benchmarks.results import Row, record_table
from yolomodel.inference.scheduler import Scheduler
from yoloserve.ipc.channel import Channel
from yoloserve.ipc.engine_server import EngineServer
from yoloserve.ipc.messages import Message, ModelLoaded
from yoloserve.ipc.shared_memory import create_shared_file

_MODEL_ID = 0
# Two batches are with the executors, and two more are queued or arriving.
_MAX_IN_FLIGHT = 4 * MAX_BATCH
# Inputs arrive a little faster than the accelerator runs them, so that its batches are full.
_ARRIVAL_INTERVAL_SECONDS = 0.7 * SECONDS_PER_IMAGE
_WARM_UP_SECONDS = 0.5


class _ClientProcess:
    """The engine process's side of one client. `stack` stops the client."""

    def __init__(
        self, stack: ExitStack, scheduler: Scheduler, group_size: int, client_count: int
    ) -> None:
        connection, client_connection = socket.socketpair()
        with client_connection, os.fdopen(create_shared_file()) as memory_file:
            memory = mmap.mmap(memory_file.fileno(), 0)
            descriptors = (client_connection.fileno(), memory_file.fileno())
            interval = client_count * _ARRIVAL_INTERVAL_SECONDS
            max_in_flight = max(_MAX_IN_FLIGHT // client_count, group_size)
            arguments = map(str, (*descriptors, group_size, interval, max_in_flight))
            command = [sys.executable, "-m", "benchmarks.accelerator.client", *arguments]
            self._process = stack.enter_context(subprocess.Popen(command, pass_fds=descriptors))
        stack.callback(self._process.kill)
        self.read_count = 0
        channel = Channel(connection, asyncio.get_running_loop())
        self._server = EngineServer(channel, memory, {_MODEL_ID: scheduler})
        channel.send(
            ModelLoaded(
                name="simulated",
                model_id=_MODEL_ID,
                metadata=scheduler.metadata,
                config=scheduler.config,
            )
        )
        self._task = asyncio.create_task(channel.run(self._handle_messages))

    def raise_if_exited(self) -> None:
        if (status := self._process.poll()) is not None:
            raise RuntimeError(f"a client exited with status {status}")

    def _handle_messages(self, messages: list[Message]) -> None:
        self.read_count += 1
        self._server.handle_messages(messages)


async def measure_engine_process(group_size: int, client_count: int, seconds: float) -> Row:
    """Return the figures for clients that each send `group_size` requests in one write."""
    engine = SimulatedEngine()
    with closing(Scheduler(engine, create_metadata())) as scheduler, ExitStack() as stack:
        clients = [
            _ClientProcess(stack, scheduler, group_size, client_count) for _ in range(client_count)
        ]

        async def run_for(duration: float) -> None:
            await asyncio.sleep(duration)
            for client in clients:
                client.raise_if_exited()

        while not all(client.read_count for client in clients):
            await run_for(0.1)
        await run_for(_WARM_UP_SECONDS)
        engine.image_count = engine.batch_count = 0
        start_read_count = sum(client.read_count for client in clients)
        start_time = time.monotonic()
        start_cpu_seconds = time.process_time()
        await run_for(seconds)
        cpu_seconds = time.process_time() - start_cpu_seconds
        read_count = sum(client.read_count for client in clients) - start_read_count
        return {
            "Requests arrive": "one at a time" if group_size == 1 else f"in groups of {group_size}",
            "Requests per read": engine.image_count / read_count,
            "Mean batch size": engine.image_count / engine.batch_count,
            "Images/s": engine.image_count / (time.monotonic() - start_time),
            "CPU time per image (µs)": 1e6 * cpu_seconds / engine.image_count,
        }


def main(seconds: float = 5, clients: int = 4, group_size: int = 8) -> None:
    """Measure the engine process with requests that arrive one at a time, and in groups."""
    rows = [uvloop.run(measure_engine_process(size, clients, seconds)) for size in (1, group_size)]
    record_table("accelerator", rows)


if __name__ == "__main__":
    typer.run(main)

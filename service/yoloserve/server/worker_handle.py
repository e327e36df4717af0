"""The engine process's handle to one worker: its process, its session and its connections."""

import asyncio
import mmap
import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack

from yoloserve.ipc.channel import Channel
from yoloserve.ipc.messages import HEARTBEAT_INTERVAL_SECONDS, MAX_MISSED_HEARTBEATS, Heartbeat
from yoloserve.ipc.model_server import ModelServer, WorkerSession
from yoloserve.ipc.shared_memory import create_shared_file
from yoloserve.server.connection_queue import ConnectionQueue

_STARTUP_TIMEOUT_SECONDS = 120


class WorkerHandle:
    """Spawns a worker, whose inference requests `model_server` serves."""

    def __init__(
        self, model_server: ModelServer, index: int, shared_descriptors: Sequence[int]
    ) -> None:
        """`shared_descriptors` are those that all workers inherit. `run_worker` lists them.

        Raises:
            OSError: The process cannot be created.
        """
        with ExitStack() as child_resources, ExitStack() as cleanup:
            channel_socket, child_channel_socket = socket.socketpair()
            cleanup.enter_context(channel_socket)
            child_resources.enter_context(child_channel_socket)
            self.connections = ConnectionQueue()
            cleanup.callback(self.connections.close)
            pool_descriptor = create_shared_file()
            child_resources.callback(os.close, pool_descriptor)
            pool_memory = mmap.mmap(pool_descriptor, 0)
            descriptors = [
                child_channel_socket.fileno(),
                self.connections.receiver.fileno(),
                pool_descriptor,
                *shared_descriptors,
            ]
            arguments = map(str, (index, *descriptors))
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "yoloserve.server.worker", *arguments],
                pass_fds=descriptors,
                process_group=0,  # Only the supervisor receives a terminal's signals.
            )
            cleanup.pop_all()
        self.start_time = time.monotonic()
        self.session = WorkerSession(Channel(channel_socket, model_server.loop))
        self._stalled_heartbeat_count = -1
        self._receiver = asyncio.run_coroutine_threadsafe(
            model_server.serve_worker(self.session, pool_memory), model_server.loop
        )

    @property
    def accepts_connections(self) -> bool:
        session = self.session
        return session.is_responsive and session.heartbeat_count > self._stalled_heartbeat_count

    @property
    def has_exited(self) -> bool:
        return self.process.poll() is not None

    def is_hung(self, hang_timeout: float) -> bool:
        """Return whether the worker is silent for `hang_timeout` seconds, or fails to start."""
        session = self.session
        timeout = hang_timeout if session.is_ready else _STARTUP_TIMEOUT_SECONDS
        max_count = max(timeout / HEARTBEAT_INTERVAL_SECONDS, MAX_MISSED_HEARTBEATS)
        return session.missed_heartbeat_count > max_count

    def mark_stalled(self) -> None:
        """Withhold connections until the worker's next heartbeat, and request one now."""
        self._stalled_heartbeat_count = self.session.heartbeat_count
        self.session.channel.send(Heartbeat())

    def kill(self) -> None:
        """Kill the process if it is still running, and reap it."""
        self.process.kill()
        self.process.wait()

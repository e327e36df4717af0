"""The HTTP server of one process: uvicorn, with graceful shutdown."""

import asyncio
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import uvicorn

from yoloserve.api import create_app
from yoloserve.core.service import Service
from yoloserve.server.connections import ConnectionMonitor
from yoloserve.server.http_protocol import create_protocol_class

# After SIGTERM, open connections are served for this long, and each is closed with its next
# response, so that closing never races with a client's request.
_LAME_DUCK_SECONDS = 0.5
# A failed server stays up for this long, so that a probe can observe the failure.
_FAILURE_GRACE_SECONDS = 2.0


class ApiServer(uvicorn.Server):
    """Serves until a signal arrives or the engine fails, then completes the accepted requests."""

    def __init__(self, service: Service) -> None:
        settings = service.settings
        self._service = service
        self._failure_time: float | None = None
        self._connection_tasks: set[asyncio.Task[Any]] = set()
        self._protocol_class = create_protocol_class(ConnectionMonitor(service))
        config = uvicorn.Config(
            create_app(service),
            http=self._protocol_class,
            ws="none",
            lifespan="on",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            workers=1,
            timeout_lame_duck=_LAME_DUCK_SECONDS,  # type: ignore[arg-type]
            timeout_graceful_shutdown=round(settings.upload_timeout + settings.queue_timeout) + 1,
        )
        super().__init__(config)

    def serve_connection(self, connection: socket.socket) -> None:
        """Start serving a connection that was accepted elsewhere."""
        loop = asyncio.get_running_loop()
        create_protocol = partial(
            self._protocol_class, self.config, self.server_state, self.lifespan.state
        )
        task = loop.create_task(loop.connect_accepted_socket(create_protocol, connection))
        self._connection_tasks.add(task)
        task.add_done_callback(self._connection_tasks.discard)

    async def on_tick(self, counter: int) -> bool:
        if self._service.status == "failed":
            self._failure_time = self._failure_time or time.monotonic()
            self.should_exit |= time.monotonic() - self._failure_time > _FAILURE_GRACE_SECONDS
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.is_stopping = True
        for listener in sockets or []:  # Closing it would reset the connections in its backlog.
            with suppress(OSError):
                while True:
                    self.serve_connection(listener.accept()[0])
        for server in self.servers:
            server.close()
        await super().shutdown(sockets)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Unlike uvicorn, do not re-raise the signal: a graceful shutdown exits with status 0."""
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, self.handle_exit)
        yield

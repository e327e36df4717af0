"""The entry point of a worker process: an API server whose models are in the engine process."""

import asyncio
import gc
import logging
import mmap
import signal
import socket
import sys
from contextlib import suppress
from itertools import islice

import uvicorn
import uvloop

from yolomodel import hardware
from yolomodel.io.process_settings import configure_image_libraries
from yoloserve.core.memory_ledger import MemoryLedger
from yoloserve.core.service import Service
from yoloserve.ipc.channel import Channel
from yoloserve.ipc.messages import HEARTBEAT_INTERVAL_SECONDS, MAX_MISSED_HEARTBEATS, Heartbeat
from yoloserve.ipc.model_registry import RemoteModelRegistry
from yoloserve.ipc.shared_memory import SharedMemoryPool
from yoloserve.observability import logs
from yoloserve.observability.metric_store import MetricStore
from yoloserve.observability.metrics import Metrics
from yoloserve.server.api_server import ApiServer
from yoloserve.server.connection_queue import receive_connections
from yoloserve.server.connections import MAX_ACCEPT_BATCH

logger = logging.getLogger("yoloserve.server.worker")  # `__name__` is `__main__`.


class WorkerServer(ApiServer):
    """Receives its connections from the dispatcher, and exchanges heartbeats with the supervisor.

    The dispatcher runs in the engine process. While that process is unresponsive, the worker
    accepts connections by itself, so that probes and requests receive a response.
    """

    def __init__(
        self,
        service: Service,
        channel: Channel,
        *,
        dispatch_socket: socket.socket,
        listener: socket.socket,
    ) -> None:
        super().__init__(service)
        dispatch_socket.setblocking(False)
        listener.setblocking(False)
        self._channel = channel
        self._dispatch_socket = dispatch_socket
        self._listener = listener
        self._missed_heartbeat_count = 0

    @property
    def _is_engine_unresponsive(self) -> bool:
        return self._missed_heartbeat_count > MAX_MISSED_HEARTBEATS and self._listener.fileno() >= 0

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])
        asyncio.get_running_loop().add_reader(self._dispatch_socket, self._receive_connections)
        self._channel.send(Heartbeat())
        self._monitor_engine()

    async def on_tick(self, counter: int) -> bool:
        if self._is_engine_unresponsive:  # After an exit, no process would report the failure.
            return await uvicorn.Server.on_tick(self, counter)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._close_listener()
        await super().shutdown(sockets)

    def handle_heartbeat(self) -> None:
        if self._is_engine_unresponsive:
            asyncio.get_running_loop().remove_reader(self._listener)
        self._missed_heartbeat_count = 0
        if self.started:
            self._channel.send(Heartbeat())

    def _monitor_engine(self) -> None:
        """Count intervals rather than seconds, which would include a pause of this process."""
        loop = asyncio.get_running_loop()
        loop.call_later(HEARTBEAT_INTERVAL_SECONDS, self._monitor_engine)
        was_unresponsive = self._is_engine_unresponsive
        self._missed_heartbeat_count += 1
        if self._is_engine_unresponsive and not was_unresponsive:
            logger.warning("the engine process is unresponsive")
            loop.add_reader(self._listener, self._accept_connections)
        timeout = self._service.settings.hang_timeout
        max_count = max(timeout / HEARTBEAT_INTERVAL_SECONDS, MAX_MISSED_HEARTBEATS)
        models = self._service.models
        if self._missed_heartbeat_count > max_count and not models.get_failure_reason():
            reason = f"the engine process has not responded for hang_timeout={timeout:g} s"
            logger.error(reason)
            models.record_failure(reason)

    def _receive_connections(self) -> None:
        """Read a batch: under load, loop iterations are long, and a probe may be last.

        An unlimited batch could exhaust the descriptors before the connection limit applies.
        """
        try:
            for connection in islice(receive_connections(self._dispatch_socket), MAX_ACCEPT_BATCH):
                self.serve_connection(connection)
        except EOFError:  # The engine process has exited, and its successor needs the port.
            asyncio.get_running_loop().remove_reader(self._dispatch_socket)
            self._close_listener()

    def _accept_connections(self) -> None:
        with suppress(OSError):
            for _ in range(MAX_ACCEPT_BATCH):
                self.serve_connection(self._listener.accept()[0])

    def _close_listener(self) -> None:
        if self._is_engine_unresponsive:
            asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()


async def run_worker(
    index: int,
    channel_descriptor: int,
    dispatch_descriptor: int,
    pool_descriptor: int,
    metrics_descriptor: int,
    ledger_descriptor: int,
    listener_descriptor: int,
) -> None:
    """Serve until SIGTERM, or until the engine fails. `WorkerHandle` passes the arguments."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    configure_image_libraries()
    hardware.enable_batch_scheduling()
    channel = Channel(socket.socket(fileno=channel_descriptor), asyncio.get_running_loop())
    models = RemoteModelRegistry(channel, SharedMemoryPool(pool_descriptor))
    receiver = asyncio.create_task(models.receive_messages())
    if config := await models.wait_for_config():
        logs.configure_logging(config.settings.log_level)
        metrics = Metrics(MetricStore(mmap.mmap(metrics_descriptor, 0), index))
        ledger = MemoryLedger.attach(ledger_descriptor, index)
        metrics.track_process(ledger)
        service = Service(config.settings, models, config.cpu_count, metrics=metrics, ledger=ledger)
        server = WorkerServer(
            service,
            channel,
            dispatch_socket=socket.socket(fileno=dispatch_descriptor),
            listener=socket.socket(fileno=listener_descriptor),
        )
        models.heartbeat_callback = server.handle_heartbeat
        gc.freeze()
        await server.serve()
    receiver.cancel()


if __name__ == "__main__":
    logs.configure_logging("warning")
    logs.log_uncaught_exceptions()
    uvloop.run(run_worker(*map(int, sys.argv[1:])))

"""Starts the workers, restarts those that exit or hang, and shuts them down."""

import logging
import mmap
import signal
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import uvloop

from yolomodel import hardware
from yolomodel.errors import EngineError
from yoloserve.core.anonymous_file import create_anonymous_file
from yoloserve.core.descriptor_limit import raise_descriptor_limit
from yoloserve.core.memory_ledger import MemoryLedger
from yoloserve.core.model_loader import LocalModelRegistry
from yoloserve.ipc.messages import EngineFailed, WorkerConfig
from yoloserve.ipc.model_server import ModelServer
from yoloserve.observability.metric_store import SEGMENT_BYTES, MetricStore
from yoloserve.observability.metrics import Metrics
from yoloserve.server.dispatcher import Dispatcher
from yoloserve.server.restart_policy import MAX_FAILED_STARTS, RestartPolicy
from yoloserve.server.worker_handle import WorkerHandle
from yoloserve.settings import Settings

logger = logging.getLogger(__name__)

_MONITOR_INTERVAL_SECONDS = 0.25
_POLL_INTERVAL_SECONDS = 0.02


@dataclass(kw_only=True)
class _WorkerSlot:
    """One worker index, which successive processes fill."""

    index: int
    worker: WorkerHandle | None = None
    restart_time: float = 0.0
    restart_policy: RestartPolicy = field(default_factory=RestartPolicy)


class Supervisor:
    """Runs on the engine process's main thread. Exiting the context kills remaining workers."""

    def __init__(
        self,
        settings: Settings,
        models: LocalModelRegistry,
        listener: socket.socket,
        worker_count: int,
    ) -> None:
        raise_descriptor_limit()  # Each worker needs four, and reclaimed connections more.
        self._models = models
        self._hang_timeout = settings.hang_timeout
        self._listener = listener
        self._dispatcher = Dispatcher(listener)
        self._slots = [_WorkerSlot(index=index) for index in range(worker_count)]
        self._is_stopping = False

        # Each worker has the segment of its index, and this process has the last one.
        metrics_bytes = (worker_count + 1) * SEGMENT_BYTES
        self._metrics_descriptor = create_anonymous_file("metrics", metrics_bytes)
        self._metrics_memory = mmap.mmap(self._metrics_descriptor, 0)
        self._metrics = Metrics(MetricStore(self._metrics_memory, worker_count))
        self._ledger = MemoryLedger.create(settings, worker_count)
        self._metrics.track_process(self._ledger)

        self._loop = uvloop.new_event_loop()
        cpu_count = max(hardware.get_cpu_count() // worker_count, 1)
        config = WorkerConfig(settings=settings, cpu_count=cpu_count)
        self._model_server = ModelServer(models, config, self._loop)
        self._ipc_thread = threading.Thread(target=self._loop.run_forever, name="ipc", daemon=True)
        self._ipc_thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.kill()
        # uvloop crashes if a worker's disconnect wakes it during interpreter finalization.
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._ipc_thread.join()

    @property
    def _workers(self) -> list[WorkerHandle]:
        return [slot.worker for slot in self._slots if slot.worker]

    def start_workers(self) -> None:
        """Return once every worker is ready."""
        for slot in self._slots:
            slot.worker = self._spawn_worker(slot.index)
        while not all(worker.session.is_ready for worker in self._workers):
            for worker in self._workers:
                if cause := self._get_failure_cause(worker):
                    raise EngineError(f"a worker process failed to start: it {cause}")
            time.sleep(_POLL_INTERVAL_SECONDS)

    def serve(self) -> None:
        """Serve until a signal arrives or the server fails, then wait for the workers to exit."""
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, self._handle_stop_signal)
        while not self._is_stopping and not self._models.get_failure_reason():
            self._restart_failed_workers()
            self._dispatcher.dispatch_connections(self._workers, _MONITOR_INTERVAL_SECONDS)
        self._models.reloads.cancel()
        self._dispatcher.drain_backlog(self._workers)

        if self._models.get_failure_reason():
            while self._notify_running_workers():  # The port stays open, for probes to see 503.
                self._dispatcher.dispatch_connections(self._workers, _MONITOR_INTERVAL_SECONDS)
            return
        with suppress(OSError):  # On Linux, this also stops the workers' copies from listening.
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for worker in self._workers:
            worker.process.terminate()
            worker.process.send_signal(signal.SIGCONT)  # A stopped worker could not exit.
        while self._notify_running_workers():
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _handle_stop_signal(self, *_: object) -> None:
        if self._is_stopping:
            raise KeyboardInterrupt  # A second signal skips the graceful shutdown.
        self._is_stopping = True

    def _notify_running_workers(self) -> bool:
        """Send any engine failure to the workers that still run. Return whether there are any."""
        workers = [worker for worker in self._workers if not self._get_failure_cause(worker)]
        if reason := self._models.get_failure_reason():
            for worker in workers:
                worker.session.channel.send(EngineFailed(reason=reason))
        return bool(workers)

    def _spawn_worker(self, index: int) -> WorkerHandle:
        descriptors = [self._metrics_descriptor, self._ledger.descriptor, self._listener.fileno()]
        return WorkerHandle(self._model_server, index, descriptors)

    def _get_failure_cause(self, worker: WorkerHandle) -> str | None:
        if worker.has_exited:
            return f"exited with status {worker.process.returncode}"
        return "is hung" if worker.is_hung(self._hang_timeout) else None

    def _restart_failed_workers(self) -> None:
        for slot in self._slots:
            if slot.worker and (cause := self._get_failure_cause(slot.worker)):
                self._remove_worker(slot, slot.worker, cause)
        if all(slot.restart_policy.is_exhausted and not _is_ready(slot) for slot in self._slots):
            self._models.record_failure(f"every worker failed to start {MAX_FAILED_STARTS} times")
            return
        for slot in self._slots:
            if not slot.worker and time.monotonic() >= slot.restart_time:
                self._restart_worker(slot)

    def _remove_worker(self, slot: _WorkerSlot, worker: WorkerHandle, cause: str) -> None:
        worker.kill()
        self._dispatcher.reclaim_connections(worker)
        worker.connections.close()
        Metrics(MetricStore(self._metrics_memory, slot.index)).reset_gauges()
        self._ledger.clear_worker(slot.index)
        slot.worker = None
        delay = slot.restart_policy.record_failure(
            was_ready=worker.session.heartbeat_count > 0,
            uptime_seconds=time.monotonic() - worker.start_time,
        )
        slot.restart_time = time.monotonic() + delay
        logger.error("worker %d %s: restarting it in %g s", worker.process.pid, cause, delay)

    def _restart_worker(self, slot: _WorkerSlot) -> None:
        self._metrics.worker_restarts.inc()
        try:
            slot.worker = self._spawn_worker(slot.index)
        except OSError as error:
            delay = slot.restart_policy.record_failure(was_ready=False, uptime_seconds=0)
            slot.restart_time = time.monotonic() + delay
            logger.error("cannot start a worker: %s; retrying in %g s", error, delay)


def _is_ready(slot: _WorkerSlot) -> bool:
    return slot.worker is not None and slot.worker.session.is_ready

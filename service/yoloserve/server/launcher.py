"""Starts the server in one process or several, and determines its exit status."""

import gc
import logging
import math
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import NoReturn

from yolomodel import hardware
from yolomodel.errors import OptionError
from yolomodel.inference.engines.base import EngineConfig
from yolomodel.io.process_settings import configure_image_libraries
from yoloserve.core.memory_limit import get_memory_limit
from yoloserve.core.model_loader import LocalModelRegistry, describe_model
from yoloserve.observability import logs
from yoloserve.settings import Settings

logger = logging.getLogger(__name__)

# Applies when the network uses most of the CPU time.
_CORES_PER_WORKER = 4
# Twice the memory of an idle worker, which leaves half of the limit for models and requests.
_MEMORY_BYTES_PER_WORKER = 256 << 20
_CAN_PASS_DESCRIPTORS = hasattr(socket, "send_fds")
_LISTEN_BACKLOG = 2048
# Every request has completed by then, so no result of an engine is needed.
_CLOSE_TIMEOUT_SECONDS = 2.0


def run_server(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT. Exit with status 1 if all models or all workers fail."""
    if (settings.workers or 1) > 1 and not _CAN_PASS_DESCRIPTORS:
        raise OptionError(f"invalid workers {settings.workers}: this platform supports only 1")
    with _bind_socket(settings) as listener:
        logs.configure_logging(settings.log_level)
        # During startup there is no request to complete, and no model to reload.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        if hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
        configure_image_libraries()
        if not hardware.get_gpu_count():  # A thread that feeds a GPU must be able to preempt.
            hardware.enable_batch_scheduling()
        models = LocalModelRegistry(settings)
        worker_count = settings.workers or max(
            select_worker_count(engine.config, hardware.get_cpu_count(), get_memory_limit())
            for engine in models.engines.values()
        )
        if worker_count == 1:
            _run_single_process(listener, settings, models)
        else:
            _run_supervisor(listener, settings, models, worker_count)
    if reason := models.get_failure_reason():
        logger.error("stopped: %s", reason)
        _exit_immediately(1)
    closer = threading.Thread(target=models.close, name="close", daemon=True)
    closer.start()
    closer.join(_CLOSE_TIMEOUT_SECONDS)
    logger.info("stopped")
    _exit_immediately(0)


def select_worker_count(config: EngineConfig, cpu_count: int, memory_limit: int) -> int:
    """Return the default number of workers. Unlike threads, they do not contend for one GIL."""
    if not _CAN_PASS_DESCRIPTORS:
        return 1
    cores_per_worker = 1 if config.is_frontend_bound else _CORES_PER_WORKER
    max_count = max(memory_limit // _MEMORY_BYTES_PER_WORKER, 1)
    return min(math.ceil(cpu_count / cores_per_worker), max_count)


def _exit_immediately(status: int) -> NoReturn:
    """Skip interpreter finalization, which a thread in native code can block or crash."""
    logs.handler.stop_writer()
    os._exit(status)


def _run_single_process(
    listener: socket.socket, settings: Settings, models: LocalModelRegistry
) -> None:
    # Imported here, because the engine process of several workers needs no web framework.
    from yoloserve.server.standalone import StandaloneServer

    server = StandaloneServer(settings, models, hardware.get_cpu_count())
    _start_listening(listener, settings, models, worker_count=1)
    server.run([listener])


def _run_supervisor(
    listener: socket.socket, settings: Settings, models: LocalModelRegistry, worker_count: int
) -> None:
    from yoloserve.server.supervisor import Supervisor  # It requires a POSIX system.

    with Supervisor(settings, models, listener, worker_count) as supervisor:
        supervisor.start_workers()
        _start_listening(listener, settings, models, worker_count)
        supervisor.serve()


@contextmanager
def _bind_socket(settings: Settings) -> Iterator[socket.socket]:
    """Bind before the model loads, to fail early. Connections are refused until `listen`."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    with socket.socket(family) as listener:
        if os.name == "posix":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with _translate_socket_errors(settings):
            listener.bind((settings.host, settings.port))
        yield listener


@contextmanager
def _translate_socket_errors(settings: Settings) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OptionError(
            f"cannot listen on {settings.host}, port {settings.port}: {error.strerror}"
        ) from error


def _reload_on_sighup(models: LocalModelRegistry) -> None:
    """A signal handler may interrupt the holder of a lock, so a thread submits the reloads."""
    signals: SimpleQueue[int] = SimpleQueue()

    def submit_reloads() -> None:
        while signals.get():
            models.reload_changed_models()

    threading.Thread(target=submit_reloads, name="sighup", daemon=True).start()
    signal.signal(signal.SIGHUP, lambda signal_number, _: signals.put(signal_number))


def _start_listening(
    listener: socket.socket, settings: Settings, models: LocalModelRegistry, worker_count: int
) -> None:
    if hasattr(signal, "SIGHUP"):
        _reload_on_sighup(models)
    logs.log_uncaught_exceptions()
    gc.freeze()  # The objects created so far are permanent, so collections can skip them.
    with _translate_socket_errors(settings):
        listener.listen(_LISTEN_BACKLOG)
    host, port = listener.getsockname()[:2]
    logger.info(
        "serving %s at http://%s:%d (workers: %d, API key: %s)",
        ", ".join(map(describe_model, models.list_models())),
        f"[{host}]" if ":" in host else host,
        port,
        worker_count,
        "yes" if settings.api_key else "no",
    )

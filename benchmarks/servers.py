"""Starts a server, waits for its first detection, and reads its memory and CPU time."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import httpx
import psutil

from benchmarks import workloads
from benchmarks.baselines.config import BaselineConfig

type Framework = Literal["litserve_server", "mosec_server", "mosec_pipeline", "minimal_server"]
"""A module of `benchmarks.baselines`."""

_START_TIMEOUT_SECONDS = 300
_QUOTED_LOG_LINES = 20


@dataclass(frozen=True, kw_only=True)
class Server:
    """A running server, which leads its own process group."""

    process: psutil.Process
    port: int
    startup_seconds: float
    """The time from the start of the process to its first detection response."""

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def list_processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def get_memory_megabytes(self) -> float:
        """Return the sum of the processes' resident memory."""
        return self._sum_status_field("VmRSS:") / 1024

    def get_peak_memory_megabytes(self) -> float:
        """Return the sum of each process's peak resident memory since its start."""
        return self._sum_status_field("VmHWM:") / 1024

    def get_cpu_seconds(self) -> float:
        return float(sum(sum(process.cpu_times()[:2]) for process in self.list_processes()))

    def _sum_status_field(self, field: str) -> int:
        return sum(
            int(line.split()[1])
            for process in self.list_processes()
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
            if line.startswith(field)
        )


@contextmanager
def suspend_servers(servers: Sequence[Server]) -> Iterator[None]:
    """Keep `servers` from using any CPU time."""
    for server in servers:
        os.killpg(server.process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for server in servers:
            os.killpg(server.process.pid, signal.SIGCONT)


def run_yoloserve(
    model: Path | str, *options: str, prefix: Sequence[str] = (), checkout: Path | None = None
) -> AbstractContextManager[Server]:
    """Run `yoloserve serve`, optionally under the command `prefix` or from another `checkout`."""
    port = _find_free_port()
    arguments = ["-m", "yoloserve", "serve", str(model), "--port", str(port), *options]
    environment = {"PYTHONPATH": f"{checkout}/model:{checkout}/service"} if checkout else {}
    return _run_server([*prefix, sys.executable, *arguments], port, environment)


def run_workload(
    workload: str, *, prefix: Sequence[str] = (), checkout: Path | None = None
) -> AbstractContextManager[Server]:
    """Run yoloserve on a workload's model."""
    model = workloads.prepare_model(workload)
    options = workloads.get_serve_options(workload)
    return run_yoloserve(model, *options, prefix=prefix, checkout=checkout)


def run_baseline(
    framework: Framework, config: BaselineConfig, **variables: str
) -> AbstractContextManager[Server]:
    """Run a baseline server, with additional environment `variables`."""
    port = _find_free_port()
    environment = config.to_environment() | {
        "PORT": str(port),
        "MOSEC_ADDRESS": "127.0.0.1",
        "MOSEC_PORT": str(port),
        "MOSEC_TIMEOUT": "60000",
        "MOSEC_LOG_LEVEL": "error",
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [sys.executable, "-m", f"benchmarks.baselines.{framework}"]
    return _run_server(command, port, environment | variables)


def _find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def _run_server(command: list[str], port: int, environment: Mapping[str, str]) -> Iterator[Server]:
    image = workloads.list_images()[0].read_bytes()
    # The server's temporary files go in `directory`, since a killed server cannot delete them.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory,
        Path(directory, "log").open("w+") as log,
    ):
        start_time = time.monotonic()
        process = psutil.Popen(
            command,
            env={**os.environ, "TMPDIR": directory, **environment},
            stdout=subprocess.DEVNULL,
            stderr=log,
            start_new_session=True,
        )
        try:
            if not _wait_for_detection(process, port, image):
                lines = Path(log.name).read_text().splitlines()[-_QUOTED_LOG_LINES:]
                raise RuntimeError("\n".join([f"`{' '.join(command)}` did not start:", *lines]))
            yield Server(process=process, port=port, startup_seconds=time.monotonic() - start_time)
        finally:
            with suppress(psutil.NoSuchProcess):
                for child in process.children(recursive=True):  # Some lead their own groups.
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _wait_for_detection(process: psutil.Popen, port: int, image: bytes) -> bool:
    """Return whether the server responded to `image` before it exited or timed out."""
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    with httpx.Client(timeout=_START_TIMEOUT_SECONDS) as client:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.post(f"http://127.0.0.1:{port}/detect", content=image).is_success:
                    return True
            time.sleep(0.02)
    return False

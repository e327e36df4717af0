"""The memory and the latency of the server under its largest legal and illegal inputs."""

import http.client
import resource
import socket
import statistics
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks import servers
from benchmarks.memory_bounds import inputs
from benchmarks.memory_bounds.cgroup import MemoryCgroup, create_cgroup
from benchmarks.results import Row, record_table

_MEMORY_LIMIT_BYTES = 4 << 30
_DESCRIPTOR_LIMIT = 1024
_PHOTO_INTERVAL_SECONDS = 0.5
_PROBE_INTERVAL_SECONDS = 0.1
_CONNECT_INTERVAL_SECONDS = 0.005
_REPEAT_DELAY_SECONDS = 1
_STALL_SECONDS = 20
_ALONE_STALL_SECONDS = 5
_SOCKET_TIMEOUT_SECONDS = 90
_SCALING_REPEATS = 5
_NO_RESPONSE = "none"


class Part(StrEnum):
    TOGETHER = "together"
    ALONE = "alone"
    SCALING = "scaling"


def main(
    parts: Annotated[list[Part] | None, typer.Argument(help="By default, all.")] = None,
    seconds: int = 120,
) -> None:
    """Run two workers with default settings in a cgroup of 4 GiB."""
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    parts = parts or list(Part)
    if Part.TOGETHER in parts:
        _measure_together(seconds)
    if Part.ALONE in parts:
        record_table("memory-bounds/alone", list(map(_measure_alone, inputs.HEAVY_CASES)))
    if Part.SCALING in parts:
        record_table("memory-bounds/scaling", list(map(_measure_scaling, inputs.SCALING_CASES)))


def _measure_together(seconds: int) -> None:
    """Repeat all heavy cases at once, while other clients send photos and probes."""
    requests = [case.build_parts() for case in inputs.HEAVY_CASES]
    photo = inputs.encode_post("/detect", content=inputs.read_photo())
    probe = [b"GET /health/live HTTP/1.1\r\nHost: benchmark\r\n\r\n"]
    stop = threading.Event()

    def repeat_case(case: inputs.Case, parts: Sequence[bytes]) -> list[str]:
        statuses = []
        while not stop.wait(_REPEAT_DELAY_SECONDS):
            latest = _run_case(server.port, case, parts, stop, _STALL_SECONDS)
            if not stop.is_set():  # The end of the run interrupts the last request.
                statuses += latest
        return statuses

    with ThreadPoolExecutor(len(requests) + 2) as pool, _run_server() as (server, cgroup):
        process_ids = {process.pid for process in server.list_processes()}
        heavy_results = pool.map(repeat_case, inputs.HEAVY_CASES, requests)
        try:
            photos = pool.submit(
                _send_at_rate, server.port, photo, _PHOTO_INTERVAL_SECONDS, seconds
            )
            probes = pool.submit(
                _send_at_rate, server.port, probe, _PROBE_INTERVAL_SECONDS, seconds
            )
            latencies = [
                {"Request": "dog.jpg to `/detect`", **photos.result()},
                {"Request": "`/health/live`", **probes.result()},
            ]
        finally:
            stop.set()
        survival = {
            "Peak memory of the cgroup (MiB)": cgroup.read_peak_bytes() / inputs.MEBIBYTE,
            "OOM kills": cgroup.read_oom_kill_count(),
            "Processes lost": len(process_ids - {item.pid for item in server.list_processes()}),
        }
    for case, statuses in zip(inputs.HEAVY_CASES, heavy_results, strict=True):
        print(f"{case.name}: {_format_statuses(statuses)}")
    record_table("memory-bounds/latency", latencies)
    record_table("memory-bounds/memory", [survival])


def _measure_alone(case: inputs.Case) -> Row:
    parts = case.build_parts()
    with _run_server() as (server, _):
        start_megabytes = _reset_peak_memory(server)
        statuses = _run_case(server.port, case, parts, threading.Event(), _ALONE_STALL_SECONDS)
        growth = server.get_peak_memory_megabytes() - start_megabytes
    return {"Input": case.name, "Status": _format_statuses(statuses), "Memory growth (MiB)": growth}


def _measure_scaling(name: str) -> Row:
    row: dict[str, str | float] = {"Usual request": name}
    with _run_server() as (server, _):
        start_megabytes = _reset_peak_memory(server)
        for factor in (1, 10):
            parts = inputs.SCALING_CASES[name](factor)
            durations = []
            for _repeat in range(_SCALING_REPEATS):
                start_time = time.monotonic()
                if (status := _send_request(server.port, parts)) != "200":
                    raise RuntimeError(f"{name} at {factor} times its size got status {status}")
                durations.append(time.monotonic() - start_time)
            row[f"{factor}x (ms)"] = 1000 * statistics.median(durations)
            row[f"{factor}x (MiB)"] = server.get_peak_memory_megabytes() - start_megabytes
    return row


@contextmanager
def _run_server() -> Iterator[tuple[servers.Server, MemoryCgroup]]:
    with create_cgroup(_MEMORY_LIMIT_BYTES) as cgroup:
        prefix = cgroup.get_command_prefix(_DESCRIPTOR_LIMIT)
        with servers.run_yoloserve("starter", "--workers", "2", prefix=prefix) as server:
            yield server, cgroup


def _reset_peak_memory(server: servers.Server) -> float:
    for process in server.list_processes():
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    return server.get_memory_megabytes()


def _run_case(
    port: int, case: inputs.Case, parts: Sequence[bytes], stop: threading.Event, stall_seconds: int
) -> list[str]:
    """Return the statuses of the responses that the case reads."""
    if case.reads_response:
        return [_send_request(port, parts) for _ in range(case.connection_count)]
    with ExitStack() as stack:
        for _ in range(case.connection_count):
            if stop.wait(_CONNECT_INTERVAL_SECONDS):
                break
            with suppress(OSError):
                connection = stack.enter_context(_open_connection(port))
                for part in parts:
                    connection.sendall(part)
        stop.wait(stall_seconds)
    return []


def _open_connection(port: int) -> socket.socket:
    return socket.create_connection(("127.0.0.1", port), _SOCKET_TIMEOUT_SECONDS)


def _send_request(port: int, parts: Sequence[bytes]) -> str:
    """Send all `parts` on a new connection, read the whole response, and return its status."""
    try:
        with _open_connection(port) as connection:
            with suppress(ConnectionError):  # The server may respond early, and then disconnect.
                for part in parts:
                    connection.sendall(part)
            with http.client.HTTPResponse(connection) as response:
                response.begin()
                response.read()
                return str(response.status)
    except OSError, http.client.HTTPException:
        return _NO_RESPONSE


def _send_at_rate(port: int, parts: Sequence[bytes], interval: float, seconds: int) -> Row:
    """An open loop: each latency counts from the time at which the request was due."""

    def time_request(due_time: float) -> tuple[str, float]:
        return _send_request(port, parts), 1000 * (time.monotonic() - due_time)

    futures = []
    with ThreadPoolExecutor(256) as pool:
        for due_time in time.monotonic() + np.arange(0, seconds, interval):
            time.sleep(max(due_time - time.monotonic(), 0))
            futures.append(pool.submit(time_request, due_time))
    statuses, latencies = zip(*(future.result() for future in futures), strict=True)
    return {
        "Status": _format_statuses(statuses),
        "Median (ms)": float(np.median(latencies)),
        "p99 (ms)": float(np.quantile(latencies, 0.99)),
        "Maximum (ms)": float(max(latencies)),
    }


def _format_statuses(statuses: Iterable[str]) -> str:
    counts = sorted(Counter(statuses).items())
    return ", ".join(status if n == 1 else f"{status} ({n:,} times)" for status, n in counts)


if __name__ == "__main__":
    typer.run(main)

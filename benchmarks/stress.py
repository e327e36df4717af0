"""The server under overload, with oversized requests, and under sustained load."""

import asyncio
import io
import shlex
import socket
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import httpx
import numpy as np
import typer
import uvloop
from PIL import Image

from benchmarks import request_bodies, servers, workloads
from benchmarks.load import (
    Response,
    TimedResponse,
    encode_detect_requests,
    encode_request,
    run_closed_loop,
    run_open_loop,
    schedule_arrivals,
)
from benchmarks.results import Row, record_table

app = typer.Typer(help=__doc__, add_completion=False)

_OVERLOAD_FACTOR = 10
_PROBES_PER_SECOND = 10
_MEGABYTE = 1 << 20
_BODY_MEGABYTES = 1024
_STATUS_LINE_PREFIX = b"HTTP/1.1 "


@app.command("overload")
def measure_overload(
    workload: str = "yolov3",
    seconds: int = 120,
    capacity_seconds: int = 8,
    image_count: Annotated[int | None, typer.Option(help="By default, all images.")] = None,
    under: Annotated[str, typer.Option(help="A command that runs the server in a cgroup.")] = "",
) -> None:
    """Ten times capacity, while a probe requests `/health/live`."""
    images = workloads.list_images()[:image_count]
    requests = encode_detect_requests(images)
    with servers.run_workload(workload, prefix=shlex.split(under)) as server:
        with httpx.Client(base_url=server.url, timeout=60) as client:
            expected = [client.post("/detect", content=path.read_bytes()) for path in images]
        capacity = max(run_closed_loop(server, images, capacity_seconds).rate for _ in range(2))
        arrival_times = schedule_arrivals(_OVERLOAD_FACTOR * capacity, seconds)
        probe_times = schedule_arrivals(_PROBES_PER_SECOND, seconds)

        async def send_both() -> tuple[list[TimedResponse], list[TimedResponse]]:
            return await asyncio.gather(
                run_open_loop(server.port, requests, arrival_times),
                run_open_loop(server.port, [encode_request("GET", "/health/live")], probe_times),
            )

        responses, probes = uvloop.run(send_both())
        peak_megabytes = server.get_peak_memory_megabytes()
    kinds = [
        _classify_response(item.response, expected[index % len(images)].content)
        for index, item in enumerate(responses)
    ]
    counts = Counter(kinds)
    timely_count = sum(
        kind == "correct" and item.completion_time <= seconds
        for kind, item in zip(kinds, responses, strict=True)
    )
    figures = {
        "Capacity (images/s)": capacity,
        "Goodput (images/s)": timely_count / seconds,
        "Correct responses": counts["correct"],
        "503 with Retry-After": counts["rejected"],
        "Other responses": counts["other"],
        "p99 of a 503 (ms)": _compute_p99([r for r in responses if r.response.status == 503]),
        "p99 of a probe (ms)": _compute_p99(probes),
        "Failed probes": sum(probe.response.status != 200 for probe in probes),
        "Peak memory (MB)": peak_megabytes,
    }
    record_table("overload", [{"Measure": name, "Value": value} for name, value in figures.items()])


@app.command("oversize")
def measure_oversize() -> None:
    """A 30000x30000 PNG, and a body of 1 GB with and without a Content-Length."""
    Image.new("1", (30_000, 30_000)).save(png := io.BytesIO(), "PNG")
    head = b"POST /detect HTTP/1.1\r\nHost: benchmark\r\n"
    block = bytes(_MEGABYTE)
    chunk = b"%x\r\n%s\r\n" % (len(block), block)
    length_header = b"Content-Length: %d\r\n\r\n" % (_BODY_MEGABYTES * _MEGABYTE)
    cases = {
        "30000x30000 PNG": [encode_request("POST", "/detect", png.getvalue())],
        "1 GB": [head + length_header, *[block] * _BODY_MEGABYTES],
        "1 GB, chunked": [head + b"Transfer-Encoding: chunked\r\n\r\n", *[chunk] * _BODY_MEGABYTES],
    }
    with servers.run_workload("tiny") as server:
        rows = [{"Request": name, **_send_parts(server, parts)} for name, parts in cases.items()]
    record_table("oversize", rows)


@app.command("soak")
def measure_soak(
    workload: str = "yolov3", periods: int = 10, period_seconds: int = 60, idle_seconds: int = 30
) -> None:
    """Memory after each period of mixed input shapes, and then the CPU use when idle."""
    bodies = [
        *request_bodies.prepare_bodies("mixed aspect ratios"),
        *request_bodies.prepare_bodies("1080p JPEG"),
    ]
    connection_counts = (16, 1, 4)
    with servers.run_workload(workload) as server:
        ready_megabytes = server.get_memory_megabytes()
        megabytes = []
        for _ in range(periods):
            for count in connection_counts:
                run_closed_loop(server, bodies, period_seconds // len(connection_counts), count)
            megabytes.append(server.get_memory_megabytes())
            print(f"period {len(megabytes)}: {megabytes[-1]:.0f} MB", flush=True)
        start_cpu_seconds = server.get_cpu_seconds()
        time.sleep(idle_seconds)
        row = {
            "When ready (MB)": ready_megabytes,
            "After the first period (MB)": megabytes[0],
            "After the last (MB)": megabytes[-1],
            "Peak (MB)": server.get_peak_memory_megabytes(),
            "Idle CPU (%)": 100 * (server.get_cpu_seconds() - start_cpu_seconds) / idle_seconds,
        }
    record_table("soak", [row])


def _classify_response(response: Response, expected_body: bytes) -> str:
    if response.status == 200 and response.body == expected_body:
        return "correct"
    return "rejected" if response.status == 503 and b"retry-after" in response.head else "other"


def _compute_p99(responses: Sequence[TimedResponse]) -> float | None:
    return float(np.quantile([item.latency_ms for item in responses], 0.99)) if responses else None


def _send_parts(server: servers.Server, parts: Sequence[bytes]) -> Row:
    """Send all `parts` of a request, even after its response, until the server disconnects."""
    start_megabytes = server.get_memory_megabytes()
    peak_megabytes = start_megabytes
    status_length = len(_STATUS_LINE_PREFIX) + 3
    status_line = b""
    start_time = time.monotonic()
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        with suppress(ConnectionError):
            for part in parts:
                connection.sendall(part)
                peak_megabytes = max(peak_megabytes, server.get_memory_megabytes())
                if not status_line:
                    with suppress(BlockingIOError):
                        status_line = connection.recv(status_length, socket.MSG_DONTWAIT)
                        response_time = time.monotonic()
        if not status_line:
            status_line = connection.recv(status_length)
            response_time = time.monotonic()
    return {
        "Status": int(status_line.removeprefix(_STATUS_LINE_PREFIX)),
        "Response time (ms)": 1000 * (response_time - start_time),
        "Memory growth (MB)": max(peak_megabytes, server.get_memory_megabytes()) - start_megabytes,
    }


if __name__ == "__main__":
    app()

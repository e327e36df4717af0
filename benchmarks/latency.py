"""Tail latency on a CPU: against an ideal queue, and when an image has a new input shape."""

import asyncio
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import typer
import uvloop
from PIL import Image

from benchmarks import servers, workloads
from benchmarks.load import (
    TimedResponse,
    encode_detect_requests,
    encode_request,
    run_closed_loop,
    run_open_loop,
    schedule_arrivals,
)
from benchmarks.queueing import extract_tasks, simulate_fifo_queue
from benchmarks.results import Row, record_table
from yolomodel import hardware

app = typer.Typer(help=__doc__, add_completion=False)

_LANDSCAPE_SIZES = [(416, height) for height in range(224, 416, 32)]
_NEW_SIZES = [*_LANDSCAPE_SIZES, *(size[::-1] for size in _LANDSCAPE_SIZES)]
_BACKGROUND_LOAD = 0.4


@app.command("tail")
def measure_tail(
    workload: str = "tiny",
    seconds: int = 30,
    load: Annotated[float, typer.Option(help="The fraction of capacity to offer.")] = 0.8,
    capacity_seconds: Annotated[int, typer.Option(help="For warm-up, and for capacity.")] = 5,
    trace: Annotated[Path | None, typer.Option(help="A JSON file for every request.")] = None,
) -> None:
    """Latency with constant and with Poisson arrivals, against an ideal FIFO queue."""
    images = workloads.list_images()
    requests = encode_detect_requests(images)
    rows = []
    traces = {}
    with servers.run_workload(workload) as server:
        run_closed_loop(server, images, capacity_seconds)
        for name in ("constant", "Poisson"):
            rate = load * run_closed_loop(server, images, capacity_seconds).rate
            arrival_times = schedule_arrivals(rate, seconds, is_poisson=name == "Poisson")
            responses = uvloop.run(run_open_loop(server.port, requests, arrival_times))
            _check_statuses(responses)
            rows.append({"Arrivals": name, "Requests/s": rate, **_compare_with_ideal(responses)})
            traces[name] = {
                "tasks": extract_tasks(responses, hardware.get_cpu_count()),
                "latencies_ms": [item.latency_ms for item in responses],
            }
    if trace:
        trace.write_bytes(msgspec.json.encode(traces))
    record_table("tail", rows)


@app.command("new-shape")
def measure_new_shape(
    workload: str = "tiny",
    interval: Annotated[float, typer.Option(help="Seconds between two new shapes.")] = 0.5,
) -> None:
    """The latency of steady requests while each input shape arrives, and when it arrives again."""
    background_image = workloads.list_images()[0]
    shape_requests = [_encode_resized(background_image, size) for size in _NEW_SIZES]
    seconds = (len(shape_requests) + 1) * interval
    shape_times = [interval * (index + 1) for index in range(len(shape_requests))]
    rows = []
    with servers.run_workload(workload) as server:
        rate = _BACKGROUND_LOAD * run_closed_loop(server, [background_image], 2).rate
        background_requests = encode_detect_requests([background_image])

        async def send_both() -> tuple[list[TimedResponse], list[TimedResponse]]:
            return await asyncio.gather(
                run_open_loop(server.port, shape_requests, shape_times),
                run_open_loop(server.port, background_requests, schedule_arrivals(rate, seconds)),
            )

        for name in ("first", "second"):
            shapes, others = uvloop.run(send_both())
            _check_statuses([*shapes, *others])
            rows.append(
                {
                    "Image of its shape": name,
                    "Its median latency (ms)": np.median([item.latency_ms for item in shapes]),
                    "Its maximum (ms)": max(item.latency_ms for item in shapes),
                    "Others' median (ms)": np.median([item.latency_ms for item in others]),
                    "Others' maximum (ms)": max(item.latency_ms for item in others),
                }
            )
    record_table("new-shape", rows)


def _compare_with_ideal(responses: Sequence[TimedResponse]) -> Row:
    tasks = extract_tasks(responses, hardware.get_cpu_count())
    executor_count = hardware.get_cpu_count()
    median, p99 = np.quantile([item.latency_ms for item in responses], (0.5, 0.99))
    ideal_latencies = simulate_fifo_queue(tasks, executor_count)
    ideal_median, ideal_p99 = 1000 * np.quantile(ideal_latencies, (0.5, 0.99))
    busy_seconds = sum(task.service_seconds for task in tasks)
    return {
        "Median (ms)": median,
        "p99 (ms)": p99,
        "Ideal median (ms)": ideal_median,
        "Ideal p99 (ms)": ideal_p99,
        "p99 ratio": p99 / ideal_p99,
        "Ideal utilization": busy_seconds / executor_count / tasks[-1].arrival_time,
    }


def _check_statuses(responses: Sequence[TimedResponse]) -> None:
    if count := sum(item.response.status != 200 for item in responses):
        raise RuntimeError(f"{count} requests were rejected, which would lower the quantiles")


def _encode_resized(path: Path, size: tuple[int, int]) -> bytes:
    with Image.open(path) as image:
        image.convert("RGB").resize(size).save(output := io.BytesIO(), "JPEG")
    return encode_request("POST", "/detect", output.getvalue())


if __name__ == "__main__":
    app()

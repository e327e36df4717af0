"""Three models in one server, against one server for each: throughput, memory and isolation."""

import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import typer

from benchmarks import servers, workloads
from benchmarks.load import run_closed_loop
from benchmarks.results import Row, record_table

_WORKLOADS_BY_NAME = {"busy": "tiny", "other": "starter", "idle": "tiny"}
_WARM_UP_SECONDS = 2
_LONE_REQUEST_INTERVAL_SECONDS = 0.05


def compare_throughput(
    combined: servers.Server, single: servers.Server, seconds: int, rounds: int
) -> Row:
    """Load the default model of each server in turn, and reverse the order in every other round."""
    images = workloads.list_images()
    pair = (combined, single)
    rates = np.empty((rounds, 2))
    for server in pair:
        run_closed_loop(server, images, _WARM_UP_SECONDS)
    for round_index in range(rounds):
        for index in (1, 0) if round_index % 2 else (0, 1):
            rates[round_index, index] = run_closed_loop(pair[index], images, seconds).rate
    ratios = rates[:, 0] / rates[:, 1]
    return {
        "One of three models (images/s)": np.median(rates[:, 0]),
        "Alone (images/s)": np.median(rates[:, 1]),
        "Median ratio": np.median(ratios),
        "Range of ratios": f"{ratios.min():.2f} to {ratios.max():.2f}",
    }


def measure_footprint(title: str, group: Sequence[servers.Server], seconds: int) -> Row:
    """Return the memory of idle servers, and their CPU time over `seconds`."""
    start_cpu_seconds = sum(server.get_cpu_seconds() for server in group)
    time.sleep(seconds)
    cpu_seconds = sum(server.get_cpu_seconds() for server in group) - start_cpu_seconds
    processes = [process for server in group for process in server.list_processes()]
    return {
        "Deployment": title,
        "Resident memory (MB)": sum(server.get_memory_megabytes() for server in group),
        "Private memory (MB)": sum(item.memory_full_info().uss for item in processes) / 2**20,
        "Idle CPU (% of a core)": 100 * cpu_seconds / seconds,
    }


def measure_isolation(server: servers.Server, seconds: int) -> list[Row]:
    """Send one request at a time to `other`, without and with a closed loop on `busy`."""
    images = workloads.list_images()
    rows = [_summarize_timings("other, idle server", _time_requests(server, "other", images, 2))]
    with ThreadPoolExecutor(2) as pool:
        load = pool.submit(run_closed_loop, server, images, seconds + 2, 64)
        time.sleep(1)
        busy_timings = pool.submit(_time_requests, server, "busy", images, seconds)
        other_timings = _time_requests(server, "other", images, seconds)
        load.result()
    rows.append(_summarize_timings("other, while busy is saturated", other_timings))
    rows.append(_summarize_timings("busy, saturated", busy_timings.result()))
    return rows


def _time_requests(
    server: servers.Server, model_name: str, images: Sequence[Path], seconds: int
) -> list[dict[str, float]]:
    """Return each response's `Server-Timing` durations, in milliseconds by stage."""
    timings: list[dict[str, float]] = []
    deadline = time.monotonic() + seconds
    with httpx.Client(base_url=server.url, params={"model": model_name}, timeout=60) as client:
        while time.monotonic() < deadline:
            image = images[len(timings) % len(images)].read_bytes()
            header = (
                client.post("/detect", content=image).raise_for_status().headers["server-timing"]
            )
            timings.append(
                {stage: float(ms) for stage, ms in re.findall(r"(\w+);dur=([\d.]+)", header)}
            )
            time.sleep(_LONE_REQUEST_INTERVAL_SECONDS)
    return timings


def _summarize_timings(title: str, timings: Sequence[dict[str, float]]) -> Row:
    return {
        "Requests to": title,
        "Count": len(timings),
        "Median wait (ms)": np.median([timing["queue"] for timing in timings]),
        "Longest wait (ms)": max(timing["queue"] for timing in timings),
        "Median batch (ms)": np.median([timing["inference"] for timing in timings]),
        "Median total (ms)": np.median([timing["total"] for timing in timings]),
    }


def main(seconds: int = 5, rounds: int = 4) -> None:
    """Compare one server of three models with three servers of one."""
    entries = [
        f"{name}={workloads.prepare_model(workload)}"
        for name, workload in _WORKLOADS_BY_NAME.items()
    ]
    with ExitStack() as stack:
        combined = stack.enter_context(servers.run_yoloserve(*entries))
        singles = [stack.enter_context(servers.run_yoloserve(entry)) for entry in entries]
        throughput = compare_throughput(combined, singles[0], seconds, rounds)
        footprints = [
            measure_footprint("One server, three models", [combined], seconds),
            measure_footprint("Three servers", singles, seconds),
            measure_footprint("One server, one model", singles[:1], seconds),
        ]
        isolation = measure_isolation(combined, 2 * seconds)
    record_table("multi_model/throughput", [throughput])
    record_table("multi_model/footprint", footprints)
    record_table("multi_model/isolation", isolation)


if __name__ == "__main__":
    typer.run(main)

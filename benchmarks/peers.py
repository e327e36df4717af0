"""yoloserve against LitServe and Mosec: throughput, single-client latency and peak memory.

Each peer first gets the best of several settings. Then all servers take turns, and medians count.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Annotated

import typer

from benchmarks import servers, workloads
from benchmarks.baselines.config import BaselineConfig, Runtime
from benchmarks.load import LoadStatistics, run_closed_loop
from benchmarks.results import Row, record_table
from benchmarks.servers import Framework, Server
from yolomodel import hardware

YOLOSERVE = "yoloserve"
OUR_INT8 = "Mosec + our int8"
OUR_FP16 = "Mosec + our fp16"
TUNED_MALLOC = "Mosec + tuned malloc"
MINIMAL_SERVER = "Minimal server"
REFERENCE_SERVERS = (OUR_INT8, OUR_FP16, TUNED_MALLOC, MINIMAL_SERVER)
"""These are not peers. They show the source of a speedup, and its upper bound."""
RATE_COLUMN = "Images/s"

# Without these, glibc returns a peer's float arrays to the kernel after each image.
_MALLOC_VARIABLES = {
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
}
# Depending on its heap layout, a start of Mosec may be a third slower on the overhead workload.
_MOSEC_START_COUNT = 3

type Launchers = dict[str, Callable[[], AbstractContextManager[Server]]]
"""Maps a description of each setting to a function that starts the server with it."""


@dataclass(frozen=True, kw_only=True)
class _Finalist:
    """One server's best settings for throughput and for latency, which may differ."""

    settings: str
    throughput_server: Server
    latency_server: Server


def _list_settings(workload: str, *, has_gpu: bool) -> list[dict[str, int]]:
    cpu_count = hardware.get_cpu_count()
    if has_gpu:
        batching_workers = cpu_count - 2 if workload == "overhead" else cpu_count // 2
        return [
            {"worker_count": cpu_count // 2},
            {"worker_count": batching_workers, "batch_size": 8},
        ]
    if workload == "overhead":
        return [{"worker_count": cpu_count}, {"worker_count": cpu_count, "batch_size": 4}]
    return [{"worker_count": cpu_count}, {"worker_count": 1, "thread_count": cpu_count}]


def _list_launchers(workload: str, *, has_gpu: bool, references: bool) -> dict[str, Launchers]:
    """Return each server's launchers. Their models are built now, before any measurement."""

    def make_launchers(
        framework: Framework,
        runtime: Runtime,
        variant: workloads.Variant = "stock",
        **variables: str,
    ) -> Launchers:
        model = workloads.prepare_model(workload, variant)
        configs = [
            BaselineConfig(model=model, variant=variant, runtime=runtime, **settings)
            for settings in _list_settings(workload, has_gpu=has_gpu)
        ]
        return {
            config.describe(): partial(servers.run_baseline, framework, config, **variables)
            for config in (configs[:1] if framework == "minimal_server" else configs)
        }

    runtime: Runtime = "cuda" if has_gpu else "onnxruntime"
    our_settings = " ".join(workloads.get_serve_options(workload)) or "defaults"
    launchers: dict[str, Launchers] = {
        YOLOSERVE: {our_settings: partial(servers.run_workload, workload)},
        "LitServe + ONNX Runtime": make_launchers("litserve_server", runtime),
    }
    if has_gpu:
        launchers["Mosec + ONNX Runtime"] = make_launchers("mosec_server", runtime)
    elif workload == "overhead":
        launchers["Mosec + ONNX Runtime"] = {
            f"{settings}, start {index + 1}": launch
            for settings, launch in make_launchers("mosec_server", runtime).items()
            for index in range(_MOSEC_START_COUNT)
        }
        launchers[MINIMAL_SERVER] = make_launchers("minimal_server", runtime, "default")
    else:
        launchers["Mosec + OpenVINO"] = make_launchers("mosec_server", "openvino")
    if not references:
        return launchers
    if workload == "overhead":
        launchers[TUNED_MALLOC] = make_launchers(
            "mosec_server", runtime, "stock", **_MALLOC_VARIABLES
        )
    elif has_gpu:
        launchers[OUR_FP16] = make_launchers("mosec_server", "cuda", "fp16")
    else:
        launchers[OUR_INT8] = make_launchers("mosec_server", "openvino", "int8")
    return launchers


class _Comparison:
    """Measures one running server at a time, with all other baselines suspended."""

    def __init__(self, stack: ExitStack, connection_count: int, seconds: int) -> None:
        self._stack = stack
        self._connection_count = connection_count
        self._seconds = seconds
        self._trial_seconds = max(seconds // 3, 2)
        self._images = workloads.list_images()
        self._baselines: list[Server] = []

    def select_settings(self, name: str, launchers: Launchers) -> _Finalist:
        running = {}
        rates = {}
        latencies = {}
        for settings, launch in launchers.items():
            with servers.suspend_servers(self._baselines):
                server = running[settings] = self._stack.enter_context(launch())
            if name != YOLOSERVE:
                self._baselines.append(server)
            self._run_load(server, self._trial_seconds, self._connection_count)  # Warm-up.
            if len(launchers) == 1:
                return _Finalist(settings=settings, throughput_server=server, latency_server=server)
            rates[settings] = self._run_load(
                server, self._trial_seconds, self._connection_count
            ).rate
            # wrk reports 0 if no request has completed.
            latencies[settings] = self._run_load(server, 1, 1).median_ms or math.inf
            print(f"{name}, {settings}: {rates[settings]:.1f}/s, {latencies[settings]:.1f} ms")
        best_settings = max(rates, key=rates.__getitem__)
        return _Finalist(
            settings=best_settings,
            throughput_server=running[best_settings],
            latency_server=running[min(latencies, key=latencies.__getitem__)],
        )

    def measure_rate(self, finalist: _Finalist) -> float:
        return self._run_load(
            finalist.throughput_server, self._seconds, self._connection_count
        ).rate

    def measure_latency(self, finalist: _Finalist) -> float:
        return self._run_load(finalist.latency_server, self._trial_seconds, 1).median_ms

    def _run_load(self, server: Server, seconds: int, connection_count: int) -> LoadStatistics:
        # An idle LitServe uses a quarter of a core to poll for batches.
        with servers.suspend_servers([other for other in self._baselines if other is not server]):
            return run_closed_loop(server, self._images, seconds, connection_count)


def compare_servers(
    workload: str, launchers: dict[str, Launchers], connection_count: int, seconds: int, rounds: int
) -> list[Row]:
    """Return one row for each server."""
    rates = defaultdict(list)
    latencies = defaultdict(list)
    with ExitStack() as stack:
        comparison = _Comparison(stack, connection_count, seconds)
        finalists = {name: comparison.select_settings(name, launchers[name]) for name in launchers}
        for _ in range(rounds):
            for name, finalist in finalists.items():
                rates[name].append(comparison.measure_rate(finalist))
                latencies[name].append(comparison.measure_latency(finalist))
        peer_names = finalists.keys() - {YOLOSERVE, *REFERENCE_SERVERS}
        best_peer_rate = max(median(rates[name]) for name in peer_names)
        return [
            {
                workloads.WORKLOAD_TITLES[workload]: name,
                RATE_COLUMN: median(rates[name]),
                "Ratio to fastest peer": median(rates[name]) / best_peer_rate,
                "Latency, one client (ms)": median(latencies[name]),
                "Peak memory (MB)": finalist.throughput_server.get_peak_memory_megabytes(),
                "Settings": finalist.settings,
            }
            for name, finalist in finalists.items()
        ]


def main(
    workload: Annotated[list[str] | None, typer.Argument(help="By default, all three.")] = None,
    connections: Annotated[int | None, typer.Option(help="16, or 256 on a GPU.")] = None,
    seconds: int = 10,
    rounds: int = 3,
    references: Annotated[
        bool, typer.Option(help="Also run Mosec with our graph, or with a tuned malloc.")
    ] = True,
) -> None:
    """Measure yoloserve and its peers side by side, on a GPU if there is one."""
    has_gpu = hardware.get_gpu_count() > 0
    connection_count = connections or (256 if has_gpu else 16)
    for name in workload or workloads.WORKLOAD_TITLES:
        launchers = _list_launchers(name, has_gpu=has_gpu, references=references)
        rows = compare_servers(name, launchers, connection_count, seconds, rounds)
        record_table(f"peers/{name}", rows)


if __name__ == "__main__":
    typer.run(main)

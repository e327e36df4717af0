"""Throughput, single-client latency, startup time and GPU memory, for yoloserve and its peer."""

from contextlib import AbstractContextManager

from benchmarks import servers, workloads
from benchmarks.baselines.config import BaselineConfig
from benchmarks.load import run_closed_loop
from benchmarks.results import Row
from benchmarks.verify_gpu.matching import VerificationError
from benchmarks.verify_gpu.plan import Plan
from yolomodel import hardware


class SpeedComparison:
    """Measures one server at a time, and collects a row for each."""

    def __init__(self, plan: Plan) -> None:
        self.rows: list[Row] = []
        self._plan = plan
        self._idle_gpu_megabytes = _read_gpu_megabytes()
        self._our_rate: float | None = None

    def measure_yoloserve(self) -> str:
        model = workloads.prepare_model(self._plan.speed_workload)
        launcher = servers.run_yoloserve(model, "--device", self._plan.device)
        self._our_rate, summary = self._measure_server("yoloserve", launcher)
        return summary

    def measure_peer(self, settings: dict[str, int]) -> str:
        config = BaselineConfig(
            model=workloads.prepare_model(self._plan.speed_workload, "fp16"),
            variant="fp16",
            runtime=self._plan.peer_runtime,
            **settings,
        )
        launcher = servers.run_baseline("mosec_pipeline", config)
        rate, summary = self._measure_server(describe_peer(settings), launcher)
        if self._our_rate is None:
            return summary
        return f"{summary}; yoloserve has {self._our_rate / rate:.2f}x its throughput"

    def _measure_server(
        self, name: str, launcher: AbstractContextManager[servers.Server]
    ) -> tuple[float, str]:
        """Add a row. Return the server's throughput, and a summary."""
        plan = self._plan
        images = workloads.list_images()
        with launcher as server:
            if plan.warm_up_seconds:
                run_closed_loop(server, images, plan.warm_up_seconds, plan.connection_count)
            rate = run_closed_loop(server, images, plan.seconds, plan.connection_count).rate
            latency_ms = run_closed_loop(server, images, plan.seconds // 2, 1).median_ms
            gpu_megabytes = _read_gpu_megabytes() - self._idle_gpu_megabytes
        if not rate:
            raise VerificationError(f"{name} completed no request in {plan.seconds} s")
        self.rows.append(
            {
                workloads.WORKLOAD_TITLES[plan.speed_workload]: name,
                "Images/s": rate,
                "Latency, one client (ms)": latency_ms,
                "Time to ready (s)": server.startup_seconds,
                "GPU memory (MB)": gpu_megabytes or None,
            }
        )
        return rate, (
            f"{rate:,.0f} images/s, {latency_ms:.1f} ms for one client, "
            f"ready in {server.startup_seconds:.1f} s"
        )


def describe_peer(settings: dict[str, int]) -> str:
    return "Mosec pipeline, {worker_count} inference workers, batch {batch_size}".format(**settings)


def _read_gpu_megabytes() -> float:
    return sum(stats.memory_used_bytes for stats in hardware.read_gpu_stats()) / (1 << 20)

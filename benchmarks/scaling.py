"""Where an event loop and the engine process saturate, and how threads follow a CPU quota."""

import shlex

import typer

from benchmarks import servers, workloads
from benchmarks.load import run_closed_loop
from benchmarks.results import Row, record_table
from yolomodel import hardware

app = typer.Typer(help=__doc__, add_completion=False)

_CONNECTIONS_PER_CORE = 8
_BUSY_THREAD_UTILIZATION = 0.2


@app.command("workers")
def measure_workers(seconds: int = 10) -> None:
    """The overhead workload in one process, and with increasing numbers of workers."""
    cpu_count = hardware.get_cpu_count()
    worker_counts = sorted({cpu_count, *(1 << power for power in range(cpu_count.bit_length()))})
    record_table("scaling/workers", [_measure_worker_count(n, seconds) for n in worker_counts])


@app.command("quota")
def measure_quota(under: str, workload: str = "tiny", seconds: int = 5) -> None:
    """Busy threads, with no limit and `under` a command that sets a CPU quota.

    The command must expose the quota at /sys/fs/cgroup, as a container does.
    """
    rows: list[Row] = []
    for prefix in ([], shlex.split(under)):
        with servers.run_workload(workload, prefix=prefix) as server:
            run_closed_loop(server, workloads.list_images(), seconds)
            rate, utilizations = _measure_threads(server, seconds, connection_count=16)
        rows.append(
            {
                "CPU limit": "quota" if prefix else "none",
                "Images/s": rate,
                "Threads": len(utilizations),
                "Busy threads": sum(u > _BUSY_THREAD_UTILIZATION for u in utilizations.values()),
            }
        )
    record_table("scaling/quota", rows)


def _measure_worker_count(worker_count: int, seconds: int) -> Row:
    connection_count = _CONNECTIONS_PER_CORE * hardware.get_cpu_count()
    model = workloads.prepare_model("overhead")
    with servers.run_yoloserve(model, "--workers", str(worker_count)) as server:
        run_closed_loop(server, workloads.list_images(), 2, connection_count)
        rate, utilizations = _measure_threads(server, seconds, connection_count)
        workers = server.list_processes()[1:] or [server.process]
        # An event loop runs on the main thread, whose id is that of its process.
        loop_cores = sum(utilizations[worker.pid] for worker in workers)
        engine_cores = sum(utilizations.get(thread.id, 0) for thread in server.process.threads())
        return {
            "Workers": worker_count,
            "Images/s": rate,
            "Busy cores": sum(utilizations.values()),
            "Event loop (images per CPU second)": rate / loop_cores,
            "Engine process (images per CPU second)": (
                rate / engine_cores if worker_count > 1 else None
            ),
            "Memory (MB)": server.get_memory_megabytes(),
        }


def _measure_threads(
    server: servers.Server, seconds: int, connection_count: int
) -> tuple[float, dict[int, float]]:
    """Return the throughput, and the fraction of a core that each thread used, by thread id."""
    start_seconds = _get_thread_seconds(server)
    rate = run_closed_loop(server, workloads.list_images(), seconds, connection_count).rate
    return rate, {
        thread_id: (end_seconds - start_seconds.get(thread_id, 0)) / seconds
        for thread_id, end_seconds in _get_thread_seconds(server).items()
    }


def _get_thread_seconds(server: servers.Server) -> dict[int, float]:
    threads = (thread for process in server.list_processes() for thread in process.threads())
    return {thread.id: thread.user_time + thread.system_time for thread in threads}


if __name__ == "__main__":
    app()

"""The CPUs and NVIDIA GPUs that this process may use."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import pynvml


@cache
def get_cpu_count() -> int:
    """Return the number of usable cores, within the affinity mask and the cgroup's CPU quota."""
    import joblib  # It is slow to import, and worker processes never call this function.

    return int(joblib.cpu_count())


def enable_batch_scheduling() -> None:
    """Stop this thread, and the threads that it starts, from preempting others on wake-up.

    Work then accumulates between threads, and CPU caches stay warm.
    """
    if hasattr(os, "SCHED_BATCH"):
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


@dataclass(frozen=True, kw_only=True)
class GpuStats:
    """The state of one GPU, summed over all processes that use it."""

    memory_used_bytes: int
    memory_total_bytes: int
    utilization_ratio: float


def get_gpu_count() -> int:
    """Return the number of visible GPUs, whether or not the CUDA libraries can use them."""
    try:
        return len(_get_visible_gpus())
    except pynvml.NVMLError as error:
        # A broken driver must cause an error at start-up, not a silent fallback to the CPU.
        no_driver = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
        return 0 if error.value in no_driver else len(_apply_visible_devices(1))


def read_gpu_stats() -> list[GpuStats]:
    """Return the stats of each visible GPU, or none if the driver has none, as for a MIG slice."""
    stats = []
    try:
        for handle in map(_get_gpu_handle, _get_visible_gpus()):
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
            stats.append(
                GpuStats(
                    memory_used_bytes=memory.used,
                    memory_total_bytes=memory.total,
                    utilization_ratio=pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100,
                )
            )
    except pynvml.NVMLError:
        return []
    return stats


def get_compute_capability(device_index: int) -> tuple[int, int] | None:
    """Return the compute capability of a visible GPU, or None if the driver does not report it."""
    try:
        handle = _get_gpu_handle(_get_visible_gpus()[device_index])
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    except pynvml.NVMLError:
        return None
    return major, minor


def _get_visible_gpus() -> list[int | str]:
    pynvml.nvmlInit()
    return _apply_visible_devices(pynvml.nvmlDeviceGetCount())


def _apply_visible_devices(installed_count: int) -> list[int | str]:
    """Apply `CUDA_VISIBLE_DEVICES`, whose entries are indices or UUIDs, as CUDA does.

    CUDA ignores the first invalid entry and all that follow it.
    """
    if (variable := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(range(installed_count))
    visible: list[int | str] = []
    for entry in map(str.strip, variable.split(",")):
        if entry.isdecimal() and int(entry) < installed_count:
            visible.append(int(entry))
        elif entry.startswith(("GPU-", "MIG-")):
            visible.append(entry)
        else:
            break
    return visible[:installed_count]


def _get_gpu_handle(gpu: int | str) -> Any:
    if isinstance(gpu, int):
        return pynvml.nvmlDeviceGetHandleByIndex(gpu)
    for handle in map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())):
        if pynvml.nvmlDeviceGetUUID(handle).startswith(gpu):  # CUDA accepts a prefix.
            return handle
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)

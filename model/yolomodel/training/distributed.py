"""Device selection, and the process group of distributed data parallel (DDP) training."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import distributed

from yolomodel import hardware
from yolomodel.errors import DeviceError
from yolomodel.io.process_settings import configure_image_libraries

type TrainingDevice = Literal["auto", "cpu", "cuda"]

_MAX_LOADER_WORKERS = 16
_IMAGE_CACHE_BYTES_PER_CPU = 128 << 20


@dataclass(frozen=True, kw_only=True)
class DistributedContext:
    """The device and rank of this process."""

    device: torch.device
    rank: int = 0
    world_size: int = 1
    cpu_count: int = 1
    """The machine's CPUs, divided by its number of training processes."""

    @property
    def is_main_process(self) -> bool:
        """Only the main process validates and writes files."""
        return self.rank == 0

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def loader_worker_count(self) -> int:
        """In training on a CPU, workers compete with the network for cores."""
        return min(self.cpu_count - 1, _MAX_LOADER_WORKERS) if self.is_gpu else self.cpu_count // 4

    @property
    def image_cache_bytes(self) -> int:
        """Machines and containers have memory in rough proportion to their CPUs."""
        return self.cpu_count * _IMAGE_CACHE_BYTES_PER_CPU

    @cached_property
    def autocast_dtype(self) -> torch.dtype | None:
        """The type for mixed precision, if the device has a fast one."""
        if self.is_gpu:
            return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
        return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None

    def autocast(self) -> torch.autocast:
        dtype = self.autocast_dtype
        return torch.autocast(self.device.type, dtype, enabled=dtype is not None)

    def broadcast[T](self, value: T) -> T:
        """Return the main process's `value` in every process."""
        values = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(values)
        return values[0]


@contextmanager
def initialize_distributed(device: TrainingDevice) -> Iterator[DistributedContext]:
    """Select the device and thread counts and, under `torchrun`, join the process group."""
    is_gpu = device == "cuda" or (
        device == "auto" and (torch.cuda.is_available() or hardware.get_gpu_count() > 0)
    )
    if is_gpu and not torch.cuda.is_available():
        raise DeviceError("PyTorch cannot use a GPU: install its CUDA build, or use --device cpu")
    torch_device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if is_gpu else "cpu")
    cpu_count = max(1, hardware.get_cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    torch.set_num_threads(1 if is_gpu else cpu_count)
    configure_image_libraries()  # Loader workers must not be forked from a running thread pool.
    if is_gpu:
        torch.cuda.set_device(torch_device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext(device=torch_device, cpu_count=cpu_count)
        return
    distributed.init_process_group("nccl" if is_gpu else "gloo")
    try:
        yield DistributedContext(
            device=torch_device,
            rank=distributed.get_rank(),
            world_size=distributed.get_world_size(),
            cpu_count=cpu_count,
        )
    finally:
        distributed.destroy_process_group()

"""The memory limit of this process, and the default memory budget that follows from it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_IDLE_WORKER_BYTES = 128 << 20
# The remainder is for a model reload, socket buffers and the allocator's free lists.
_BUDGET_FRACTION = 2 / 3
_MIN_DEFAULT_BUDGET_BYTES = 128 << 20


def compute_default_budget(worker_count: int) -> int:
    """Return the bytes that requests may hold. Call this after the models have loaded."""
    idle_bytes = psutil.Process().memory_info().rss + worker_count * _IDLE_WORKER_BYTES
    free_bytes = get_memory_limit() - idle_bytes
    return max(int(_BUDGET_FRACTION * free_bytes), _MIN_DEFAULT_BUDGET_BYTES)


def get_memory_limit(root: Path = Path("/")) -> int:
    """Return the lowest limit of this process's cgroup, its ancestors and the physical memory."""
    limits = [psutil.virtual_memory().total]
    for path in _iterate_limit_files(root):
        with suppress(OSError, ValueError):  # The file is not mounted, or contains `max`.
            limits.append(int(path.read_text()))
    return min(limits)


def _iterate_limit_files(root: Path) -> Iterator[Path]:
    """A container may mount its own cgroup as the root, which is the last ancestor."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        cgroup = PurePosixPath(name.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            if not controllers:
                yield root / "sys/fs/cgroup" / ancestor / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / ancestor / "memory.limit_in_bytes"

"""A temporary cgroup with a memory limit. Creating one requires root or a delegated hierarchy."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")
_IS_V2 = (_ROOT / "cgroup.controllers").exists()
_EXIT_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class MemoryCgroup:
    path: Path

    def get_command_prefix(self, descriptor_limit: int) -> list[str]:
        """Return a command that runs its further arguments in this cgroup."""
        script = f'echo $$ > "$0" && ulimit -n {descriptor_limit} && exec "$@"'
        return ["sh", "-c", script, str(self.path / "cgroup.procs")]

    def read_peak_bytes(self) -> int:
        name = "memory.peak" if _IS_V2 else "memory.max_usage_in_bytes"
        return int((self.path / name).read_text())

    def read_oom_kill_count(self) -> int:
        text = (self.path / ("memory.events" if _IS_V2 else "memory.oom_control")).read_text()
        [count] = re.findall(r"^oom_kill (\d+)", text, re.MULTILINE)
        return int(count)


@contextmanager
def create_cgroup(limit_bytes: int) -> Iterator[MemoryCgroup]:
    """The processes in the cgroup must have been killed when the context exits."""
    path = _find_parent() / f"yoloserve-benchmark-{os.getpid()}"
    path.mkdir()
    try:
        (path / ("memory.max" if _IS_V2 else "memory.limit_in_bytes")).write_text(str(limit_bytes))
        swap_path = path / ("memory.swap.max" if _IS_V2 else "memory.swappiness")
        if swap_path.exists():
            swap_path.write_text("0")
        yield MemoryCgroup(path)
    finally:
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        while (path / "cgroup.procs").read_text() and time.monotonic() < deadline:
            time.sleep(0.1)
        path.rmdir()


def _find_parent() -> Path:
    """In v2, a cgroup that has processes cannot have limited children, so use its parent."""
    pattern = r"^0::/(.*)" if _IS_V2 else r"^\d+:memory:/(.*)"
    [name] = re.findall(pattern, Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    return _ROOT / Path(name).parent if _IS_V2 else _ROOT / "memory" / str(name)

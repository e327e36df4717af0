"""Makes glibc return the memory that loading or unloading a model frees."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
# glibc's dynamic mmap threshold starts at the first value, and rises to the second as large blocks
# are freed.
_MIN_MMAP_THRESHOLD_BYTES = 128 << 10
_MAX_MMAP_THRESHOLD_BYTES = 32 << 20

_lock = threading.Lock()
_active_contexts: set[object] = set()


@contextmanager
def release_freed_memory() -> Iterator[None]:
    """Within the context, return large blocks to the operating system as they are freed.

    Copies of the weights would otherwise stay in each thread's arena. Outside the context, blocks
    are retained, which makes serving faster. Contexts may overlap, as an unload and a load do.
    """
    context = object()
    with _lock:
        _active_contexts.add(context)
        _set_mmap_threshold(_MIN_MMAP_THRESHOLD_BYTES)
    try:
        yield
    finally:
        with _lock:
            _active_contexts.remove(context)
            if not _active_contexts:
                _set_mmap_threshold(_MAX_MMAP_THRESHOLD_BYTES)


def _set_mmap_threshold(byte_count: int) -> None:
    with suppress(OSError, AttributeError, TypeError):  # The C library is not glibc.
        libc = ctypes.CDLL(None)
        libc.malloc_trim(0)
        libc.mallopt(_M_MMAP_THRESHOLD, byte_count)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * byte_count)

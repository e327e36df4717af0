"""The limit on this process's file descriptors."""

import os
import sys
from contextlib import suppress

_MAX_DESCRIPTORS = 1 << 16


def raise_descriptor_limit() -> int:
    """Raise the soft limit, which is often 1,024, toward the hard one. Return its new value."""
    if sys.platform == "win32":
        return _MAX_DESCRIPTORS
    import resource

    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    target = _MAX_DESCRIPTORS if hard_limit < 0 else min(hard_limit, _MAX_DESCRIPTORS)
    if soft_limit < target:
        with suppress(OSError, ValueError):  # macOS has a lower maximum than it reports.
            resource.setrlimit(resource.RLIMIT_NOFILE, (target, hard_limit))
    return os.sysconf("SC_OPEN_MAX")

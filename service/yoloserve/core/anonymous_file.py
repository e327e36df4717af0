"""Files for the memory that processes share."""

import ctypes
import os
import sys
import tempfile

_MFD_CLOEXEC = 1


def create_anonymous_file(name: str, byte_count: int = 0) -> int:
    """Return the descriptor of a sparse file of zeros. `name` appears in /proc, for debugging.

    On Linux the file is in no file system, so neither a full disk nor Docker's small /dev/shm
    limits it.
    """
    if sys.platform == "linux":
        # Portable builds of Python target an old glibc, and so lack `os.memfd_create`.
        libc = ctypes.CDLL(None, use_errno=True)
        descriptor: int = libc.memfd_create(name.encode(), _MFD_CLOEXEC)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, byte_count)
    return descriptor

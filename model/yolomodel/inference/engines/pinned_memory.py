"""Page-locked host memory, which a GPU reads several times faster than pageable memory."""

import ctypes
import math
import mmap
import os
import weakref

import numpy as np

from yolomodel.arrays import Pixels

_CU_MEMHOSTREGISTER_PORTABLE = 1


def allocate_pinned(shape: tuple[int, ...]) -> Pixels:
    """Return zeros, page-locked if the driver allows it. This thread must have a CUDA context."""
    driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    mapping = mmap.mmap(-1, math.prod(shape))
    array = np.frombuffer(mapping, np.uint8)
    address = ctypes.c_void_p(array.ctypes.data)

    def unregister_memory(_still_mapped: mmap.mmap) -> None:
        driver.cuMemHostUnregister(address)

    byte_count = ctypes.c_size_t(len(mapping))
    if driver.cuMemHostRegister_v2(address, byte_count, _CU_MEMHOSTREGISTER_PORTABLE) == 0:
        weakref.finalize(array, unregister_memory, mapping)
    return array.reshape(shape)

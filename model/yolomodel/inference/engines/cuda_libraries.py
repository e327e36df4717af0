"""Loads the libraries of ONNX Runtime's GPU providers, and explains why a GPU cannot start."""

import ctypes
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import onnxruntime

from yolomodel import hardware
from yolomodel.errors import DeviceError
from yolomodel.inference.engines.base import Device

# The ONNX Runtime wheel contains machine code for these compute capabilities, and no PTX.
_SUPPORTED_CAPABILITIES = ((7, 5), (8, 0), (8, 6), (8, 7), (8, 9), (9, 0), (12, 0))
_CUDA_LIBRARIES = ("libcudart.so.13", "libcublas.so.13", "libcurand.so.10", "libcudnn.so.9")
_TENSORRT_LIBRARIES = ("libnvinfer.so.10", "libnvinfer_plugin.so.10", "libnvonnxparser.so.10")


def load_cuda_libraries(device: Device) -> None:
    """Load the libraries that pip installed, which are not on the dynamic linker's search path."""
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        raise DeviceError(
            "a GPU is visible, but this ONNX Runtime was built without CUDA: "
            "replace it with onnxruntime-gpu[cuda,cudnn], or use device cpu"
        )
    onnxruntime.preload_dlls()
    if device == "tensorrt" and (package := find_spec("tensorrt_libs")) and package.origin:
        for name in _TENSORRT_LIBRARIES:
            with suppress(OSError):  # `explain_start_failure` names it.
                ctypes.CDLL(str(Path(package.origin).with_name(name)), ctypes.RTLD_GLOBAL)


def explain_start_failure(device: Device, device_index: int) -> str:
    """Return the likely reason that a session failed to start on a GPU, and the remedy."""
    capability = hardware.get_compute_capability(device_index)
    if capability and capability not in _SUPPORTED_CAPABILITIES:
        supported = ", ".join(f"{major}.{minor}" for major, minor in _SUPPORTED_CAPABILITIES)
        return (
            f"GPU {device_index} has compute capability {capability[0]}.{capability[1]}, "
            f"and ONNX Runtime supports only {supported}"
        )
    required = _CUDA_LIBRARIES + (_TENSORRT_LIBRARIES if device == "tensorrt" else ())
    if missing := [name for name in required if not _is_loadable(name)]:
        return f'{", ".join(missing)} cannot be loaded: run pip install ".[{device}]"'
    return "check that the driver supports CUDA 13 and that the GPU has free memory"


def _is_loadable(library_name: str) -> bool:
    if sys.platform != "linux":
        return True
    try:
        ctypes.CDLL(library_name)
    except OSError:
        return False
    return True

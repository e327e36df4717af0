from types import SimpleNamespace

import pynvml
import pytest

from yolomodel import hardware


@pytest.fixture
def three_gpus(monkeypatch):
    """A fake NVML, in which GPU n has n bytes in use."""
    functions = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 3,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUUID": lambda handle: f"GPU-{handle}abc-def",
        "nvmlDeviceGetMemoryInfo": lambda handle: SimpleNamespace(used=handle, total=8),
        "nvmlDeviceGetUtilizationRates": lambda _: SimpleNamespace(gpu=50),
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, name, function)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("none", []),
        ("-1,0", []),
        ("2, 0", [2, 0]),
        ("0,7,1", [0]),
        ("GPU-1abc", [1]),
    ],
)
def test_gpu_count_and_stats_follow_visible_devices(three_gpus, monkeypatch, variable, expected):
    if variable is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    assert hardware.get_gpu_count() == len(expected)
    assert [stats.memory_used_bytes for stats in hardware.read_gpu_stats()] == expected


@pytest.mark.parametrize(
    ("error_code", "expected"),
    [(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, 0), (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, 1)],
)
def test_gpu_count_distinguishes_broken_driver_from_none(
    three_gpus, monkeypatch, error_code, expected
):
    def raise_error():
        raise pynvml.NVMLError(error_code)

    monkeypatch.setattr(pynvml, "nvmlInit", raise_error)
    assert hardware.get_gpu_count() == expected
    assert hardware.read_gpu_stats() == []

import math
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from helpers.images import make_pixels
from yolomodel import Detector
from yolomodel.errors import DeviceError, OptionError
from yolomodel.inference.engines import cpu, create_engine
from yolomodel.inference.engines.base import EngineInput
from yolomodel.inference.engines.cpu import CpuEngine
from yolomodel.metadata import read_model


@pytest.mark.parametrize(("slow_call_count", "uses_all_cores"), [(math.inf, True), (2, False)])
def test_exclusive_batch_uses_all_cores_if_network_stays_slow(
    toy, monkeypatch, slow_call_count, uses_all_cores
):
    graph, metadata = read_model(toy)
    config = replace(create_engine(graph, metadata, "cpu", "fp32").config, executor_count=2)
    calls = []
    clock = SimpleNamespace(monotonic=lambda: 0.01 * min(len(calls), slow_call_count))
    monkeypatch.setattr(cpu, "time", clock)

    class FakeRuntime:
        def create_forward(self, *, use_all_cores):
            def forward(images):
                calls.append(use_all_cores)
                return np.zeros((len(images), 1, 8), np.float32)

            return forward

    executor = CpuEngine(FakeRuntime(), metadata, config).create_executor(0)
    for is_exclusive in (True, False):
        executor.run([EngineInput(image=make_pixels(96, 96))], is_exclusive=is_exclusive)
    assert calls[-2:] == [uses_all_cores, False]


@pytest.mark.parametrize(
    ("precision", "message"), [("int8", "not calibrated"), ("fp16", "requires a GPU")]
)
def test_unavailable_precision_is_rejected(toy, precision, message):
    with pytest.raises(DeviceError, match=message):
        Detector(toy, "cpu", precision)


def test_unknown_device_is_rejected(toy):
    with pytest.raises(OptionError, match="invalid device 'tpu': expected one of auto, cpu"):
        Detector(toy, "tpu")


def test_serving_imports_neither_torch_nor_telemetry(wide_toy):
    script = (
        "import sys, yolomodel, yoloserve.cli, yoloserve.api\n"
        "import yoloserve.server.worker, yoloserve.server.supervisor\n"
        "print(yolomodel.Detector(sys.argv[1], 'cpu').config.runtime)\n"
        "print([name for name in ('torch', 'openvino_telemetry') if name in sys.modules])"
    )
    output = subprocess.check_output([sys.executable, "-c", script, wide_toy], text=True)
    assert output == "OpenVINO\n[]\n"

"""Runs the network with OpenVINO, which is the faster runtime on x86."""

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx

from yolomodel.arrays import Floats, Pixels
from yolomodel.inference.engines.base import Precision
from yolomodel.inference.engines.cpu import Forward
from yolomodel.ops.resize import to_nchw

# OpenVINO imports its model converter if it can, and importing the converter sends telemetry.
_CONVERTER_MODULE = "openvino.tools.ovc"
_modules: dict[str, Any] = sys.modules
_modules.setdefault(_CONVERTER_MODULE, None)
import openvino  # noqa: E402

if _modules[_CONVERTER_MODULE] is None:
    del _modules[_CONVERTER_MODULE]


@cache
def _get_core() -> Any:
    return openvino.Core()


def is_bf16_supported() -> bool:
    """Return whether this CPU has bfloat16 instructions."""
    return "BF16" in _get_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoRuntime:
    """A `CpuRuntime`. Under load, each core is a stream with its own batch.

    Cores that share a batch synchronize at every layer, so the slowest core would limit them all.
    """

    name = "OpenVINO"

    def __init__(self, graph: onnx.ModelProto, precision: Precision, cpu_count: int) -> None:
        # Multiple streams run on OpenVINO's threads. One more executor keeps the next batch ready.
        self.executor_count = cpu_count + 1 if cpu_count > 1 else 1
        model = _get_core().read_model(graph.SerializeToString())
        graph.Clear()  # Free the weights before they are compiled.
        self._compiled_models = {
            stream_count: _get_core().compile_model(
                model,
                "CPU",
                {
                    "NUM_STREAMS": stream_count,
                    "INFERENCE_NUM_THREADS": cpu_count,
                    "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
                    "ENABLE_HYPER_THREADING": stream_count == cpu_count,
                    "ENABLE_CPU_PINNING": False,  # The same cores decode images.
                },
            )
            for stream_count in {1, cpu_count}
        }

    def create_forward(self, *, use_all_cores: bool) -> Forward:
        stream_count = 1 if use_all_cores else max(self._compiled_models)
        request = self._compiled_models[stream_count].create_infer_request()

        def forward(images: Sequence[Pixels]) -> Floats:
            # Copy the batch: sharing arrays of varying shapes with OpenVINO corrupts the heap.
            tensor = request.get_input_tensor()
            tensor.shape = (len(images), 3, *images[0].shape[:2])
            to_nchw(images, tensor.data)
            logits: Floats = request.infer(share_outputs=True)[0]
            return logits

        return forward

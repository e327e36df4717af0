"""Runs the network with ONNX Runtime, which supports every CPU architecture."""

from collections.abc import Sequence

import onnx
import onnxruntime

from yolomodel.arrays import Floats, Pixels
from yolomodel.inference.engines.cpu import Forward
from yolomodel.metadata import IMAGES_TENSOR
from yolomodel.ops.resize import to_nchw


def create_cpu_session(graph: onnx.ModelProto, thread_count: int) -> onnxruntime.InferenceSession:
    """Create a session. The defaults would ignore cgroup quotas, and spin when idle."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(
        graph.SerializeToString(), options, ["CPUExecutionProvider"]
    )


class OnnxRuntime:
    """A `CpuRuntime` with one executor per core."""

    name = "ONNX Runtime"

    def __init__(self, graph: onnx.ModelProto, cpu_count: int) -> None:
        self.executor_count = cpu_count
        self._sessions = {count: create_cpu_session(graph, count) for count in {1, cpu_count}}

    def create_forward(self, *, use_all_cores: bool) -> Forward:
        session = self._sessions[max(self._sessions) if use_all_cores else 1]

        def forward(images: Sequence[Pixels]) -> Floats:
            logits: Floats = session.run(None, {IMAGES_TENSOR: to_nchw(images)})[0]
            return logits

        return forward

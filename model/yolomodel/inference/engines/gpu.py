"""The GPU engine: ONNX Runtime with fixed batch buckets, I/O binding and CUDA graphs.

A convolution replans whenever its input shape changes, and a CUDA graph replays fixed addresses.
Each bucket therefore has its own session and buffers, and a batch is padded to the next bucket.
Everything but the provider selection also runs on a CPU, which is how it is tested without a GPU.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import numpy as np
import onnx
import onnxruntime

from yolomodel.arrays import Size
from yolomodel.errors import DeviceError, summarize_error
from yolomodel.graph.editing import FIRST_LOGITS_TENSOR, TOP_LOGITS_TENSOR, output_top_logits
from yolomodel.inference.candidates import Candidates
from yolomodel.inference.engines.base import Device, EngineConfig, EngineInput, Precision
from yolomodel.inference.engines.cuda_libraries import explain_start_failure
from yolomodel.inference.engines.pinned_memory import allocate_pinned
from yolomodel.metadata import (
    ANCHOR_INDICES_TENSOR,
    IMAGES_TENSOR,
    LOGITS_TENSOR,
    MAX_CANDIDATES,
    ModelMetadata,
)
from yolomodel.model_zoo import get_cache_directory
from yolomodel.ops.anchors import get_anchor_grid
from yolomodel.ops.box_coder import FIRST_CLASS_COLUMN, OBJECTNESS_COLUMN

# One executor copies its batch while the other computes.
_EXECUTORS_PER_GPU = 2
# ONNX Runtime runs a graph twice to plan and allocate, and captures it on the next run.
_WARM_UP_RUNS = 3
# Fusing the bias increases throughput by half, but takes seconds to compile for each bucket.
_MIN_FUSED_BATCH = 16
# ONNX Runtime logs every cuDNN plan that it skips as an error. Real errors are raised.
_LOG_SEVERITY_FATAL = 4
# At usual thresholds no more candidates pass, so only these are copied from the device.
_FIRST_CANDIDATE_COUNT = 128


@dataclass(frozen=True, kw_only=True)
class _SessionFactory:
    """Creates sessions and buffers on one device."""

    device: Device
    device_index: int
    precision: Precision

    def get_providers(self, batch_size: int) -> list[tuple[str, dict[str, Any]]]:
        if self.device == "cpu":
            return [("CPUExecutionProvider", {})]
        cuda = {
            "device_id": self.device_index,
            "enable_cuda_graph": int(self.device == "cuda"),
            "cudnn_conv_algo_search": "HEURISTIC",
            "prefer_nhwc": 1,
            # Without TF32, cuDNN rejects its faster fp16 plans too.
            "use_tf32": int(self.precision == "fp16"),
            "fuse_conv_bias": int(self.precision == "fp16" and batch_size >= _MIN_FUSED_BATCH),
            "arena_extend_strategy": "kSameAsRequested",
        }
        if self.device == "cuda":
            return [("CUDAExecutionProvider", cuda)]
        tensorrt = {
            "device_id": self.device_index,
            "trt_cuda_graph_enable": True,
            "trt_fp16_enable": self.precision == "fp16",
            "trt_timing_cache_enable": True,
            "trt_timing_cache_path": str(get_cache_directory()),
        }
        return [("TensorrtExecutionProvider", tensorrt), ("CUDAExecutionProvider", cuda)]

    def create_session(self, graph: bytes, batch_size: int) -> onnxruntime.InferenceSession:
        """Create a session for one batch size. Raise rather than fall back to another device."""
        options = onnxruntime.SessionOptions()
        options.add_free_dimension_override_by_name("batch", batch_size)
        options.intra_op_num_threads = 1
        options.log_severity_level = _LOG_SEVERITY_FATAL
        providers = self.get_providers(batch_size)
        session = onnxruntime.InferenceSession(graph, options, providers, enable_fallback=0)
        if session.get_providers()[0] != providers[0][0]:
            raise DeviceError(f"ONNX Runtime could not load its {providers[0][0]}")
        return session

    def allocate_buffer(self, shape: Sequence[int], dtype: type) -> onnxruntime.OrtValue:
        memory_type = "cpu" if self.device == "cpu" else "cuda"
        return onnxruntime.OrtValue.ortvalue_from_shape_and_type(
            shape, dtype, memory_type, self.device_index
        )


@dataclass(frozen=True, kw_only=True)
class _StaticGraph:
    """A serialized graph for one input size."""

    data: bytes
    input_size: Size
    anchor_count: int
    column_count: int


class _Bucket:
    """A session for one batch size, bound to buffers with fixed addresses."""

    def __init__(self, factory: _SessionFactory, graph: _StaticGraph, batch_size: int) -> None:
        top_count = min(MAX_CANDIDATES, graph.anchor_count)
        shape = (batch_size, graph.input_size[1], graph.input_size[0], 3)

        def allocate_logits(row_count: int) -> onnxruntime.OrtValue:
            return factory.allocate_buffer((batch_size, row_count, graph.column_count), np.float32)

        self._images = factory.allocate_buffer(shape, np.uint8)
        is_cpu = factory.device == "cpu"
        self._staging = np.zeros(shape, np.uint8) if is_cpu else allocate_pinned(shape)
        self._outputs = {
            FIRST_LOGITS_TENSOR: allocate_logits(min(_FIRST_CANDIDATE_COUNT, top_count)),
            ANCHOR_INDICES_TENSOR: factory.allocate_buffer((batch_size, top_count), np.int64),
            # These two are copied to the host only for a batch that needs them.
            TOP_LOGITS_TENSOR: allocate_logits(top_count),
            LOGITS_TENSOR: allocate_logits(graph.anchor_count),
        }
        self._session = factory.create_session(graph.data, batch_size)
        self._binding = self._session.io_binding()
        self._binding.bind_ortvalue_input(IMAGES_TENSOR, self._images)
        for name, buffer in self._outputs.items():
            self._binding.bind_ortvalue_output(name, buffer)
        self._images.update_inplace(self._staging)
        without_capture = onnxruntime.RunOptions()
        without_capture.add_run_config_entry("gpu_graph_id", "-1")
        self._session.run_with_iobinding(self._binding, without_capture)  # The slow, planning run.
        with _pause_executors():
            for _ in range(_WARM_UP_RUNS):
                self._session.run_with_iobinding(self._binding)

    def run(self, inputs: Sequence[EngineInput]) -> list[Candidates]:
        for staged_image, item in zip(self._staging, inputs, strict=False):
            staged_image[:] = item.image  # Padding entries keep old images, and are not read back.
        self._images.update_inplace(self._staging)
        self._session.run_with_iobinding(self._binding)
        top_logits = self._outputs[FIRST_LOGITS_TENSOR].numpy()[: len(inputs)]
        anchor_indices = self._outputs[ANCHOR_INDICES_TENSOR].numpy()
        thresholds = np.array([item.min_objectness_logit for item in inputs], np.float32)
        if (top_logits[:, -1, OBJECTNESS_COLUMN] >= thresholds).any():
            top_logits = self._outputs[TOP_LOGITS_TENSOR].numpy()[: len(inputs)]
        counts = (top_logits[..., OBJECTNESS_COLUMN] >= thresholds[:, None]).sum(axis=1).tolist()
        needs_logits = any(item.return_logits for item in inputs)
        all_logits = self._outputs[LOGITS_TENSOR].numpy() if needs_logits else ()
        return [
            Candidates.from_all_anchors(all_logits[index])
            if item.return_logits
            else Candidates(
                logits=top_logits[index, :count].copy(),
                anchor_indices=anchor_indices[index, :count].copy(),
            )
            for index, (item, count) in enumerate(zip(inputs, counts, strict=True))
        ]


class GpuExecutor:
    """An `Executor` with one bucket for each input size and batch size."""

    def __init__(self, buckets: dict[Size, dict[int, _Bucket]]) -> None:
        self.run_lock = threading.Lock()
        self._buckets = buckets
        _live_executors.add(self)

    def run(self, inputs: Sequence[EngineInput], *, is_exclusive: bool) -> list[Candidates]:
        height, width, _ = inputs[0].image.shape
        buckets = self._buckets[width, height]
        bucket = next(bucket for size, bucket in buckets.items() if size >= len(inputs))
        with self.run_lock:
            return bucket.run(inputs)


_live_executors: WeakSet[GpuExecutor] = WeakSet()


@contextmanager
def _pause_executors() -> Iterator[None]:
    """A memory copy on another thread would invalidate a CUDA graph capture."""
    with ExitStack() as locks:
        for executor in list(_live_executors):
            locks.enter_context(executor.run_lock)
        yield


class GpuEngine:
    """An `Engine` with two executors per GPU."""

    def __init__(
        self,
        graph: onnx.ModelProto,
        metadata: ModelMetadata,
        *,
        device: Device,
        precision: Precision,
        gpu_count: int,
        max_batch: int,
    ) -> None:
        onnxruntime.set_default_logger_severity(_LOG_SEVERITY_FATAL)
        self._batch_sizes = {
            metadata.reference.input_size or metadata.size: [1]
        }  # The self-test's.
        self._batch_sizes[metadata.size] = get_bucket_sizes(max_batch)
        self._graphs = [_specialize_graph(graph, metadata, size) for size in self._batch_sizes]
        self._factories = _EXECUTORS_PER_GPU * [
            _SessionFactory(device=device, device_index=index, precision=precision)
            for index in range(gpu_count)
        ]
        self.config = EngineConfig(
            device=device,
            precision=precision,
            runtime="ONNX Runtime",
            dynamic_shapes=False,
            max_batch=max_batch,
            executor_count=len(self._factories),
            is_frontend_bound=True,
        )

    def create_executor(self, index: int) -> GpuExecutor:
        factory = self._factories[index]
        try:
            buckets = {
                graph.input_size: {
                    batch_size: _Bucket(factory, graph, batch_size)
                    for batch_size in self._batch_sizes[graph.input_size]
                }
                for graph in self._graphs
            }
        except Exception as error:
            advice = explain_start_failure(factory.device, factory.device_index)
            raise DeviceError(f"{advice}, or use device cpu ({summarize_error(error)})") from error
        return GpuExecutor(buckets)


def get_bucket_sizes(max_batch: int) -> list[int]:
    """Return the powers of two below `max_batch`, and `max_batch`."""
    return [1 << power for power in range((max_batch - 1).bit_length())] + [max_batch]


def _specialize_graph(
    graph: onnx.ModelProto, metadata: ModelMetadata, input_size: Size
) -> _StaticGraph:
    anchor_count = len(get_anchor_grid(metadata.scales, input_size))
    specialized = onnx.ModelProto()
    specialized.CopyFrom(graph)
    top_count = min(MAX_CANDIDATES, anchor_count)
    output_top_logits(specialized, input_size, top_count, _FIRST_CANDIDATE_COUNT)
    return _StaticGraph(
        data=specialized.SerializeToString(),
        input_size=input_size,
        anchor_count=anchor_count,
        column_count=FIRST_CLASS_COLUMN + len(metadata.classes),
    )

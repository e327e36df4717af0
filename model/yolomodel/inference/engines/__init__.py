"""Selects the engine for a device and a precision. It never falls back to another silently."""

import math
import platform
from importlib.util import find_spec

import onnx

from yolomodel import hardware
from yolomodel.errors import DeviceError
from yolomodel.graph.editing import remove_decoding
from yolomodel.graph.fp16 import convert_to_fp16, unpack_weights
from yolomodel.graph.quantization import quantize_to_int8
from yolomodel.inference.engines.base import Device, Engine, EngineConfig, Precision
from yolomodel.metadata import ModelMetadata

DEFAULT_GPU_MAX_BATCH = 32
# Below this size a model's time is all runtime overhead, which is half as large in ONNX Runtime.
_SMALL_MODEL_PARAMETERS = 50_000
# Above this size a model gains nothing from batching on a CPU.
_LARGE_MODEL_PARAMETERS = 30_000_000
# OpenVINO caches kernels for each batch size, and larger batches gain nothing.
_CPU_MAX_BATCH = 4


def create_engine(
    graph: onnx.ModelProto,
    metadata: ModelMetadata,
    device: Device = "auto",
    precision: Precision = "auto",
    max_batch: int | None = None,
) -> Engine:
    """Create the engine for `graph`, which is consumed. Only the selected runtime is imported."""
    unpack_weights(graph)
    if device == "cpu" or (device == "auto" and not hardware.get_gpu_count()):
        return _create_cpu_engine(graph, metadata, precision, max_batch)
    device = "cuda" if device == "auto" else device
    return _create_gpu_engine(graph, metadata, device, precision, max_batch)


def _create_cpu_engine(
    graph: onnx.ModelProto, metadata: ModelMetadata, precision: Precision, max_batch: int | None
) -> Engine:
    from yolomodel.inference.engines.cpu import CpuEngine, CpuRuntime

    parameter_count = sum(math.prod(tensor.dims) for tensor in graph.graph.initializer)
    is_small = precision in ("auto", "fp32") and parameter_count < _SMALL_MODEL_PARAMETERS
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    use_openvino = is_x86 and not is_small and find_spec("openvino") is not None
    precision = _resolve_cpu_precision(precision, metadata, use_openvino)
    remove_decoding(graph)
    if precision == "int8":
        if metadata.int8 is None:
            raise DeviceError(f"{metadata.name} is not calibrated for int8: export it again")
        quantize_to_int8(graph, metadata.int8)
    runtime: CpuRuntime
    if use_openvino:
        from yolomodel.inference.engines.cpu_openvino import OpenVinoRuntime

        runtime = OpenVinoRuntime(graph, precision, hardware.get_cpu_count())
    else:
        from yolomodel.inference.engines.cpu_onnxruntime import OnnxRuntime

        runtime = OnnxRuntime(graph, hardware.get_cpu_count())
    gains_from_batching = use_openvino and parameter_count <= _LARGE_MODEL_PARAMETERS
    default_max_batch = _CPU_MAX_BATCH if gains_from_batching else 1
    config = EngineConfig(
        device="cpu",
        precision=precision,
        runtime=runtime.name,
        dynamic_shapes=True,
        max_batch=min(max_batch or default_max_batch, _CPU_MAX_BATCH),
        executor_count=runtime.executor_count,
        is_frontend_bound=is_small,
    )
    return CpuEngine(runtime, metadata, config)


def _resolve_cpu_precision(
    precision: Precision, metadata: ModelMetadata, use_openvino: bool
) -> Precision:
    has_bf16 = False
    if use_openvino:
        from yolomodel.inference.engines.cpu_openvino import is_bf16_supported

        has_bf16 = is_bf16_supported()
    if precision == "fp16":
        raise DeviceError("precision fp16 requires a GPU: on a CPU, use auto, fp32, bf16 or int8")
    if precision == "bf16" and not has_bf16:
        raise DeviceError("precision bf16 requires a CPU with AVX512-BF16 or AMX")
    if precision != "auto":
        return precision
    if use_openvino and metadata.int8 and metadata.int8.approved:
        return "int8"
    return "bf16" if has_bf16 else "fp32"


def _create_gpu_engine(
    graph: onnx.ModelProto,
    metadata: ModelMetadata,
    device: Device,
    precision: Precision,
    max_batch: int | None,
) -> Engine:
    from yolomodel.inference.engines.cuda_libraries import load_cuda_libraries
    from yolomodel.inference.engines.gpu import GpuEngine

    if not (gpu_count := hardware.get_gpu_count()):
        raise DeviceError(f"device {device} requires an NVIDIA GPU and its driver; none is visible")
    if precision not in ("auto", "fp16", "fp32"):
        raise DeviceError(f"precision {precision} requires device cpu: on a GPU, use fp16 or fp32")
    load_cuda_libraries(device)
    precision = "fp32" if precision == "fp32" else "fp16"
    if precision == "fp16":
        convert_to_fp16(graph)
    return GpuEngine(
        graph,
        metadata,
        device=device,
        precision=precision,
        gpu_count=gpu_count,
        max_batch=max_batch or DEFAULT_GPU_MAX_BATCH,
    )

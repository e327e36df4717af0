"""The start-up self-test: an engine must reproduce PyTorch's stored logits for a test pattern."""

import numpy as np

from yolomodel.arrays import Floats, Pixels, Size
from yolomodel.errors import DeviceError
from yolomodel.inference.engines.base import EngineInput, Executor, Precision
from yolomodel.metadata import ModelMetadata, ReferenceOutput

_SAMPLE_COUNT = 512
# Several times the rounding error of each precision. A faulty engine deviates by far more.
_TOLERANCES = {"fp32": 0.002, "fp16": 0.05, "bf16": 0.2, "int8": 0.05}


def make_test_pattern(size: Size) -> Pixels:
    """Return colored blocks and gradients. Stored references depend on these exact pixels."""
    y, x, channel = np.ogrid[: size[1], : size[0], :3]
    blocks = (x // 37 * 5 + y // 29 * 3) * (channel + 2) % 7
    pixels: Pixels = (blocks * 24 + (x + 2 * y + 40 * channel) // 4 % 96).astype(np.uint8)
    return pixels


def sample_reference(logits: Floats) -> ReferenceOutput:
    """Return a reference with a fixed random sample of the test pattern's logits."""
    positions = np.random.default_rng(0).integers(logits.size, size=_SAMPLE_COUNT)
    return ReferenceOutput(positions=positions.tolist(), logits=logits.ravel()[positions].tolist())


def compute_logits(executor: Executor, image: Pixels, *, is_exclusive: bool = False) -> Floats:
    """Return the logits of every anchor for one model input."""
    engine_input = EngineInput(image=image, return_logits=True)
    return executor.run([engine_input], is_exclusive=is_exclusive)[0].logits


def measure_deviation(executor: Executor, metadata: ModelMetadata) -> float:
    """Return the relative L2 error of the executor's logits for the test pattern."""
    reference = metadata.reference
    logits = compute_logits(executor, make_test_pattern(reference.input_size or metadata.size))
    expected = np.array(reference.logits)
    difference = logits.ravel()[list(reference.positions)] - expected
    return float(np.linalg.norm(difference) / max(float(np.linalg.norm(expected)), 1e-6))


def run_self_test(executor: Executor, metadata: ModelMetadata, precision: Precision) -> None:
    """Raise `DeviceError` unless the deviation is within the tolerance of `precision`."""
    tolerance = _TOLERANCES[precision]
    if precision == "int8" and metadata.int8:
        tolerance += 2 * metadata.int8.deviation
    deviation = measure_deviation(executor, metadata)
    if not deviation <= tolerance:
        advice = "The file may be corrupt." if precision == "fp32" else "Try precision fp32."
        raise DeviceError(
            f"{metadata.name} fails its self-test in {precision}: "
            f"the output deviates from the stored reference by {deviation:.1%}. {advice}"
        )

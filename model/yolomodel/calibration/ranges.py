"""Measures the range and the per-channel mean of each convolution's input."""

from collections.abc import Sequence

import numpy as np
import onnx
from tqdm import tqdm

from yolomodel import hardware
from yolomodel.arrays import Floats, Pixels
from yolomodel.graph.editing import make_float_output, remove_decoding
from yolomodel.inference.engines.cpu_onnxruntime import create_cpu_session
from yolomodel.metadata import IMAGES_TENSOR, Int8Calibration
from yolomodel.ops.resize import to_nchw

_SAMPLES_PER_TENSOR = 20_000
_HISTOGRAM_BINS = 2048
_RANGE_FRACTIONS = np.linspace(0.2, 1, 33)


def measure_ranges(
    graph: onnx.ModelProto, inputs: Sequence[Pixels]
) -> tuple[Int8Calibration, Int8Calibration]:
    """Return two unvalidated calibrations of `graph`, which is consumed: unclipped, and clipped.

    The first keeps rare high activations, which in many networks represent the objects. The second
    clips them for a finer scale, which suits MobileNets.
    """
    remove_decoding(graph)
    names = sorted({node.input[0] for node in graph.graph.node if node.op_type == "Conv"})
    graph.graph.output.extend(map(make_float_output, names))
    session = create_cpu_session(graph, hardware.get_cpu_count())
    rng = np.random.default_rng(0)
    samples: dict[str, list[Floats]] = {name: [] for name in names}
    channel_means: dict[str, list[Floats]] = {name: [] for name in names}
    maxima = dict.fromkeys(names, 0.0)
    for image in tqdm(inputs, "calibrating", disable=None, leave=False):
        activations = session.run(names, {IMAGES_TENSOR: to_nchw([image])})
        for name, values in zip(names, activations, strict=True):
            positions = rng.integers(values.size, size=_SAMPLES_PER_TENSOR)
            samples[name].append(values.ravel()[positions])
            maxima[name] = max(maxima[name], float(values.max()))
            channel_means[name].append(values.mean(axis=(0, 2, 3)))
    clipped_ranges = {name: _find_min_error_range(np.concatenate(samples[name])) for name in names}
    unclipped_ranges = {name: (low, maxima[name]) for name, (low, _) in clipped_ranges.items()}
    means = {
        name: np.mean(channel_means[name], axis=0, dtype=float).round(4).tolist() for name in names
    }
    unclipped, clipped = (
        Int8Calibration(ranges=ranges, means=means, deviation=0, agreement=0, approved=False)
        for ranges in (unclipped_ranges, clipped_ranges)
    )
    return unclipped, clipped


def _find_min_error_range(values: Floats) -> tuple[float, float]:
    """Return the range around zero with the lowest squared error from rounding and clipping."""
    counts, edges = np.histogram(values, bins=_HISTOGRAM_BINS)
    centers = (edges[:-1] + edges[1:]) / 2
    lows = min(float(values.min()), 0) * _RANGE_FRACTIONS
    highs = max(float(values.max()), 0) * _RANGE_FRACTIONS
    low_clipping_errors = (lows[:, None] - centers).clip(min=0) ** 2 @ counts
    high_clipping_errors = (centers - highs[:, None]).clip(min=0) ** 2 @ counts
    rounding_errors = ((highs - lows[:, None]) / 255) ** 2 / 12 * len(values)
    errors = low_clipping_errors[:, None] + high_clipping_errors + rounding_errors
    low_index, high_index = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low_index]), float(highs[high_index])

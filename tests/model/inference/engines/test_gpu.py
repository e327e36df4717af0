import pytest

from helpers.images import make_pixels
from yolomodel import Detector, hardware
from yolomodel.errors import DeviceError
from yolomodel.inference.engines import create_engine
from yolomodel.inference.engines.base import EngineInput
from yolomodel.inference.engines.gpu import GpuEngine, get_bucket_sizes
from yolomodel.inference.scheduler import Scheduler
from yolomodel.metadata import read_model
from yolomodel.ops.box_coder import compute_min_logit

on_both_devices = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def create_gpu_engine(graph, metadata, device):
    if device == "cuda":
        return create_engine(graph, metadata, device, "fp32", 4)
    return GpuEngine(graph, metadata, device=device, precision="fp32", gpu_count=1, max_batch=4)


def sort_by_anchor(candidates):
    return candidates.logits[candidates.anchor_indices.argsort()]


@on_both_devices
@pytest.mark.parametrize("confidence", [0.6, 0.0])
def test_padded_bucket_returns_each_image_its_own_output(toy, device, confidence):
    reference = create_engine(*read_model(toy), "cpu", "fp32").create_executor(0)
    executor = create_gpu_engine(*read_model(toy), device).create_executor(0)
    candidate_count = 0
    for seeds in ([1, 2, 3, 4], [5, 6, 7], [8], [9, 10]):  # Later batches reuse the buffers.
        inputs = [
            EngineInput(
                image=make_pixels(96, 96, seed),
                min_objectness_logit=compute_min_logit(confidence),
                return_logits=seed == 6,
            )
            for seed in seeds
        ]
        for item, actual in zip(inputs, executor.run(inputs, is_exclusive=False), strict=True):
            [expected] = reference.run([item], is_exclusive=False)
            candidate_count += len(expected)
            assert sort_by_anchor(actual) == pytest.approx(sort_by_anchor(expected), abs=1e-2)
    assert candidate_count > 567  # Seed 6 alone returns all 567 anchors.


@on_both_devices
@pytest.mark.parametrize("size", [(64, 64), (192, 160)])
def test_engine_runs_at_another_input_size(toy, device, size):
    graph, metadata = read_model(toy)
    metadata = metadata.with_input_size(size)
    image = make_pixels(*size)
    with Detector(Scheduler(create_gpu_engine(graph, metadata, device), metadata)) as detector:
        actual = detector.detect(image)
    with Detector(toy, "cpu", "fp32", size=size) as detector:
        expected = detector.detect(image)
    assert len(expected)
    assert actual.transforms[0].input_size == size
    assert actual.boxes == pytest.approx(expected.boxes, abs=0.1)


def test_bucket_sizes_are_powers_of_two_up_to_max_batch():
    assert [get_bucket_sizes(n) for n in (1, 6, 16)] == [[1], [1, 2, 4, 6], [1, 2, 4, 8, 16]]


def test_cuda_without_gpu_is_rejected(toy, monkeypatch):
    monkeypatch.setattr(hardware, "get_gpu_count", lambda: 0)
    with pytest.raises(DeviceError, match="none is visible"):
        Detector(toy, "cuda")


@pytest.mark.skipif(hardware.get_gpu_count() > 0, reason="this GPU works")
@pytest.mark.parametrize(
    ("device", "capability", "message"),
    [
        ("auto", None, "device cpu"),
        ("auto", (7, 0), r"compute capability 7\.0, and ONNX Runtime supports only 7\.5"),
        ("auto", (10, 0), r"compute capability 10\.0"),
        ("tensorrt", (9, 0), r'libnvinfer\.so\.10.*pip install "\.\[tensorrt\]"'),
    ],
)
def test_unusable_gpu_fails_with_its_cause(toy, monkeypatch, device, capability, message):
    monkeypatch.setattr(hardware, "get_gpu_count", lambda: 1)
    monkeypatch.setattr(hardware, "get_compute_capability", lambda _: capability)
    with pytest.raises(DeviceError, match=message):
        Detector(toy, device)

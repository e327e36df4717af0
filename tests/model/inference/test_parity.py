"""Every engine against Darknet's own detections."""

import json

import numpy as np
import pytest
from PIL import Image

from yolomodel import Detector, Options
from yolomodel.datasets import read_dataset
from yolomodel.evaluation.metrics import evaluate_detector
from yolomodel.graph.fp16 import convert_to_fp16
from yolomodel.inference import engines
from yolomodel.inference.engines.gpu import GpuEngine
from yolomodel.inference.scheduler import Scheduler
from yolomodel.metadata import read_model
from yolomodel.ops.boxes import compute_iou


def assert_matches_darknet(detector, data, score_tolerance, box_tolerance):
    expected = json.loads((data / "parity/darknet-yolov3-tiny.json").read_text())
    results = detector.detect_many(data / "parity" / name for name in expected)
    for expected_items, actual in zip(expected.values(), results, strict=True):
        assert sorted(actual.class_ids) == sorted(item["class_id"] for item in expected_items)
        for item in expected_items:
            same_class = actual.class_ids == item["class_id"]
            match = (compute_iou(np.array([item["box"]]), actual.boxes)[0] * same_class).argmax()
            assert actual.scores[match] == pytest.approx(item["score"], abs=score_tolerance)
            assert actual.boxes[match] == pytest.approx(item["box"], abs=box_tolerance)


def test_openvino_matches_darknet(tiny, data):
    with Detector(tiny, "cpu", "fp32") as detector:
        assert_matches_darknet(detector, data, 0.005, 0.5)


def test_onnx_runtime_matches_darknet(tiny, data, monkeypatch):
    monkeypatch.setattr(engines.platform, "machine", lambda: "aarch64")
    with Detector(tiny, "cpu") as detector:
        assert (detector.config.runtime, detector.config.precision) == ("ONNX Runtime", "fp32")
        assert_matches_darknet(detector, data, 0.005, 0.5)


@pytest.mark.parametrize(
    ("precision", "score_tolerance", "box_tolerance"), [("fp32", 0.005, 0.5), ("fp16", 0.01, 1)]
)
def test_gpu_engine_on_cpu_matches_darknet(tiny, data, precision, score_tolerance, box_tolerance):
    graph, metadata = read_model(tiny)
    if precision == "fp16":
        convert_to_fp16(graph)
    engine = GpuEngine(graph, metadata, device="cpu", precision=precision, gpu_count=1, max_batch=2)
    with Detector(Scheduler(engine, metadata)) as detector:
        assert_matches_darknet(detector, data, score_tolerance, box_tolerance)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("precision", "score_tolerance", "box_tolerance"), [("fp32", 0.005, 0.5), ("fp16", 0.01, 1)]
)
def test_gpu_matches_darknet(tiny, data, precision, score_tolerance, box_tolerance):
    with Detector(tiny, "auto", precision) as detector:
        assert detector.config.device == "cuda"
        assert_matches_darknet(detector, data, score_tolerance, box_tolerance)


def test_int8_keeps_accuracy_of_square_fp32(tiny, data):
    dataset = read_dataset(data / "coco")
    with Detector(tiny, "cpu", "int8") as detector:
        scores = evaluate_detector(detector, dataset.samples, dataset.classes).get_means()
    assert scores["ap50"] >= 0.336 - 0.010
    assert scores["ap"] >= 0.158 - 0.006


@pytest.mark.parametrize("size", [(3775, 1571), (900, 2100), (768, 576)])
def test_boxes_follow_object_in_any_image_shape(tiny, data, size):
    photo = Image.open(data / "photos/eagle.jpg")
    scale_factor = min(size[0] / photo.width, size[1] / photo.height)
    enlarged = photo.resize((int(photo.width * scale_factor), int(photo.height * scale_factor)))
    corner = (size[0] - enlarged.width, size[1] - enlarged.height)
    background = Image.new("RGB", size, "gray")
    background.paste(enlarged, corner)
    with Detector(tiny, "cpu", "fp32") as detector:
        original, embedded = (
            detector.detect(image, Options(0.02)) for image in (photo, background)
        )
    assert embedded.size == size
    assert (
        compute_iou(original.boxes[:1] * scale_factor + corner * 2, embedded.boxes[:1])[0, 0] > 0.6
    )

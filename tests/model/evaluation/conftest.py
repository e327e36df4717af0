import pytest

from yolomodel import Detector
from yolomodel.datasets import read_dataset
from yolomodel.evaluation.metrics import match_detector


@pytest.fixture(scope="session")
def coco_matches(tiny, data):
    """The published yolov3-tiny on the COCO images."""
    dataset = read_dataset(data / "coco")
    with Detector(tiny, "cpu", "fp32") as detector:
        return match_detector(detector, dataset.samples, dataset.classes)

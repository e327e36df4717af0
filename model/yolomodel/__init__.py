"""YOLOv3: networks, training, export, and inference that needs no torch."""

import os

# ONNX Runtime reads this variable on import, which any module of this package may trigger.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from yolomodel.errors import YoloError
from yolomodel.inference.detections import Detections
from yolomodel.inference.detector import Detector
from yolomodel.inference.request import Options

__all__ = ["Detections", "Detector", "Options", "YoloError"]

"""The stages that all peers share: OpenCV for decoding and NMS, and a runtime between them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from benchmarks.baselines.config import BaselineConfig

INPUT_SIZE = 416
CONFIDENCE = 0.25
IOU = 0.45

type Array = NDArray[Any]
type Forward = Callable[[Array], Any]
"""Maps a batch of model inputs to the decoded predictions of each."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Letterbox:
    """How an image was fitted to the model input."""

    scale_factor: float
    left: int
    top: int


def preprocess(body: bytes, config: BaselineConfig) -> tuple[Array, Letterbox]:
    """Return a batch of one model input, in the layout of `config.variant`."""
    cv2.setNumThreads(0)
    image = cv2.imdecode(np.frombuffer(body, np.uint8), cv2.IMREAD_COLOR_RGB)
    assert image is not None
    scale_factor = INPUT_SIZE / max(image.shape[:2])
    height, width = (round(side * scale_factor) for side in image.shape[:2])
    left = (INPUT_SIZE - width) // 2
    top = (INPUT_SIZE - height) // 2
    input_image = np.full((INPUT_SIZE, INPUT_SIZE, 3), 128, np.uint8)
    input_image[top : top + height, left : left + width] = cv2.resize(image, (width, height))
    letterbox = Letterbox(scale_factor=scale_factor, left=left, top=top)
    match config.variant:
        case "stock":
            return cv2.dnn.blobFromImage(input_image, 1 / 255), letterbox
        case "int8":
            return np.stack(cv2.split(input_image))[None], letterbox
    return input_image[None], letterbox


def load_forward(config: BaselineConfig) -> Forward:
    if config.runtime != "openvino":
        return _load_onnxruntime(config)
    forward = _load_openvino(config)
    return _add_box_decoding(forward, config) if config.variant == "int8" else forward


def filter_predictions(predictions: Array) -> Array:
    """Return the predictions (N, 5 + classes) whose objectness reaches `CONFIDENCE`."""
    return predictions[predictions[:, 4] >= CONFIDENCE]


def postprocess(predictions: Array, letterbox: Letterbox) -> dict[str, Any]:
    """Return the response for one image's decoded predictions."""
    predictions = filter_predictions(predictions)
    class_scores = predictions[:, 5:] * predictions[:, 4:5]
    rows, columns = (class_scores >= CONFIDENCE).nonzero()
    boxes = (predictions[rows, :4] - (letterbox.left, letterbox.top) * 2) / letterbox.scale_factor
    xywh_boxes = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
    scores = class_scores[rows, columns].tolist()
    class_ids = columns.tolist()
    kept_indices = cv2.dnn.NMSBoxesBatched(xywh_boxes, scores, class_ids, CONFIDENCE, IOU)
    return {
        "detections": [
            {"class_id": class_ids[index], "score": scores[index], "box": boxes[index].tolist()}
            for index in kept_indices
        ]
    }


def detect_batch(forward: Forward, inputs: list[tuple[Array, Letterbox]]) -> list[dict[str, Any]]:
    """Return the response for each result of `preprocess`."""
    tensors, letterboxes = zip(*inputs, strict=True)
    batch = tensors[0] if len(tensors) == 1 else np.concatenate(tensors)
    return [postprocess(*pair) for pair in zip(forward(batch), letterboxes, strict=True)]


def _load_openvino(config: BaselineConfig) -> Forward:
    # This module imports OpenVINO without its telemetry.
    from yolomodel.inference.engines.cpu_openvino import openvino  # type: ignore[attr-defined]

    core = openvino.Core()
    model = core.read_model(config.model)
    model.reshape([1, 3, INPUT_SIZE, INPUT_SIZE])
    properties = {"INFERENCE_NUM_THREADS": config.thread_count, "ENABLE_CPU_PINNING": False}
    request = core.compile_model(model, "CPU", properties).create_infer_request()
    return lambda batch: request.infer(batch, share_inputs=True, share_outputs=True)[0]


def _load_onnxruntime(config: BaselineConfig) -> Forward:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = config.thread_count
    provider: Any = "CPUExecutionProvider"
    if is_cuda := config.runtime == "cuda":
        onnxruntime.preload_dlls()
        cuda = {"cudnn_conv_algo_search": "HEURISTIC", "prefer_nhwc": int(config.variant == "fp16")}
        provider = ("CUDAExecutionProvider", cuda)
    session = onnxruntime.InferenceSession(
        str(config.model), options, [provider], enable_fallback=0
    )
    assert is_cuda == ("CUDAExecutionProvider" in session.get_providers())
    input_name = session.get_inputs()[0].name
    return lambda batch: session.run(None, {input_name: batch})[0]


def _add_box_decoding(forward: Forward, config: BaselineConfig) -> Forward:
    """The int8 graph ends at the logits."""
    from yolomodel.inference.candidates import select_candidates
    from yolomodel.metadata import read_model
    from yolomodel.ops.anchors import get_anchor_grid
    from yolomodel.ops.box_coder import compute_min_logit, decode_predictions

    _, metadata = read_model(config.model)
    priors = get_anchor_grid(metadata.scales, (INPUT_SIZE, INPUT_SIZE)).priors

    def decode_candidates(logits: Array) -> Array:
        candidates = select_candidates(logits, compute_min_logit(CONFIDENCE))
        return decode_predictions(candidates.logits, priors[candidates.anchor_indices])

    return lambda batch: [decode_candidates(logits) for logits in forward(batch)]

"""An `EngineClient` with no model. It detects the rectangles that `draw_objects` draws."""

import asyncio
import io

import cv2
import numpy as np
from PIL import Image

from helpers.constants import TOY_CLASSES
from yolomodel.inference.candidates import Candidates, select_candidates
from yolomodel.inference.engines.base import EngineConfig
from yolomodel.inference.scheduler import EngineOutput
from yolomodel.metadata import ModelMetadata, ReferenceOutput
from yolomodel.ops.anchors import Scale, get_anchor_grid
from yolomodel.ops.box_coder import FIRST_CLASS_COLUMN, OBJECTNESS_COLUMN, encode_boxes
from yolomodel.ops.resize import allocate_image

CLASS_SCORES = (0.9, 0.6, 0.3)
"""The score of every detection of each class. A class's color is the channel with its index."""
OBJECTS = ((0, (8, 8, 40, 56)), (1, (48, 16, 88, 40)), (2, (56, 56, 80, 88)))
"""Pairs of a class id and a box."""

_MIN_OBJECT_SIDE = 3
_SATURATED_LOGIT = 30


def draw_objects(objects=OBJECTS, size=(96, 96)):
    """Return a PNG of `objects` on black."""
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    for class_id, (x1, y1, x2, y2) in objects:
        pixels[y1:y2, x1:x2, class_id] = 255
    output = io.BytesIO()
    Image.fromarray(pixels).save(output, "PNG")
    return output.getvalue()


class FakeEngineClient:
    """Keyword arguments override fields of the metadata."""

    def __init__(self, **metadata_fields):
        defaults = {
            "name": "fake",
            "classes": TOY_CLASSES,
            "size": (96, 96),
            "resize": "letterbox",
            "scales": [Scale(stride=8, anchors=((16, 16),))],
            "max_stride": 32,
            "reference": ReferenceOutput(positions=(), logits=()),
        }
        self.metadata = ModelMetadata(**defaults | metadata_fields)
        self.config = EngineConfig(
            device="cpu",
            precision="fp32",
            runtime="fake",
            dynamic_shapes=True,
            max_batch=1,
            executor_count=1,
        )
        self.inputs = []
        """Every `EngineInput` submitted so far."""
        self.error = None
        """If set, each input fails with this exception."""
        self.is_hung = False
        """If set, no input completes."""

    def allocate_input(self, size):
        return allocate_image(size)

    def submit(self, engine_input, token):
        self.inputs.append(engine_input)
        future = asyncio.get_running_loop().create_future()
        if self.error:
            future.set_exception(self.error)
        elif not self.is_hung:
            future.set_result(self._run_input(engine_input))
        return future

    def _run_input(self, engine_input):
        logits = self._compute_logits(engine_input.image)
        if engine_input.return_logits:
            candidates = Candidates.from_all_anchors(logits)
        else:
            candidates = select_candidates(logits, engine_input.min_objectness_logit)
        return EngineOutput(
            candidates=candidates, inference_seconds=0.001, batch_size=1, is_first_in_batch=True
        )

    def _compute_logits(self, image):
        priors = get_anchor_grid(self.metadata.scales, image.shape[1::-1]).priors
        cell_centers = (priors[:, :2] + 0.5) * priors[:, 4:5]
        column_count = FIRST_CLASS_COLUMN + len(self.metadata.classes)
        logits = np.full((len(priors), column_count), -_SATURATED_LOGIT, np.float32)
        for class_id, box in _find_rectangles(image):
            index = np.square(cell_centers - (box[:2] + box[2:]) / 2).sum(axis=1).argmin()
            targets = encode_boxes(box[None], priors[[index]])[0]
            logits[index, :2] = _compute_logit(targets[:2].clip(1e-6, 1 - 1e-6))
            logits[index, 2:4] = targets[2:]
            logits[index, OBJECTNESS_COLUMN] = _compute_logit(CLASS_SCORES[class_id])
            logits[index, FIRST_CLASS_COLUMN + class_id] = _SATURATED_LOGIT
        return logits


def _find_rectangles(image):
    for class_id in range(len(CLASS_SCORES)):
        mask = (image[..., class_id] > 127) & (image.min(axis=2) < 64)  # The padding is gray.
        for x, y, width, height, _ in cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:]:
            if min(width, height) >= _MIN_OBJECT_SIDE:
                yield class_id, np.array([x, y, x + width, y + height], float)


def _compute_logit(probability):
    return np.log(probability / (1 - probability))

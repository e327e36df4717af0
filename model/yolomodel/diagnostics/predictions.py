"""The prediction of every anchor of one image, decoded on demand."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, Field

from yolomodel.arrays import Floats, Ints, Size
from yolomodel.diagnostics.fields import Box
from yolomodel.diagnostics.parameters import get_thresholds
from yolomodel.diagnostics.replay import Replay, relax_options
from yolomodel.inference.candidates import select_candidates
from yolomodel.inference.postprocessing import Postprocessor
from yolomodel.inference.request import Options
from yolomodel.metadata import ModelMetadata
from yolomodel.ops.anchors import get_anchor_grid
from yolomodel.ops.box_coder import (
    BOX_COLUMNS,
    FIRST_CLASS_COLUMN,
    OBJECTNESS_COLUMN,
    apply_sigmoid,
    compute_class_scores,
    decode_predictions,
)
from yolomodel.ops.boxes import compute_iou
from yolomodel.ops.nms import NmsOverlap
from yolomodel.ops.resize import ResizeTransform


class Prediction(BaseModel):
    """The prediction of one anchor for one class."""

    box: Box
    iou: float = Field(description="With the ground-truth box.")
    label: str = Field(description="The box's label or, without one, the anchor's best class.")
    objectness: float
    class_score: float
    score: float = Field(description="Objectness times class score.")


@dataclass(frozen=True, slots=True, kw_only=True)
class Candidate:
    """One anchor and class of one model input, before thresholds and NMS."""

    transform_index: int
    anchor_index: int
    class_id: int
    box: Floats
    """(4,) in image pixels, clipped and rounded as `/detect` would report it."""
    score: float


class DecodedPredictions:
    """The logits (A, 5 + classes) of each model input, and their detections under `options`."""

    def __init__(
        self,
        logits: Sequence[Floats],
        transforms: Sequence[ResizeTransform],
        image_size: Size,
        metadata: ModelMetadata,
        options: Options,
    ) -> None:
        self.transforms = transforms
        self.metadata = metadata
        self.options = options
        self.thresholds = get_thresholds(options, metadata)
        postprocessor = Postprocessor.from_metadata(metadata, relax_options(options, metadata))
        min_logit = postprocessor.min_objectness_logit
        candidates = [select_candidates(item, min_logit) for item in logits]
        self.replay = Replay(candidates, transforms, image_size, metadata)
        self.detections = self.replay.detect(options)
        self.nms_overlap = NmsOverlap(
            image_size=transforms[0].image_size, diou_exponent=metadata.diou_exponent
        )
        self._logits = logits
        self._boxes: dict[int, Floats] = {}

    def get_boxes(self, transform_index: int) -> Floats:
        """Return the box (A, 4) of every anchor of one input, in image pixels."""
        if transform_index not in self._boxes:
            transform = self.transforms[transform_index]
            priors = get_anchor_grid(self.metadata.scales, transform.input_size).priors
            logits = self._logits[transform_index][:, :FIRST_CLASS_COLUMN]
            boxes = transform.to_image(decode_predictions(logits, priors)[:, BOX_COLUMNS])
            self._boxes[transform_index] = transform.clip_boxes(boxes).round(2)
        return self._boxes[transform_index]

    def find_best_candidate(
        self, transform_index: int, anchor_indices: Ints, class_id: int | None
    ) -> Candidate:
        """Return the anchor, and class if `class_id` is None, with the best `get_margin`."""
        class_ids = np.arange(len(self.thresholds)) if class_id is None else np.array([class_id])
        logits = self._logits[transform_index][anchor_indices]
        columns = np.concatenate([np.arange(FIRST_CLASS_COLUMN), FIRST_CLASS_COLUMN + class_ids])
        scores = compute_class_scores(apply_sigmoid(logits[:, columns]))
        margins = scores - self.thresholds[class_ids].astype(float)
        row, column = divmod(int(margins.argmax()), len(class_ids))
        return Candidate(
            transform_index=transform_index,
            anchor_index=int(anchor_indices[row]),
            class_id=int(class_ids[column]),
            box=self.get_boxes(transform_index)[anchor_indices[row]],
            score=float(scores[row, column]),
        )

    def get_margin(self, candidate: Candidate) -> float:
        """Return the candidate's score minus the threshold of its class."""
        return candidate.score - float(self.thresholds[candidate.class_id])

    def get_detection(self, index: int) -> Candidate:
        """Return the candidate that became detection `index`."""
        return Candidate(
            transform_index=int(self.detections.transform_indices[index]),
            anchor_index=int(self.detections.anchor_indices[index]),
            class_id=int(self.detections.class_ids[index]),
            box=self.detections.boxes[index].round(2),
            score=float(self.detections.scores[index]),
        )

    def describe_candidate(self, candidate: Candidate, gt_box: Floats) -> Prediction:
        logits = self._logits[candidate.transform_index][candidate.anchor_index]
        probabilities = apply_sigmoid(logits)
        return Prediction(
            box=candidate.box.tolist(),
            iou=compute_iou(gt_box[None], candidate.box[None]).item(),
            label=self.metadata.classes[candidate.class_id],
            objectness=probabilities[OBJECTNESS_COLUMN],
            class_score=probabilities[FIRST_CLASS_COLUMN + candidate.class_id],
            score=candidate.score,
        )

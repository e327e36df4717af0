"""A verdict and a remedy for each ground-truth box, as `/anchors/diagnose` reports them."""

import numpy as np
from pydantic import BaseModel, Field

from yolomodel.diagnostics.matching import MATCH_IOU, GroundTruth
from yolomodel.diagnostics.parameters import Parameters, format_parameters
from yolomodel.diagnostics.predictions import DecodedPredictions, Prediction
from yolomodel.diagnostics.remedies import Remedy, RemedySearch
from yolomodel.diagnostics.replay import MIN_CONFIDENCE
from yolomodel.diagnostics.verdicts import Diagnosis, Verdict, diagnose_boxes
from yolomodel.metadata import ModelMetadata
from yolomodel.ops.boxes import compute_iou

_MAX_LISTED_CLASSES = 20
_DEFAULT_TRAINING_ADVICE = "check the box, or train on images like this one"
_TRAINING_ADVICE: dict[Verdict, str] = {
    "wrong_class": "check the label, or train on more examples of both classes",
    "badly_placed": "check the box, or train on more objects of this shape",
    "too_small": "use an image of higher resolution, or train on objects of this size",
    "no_anchor": "train on such boxes, which refits the anchors",
}


class Explanation(BaseModel):
    """Why one box was detected or missed, and what detects it."""

    verdict: Verdict
    reason: str = Field(description="What happened, and what to do about it.")
    remedy: Parameters | None = Field(
        description="The smallest change to the query that was run and detected the box.",
        examples=[{"confidence": 0.11}],
    )
    remedy_added_boxes: int | None = Field(description="How many other boxes the remedy adds.")
    near_remedy: Parameters | None = Field(
        description="A smaller change that detects it with an IoU from 0.25 to 0.5, "
        "which is the one to use if the box is imprecise."
    )
    responsible: Prediction = Field(description="From the anchor that training assigns to the box.")
    best: Prediction = Field(description="The prediction with the highest IoU in the same input.")
    evidence: Prediction | None = Field(
        description="The basis of the verdict: the match, the near miss, or the box that NMS kept."
    )


def explain_boxes(
    ground_truth: GroundTruth, predictions: DecodedPredictions, search: RemedySearch
) -> list[Explanation]:
    """Explain each box, with the remedies of a completed search."""
    diagnoses = diagnose_boxes(ground_truth.boxes, ground_truth.class_ids, predictions)
    return [
        _explain_box(index, diagnosis, ground_truth, predictions, search)
        for index, diagnosis in enumerate(diagnoses)
    ]


def describe_classes(metadata: ModelMetadata) -> str:
    """Return text such as `only these 2 classes: cat, dog`."""
    names = ", ".join(metadata.classes[:_MAX_LISTED_CLASSES])
    if (class_count := len(metadata.classes)) == 1:
        return f"only one class: {names}"
    if class_count > _MAX_LISTED_CLASSES:
        return f"only the {class_count} classes that /model lists"
    return f"only these {class_count} classes: {names}"


def _explain_box(
    index: int,
    diagnosis: Diagnosis,
    ground_truth: GroundTruth,
    predictions: DecodedPredictions,
    search: RemedySearch,
) -> Explanation:
    box = ground_truth.boxes[index]
    class_id = ground_truth.class_ids[index]

    def describe_anchor(anchor_index: int) -> Prediction:
        candidate = predictions.find_best_candidate(
            diagnosis.transform_index, np.array([anchor_index]), class_id
        )
        return predictions.describe_candidate(candidate, box)

    remedy = search.get_remedy(index)
    near_remedy = search.get_near_remedy(index)
    sentences = [diagnosis.description]
    if class_id is None:
        sentences.append(
            f"The model knows {describe_classes(predictions.metadata)}. "
            "For any other object, a detection is a false positive: train a model on its class."
        )
    if near_remedy:
        sentences.append(_describe_remedy(near_remedy))
    if remedy:
        sentences.append(_describe_remedy(remedy))
    elif near_remedy:
        sentences.append(f"No trial reached an IoU of {MATCH_IOU}: check the edges of the box.")
    elif diagnosis.verdict != "detected":
        sentences.append(_describe_failure(diagnosis.verdict, search))
    ious = compute_iou(box[None], predictions.get_boxes(diagnosis.transform_index))
    return Explanation(
        verdict=diagnosis.verdict,
        reason=" ".join(sentences),
        remedy=remedy.parameters if remedy else None,
        remedy_added_boxes=remedy.added_count if remedy else None,
        near_remedy=near_remedy.parameters if near_remedy else None,
        responsible=describe_anchor(diagnosis.anchor_index),
        best=describe_anchor(int(ious.argmax())),
        evidence=diagnosis.evidence and predictions.describe_candidate(diagnosis.evidence, box),
    )


def _describe_remedy(remedy: Remedy) -> str:
    added = {0: "no other box", 1: "1 other box"}.get(
        remedy.added_count, f"{remedy.added_count} other boxes"
    )
    return (
        f"Setting {format_parameters(remedy.parameters)} detects it as {remedy.label} "
        f"with IoU {remedy.iou:.2f}, and adds {added}."
    )


def _describe_failure(verdict: Verdict, search: RemedySearch) -> str:
    trials = "looser NMS or with tiling" if search.has_tried_tiling else "looser NMS"
    advice = _TRAINING_ADVICE.get(verdict, _DEFAULT_TRAINING_ADVICE)
    return f"No confidence down to {MIN_CONFIDENCE} detects it, even with {trials}: {advice}."

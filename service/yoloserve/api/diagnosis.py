"""Builds the response of `/anchors/diagnose`, and runs the trials that its remedies require."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import orjson
from starlette.responses import Response

from yolomodel.arrays import Floats, Size
from yolomodel.diagnostics.assignment import describe_assignments
from yolomodel.diagnostics.explanations import describe_classes, explain_boxes
from yolomodel.diagnostics.false_positives import (
    MAX_FALSE_POSITIVES,
    diagnose_false_positive,
    find_false_positives,
)
from yolomodel.diagnostics.fit import measure_fit
from yolomodel.diagnostics.matching import GroundTruth
from yolomodel.diagnostics.predictions import DecodedPredictions
from yolomodel.diagnostics.remedies import RemedySearch
from yolomodel.diagnostics.replay import Replay, relax_options
from yolomodel.errors import MAX_QUOTED_LENGTH, OptionError
from yolomodel.inference.engine_client import EngineClient
from yolomodel.inference.pipeline import InferenceResult
from yolomodel.inference.postprocessing import MAX_NMS_PAIRS
from yolomodel.inference.preprocessing import plan_inputs
from yolomodel.inference.request import Options
from yolomodel.metadata import ModelMetadata
from yolomodel.ops.boxes import get_box_sizes
from yolomodel.ops.resize import ResizeTransform
from yoloserve.api.context import RequestContext
from yoloserve.api.responses import create_json_response
from yoloserve.api.validation import validate_input
from yoloserve.schemas.anchors import MIN_BOX_SIDE, DiagnoseRequest

# The logits, the candidates that are selected from them, and the decoded boxes.
_BYTES_PER_LOGIT_BYTE = 2


def parse_fields(fields: Mapping[str, str]) -> DiagnoseRequest:
    """Parse a form that has one JSON field for each key, or the whole object under any name."""
    values: dict[str, Any] = {}
    for name, text in fields.items():
        try:
            value = orjson.loads(text)
        except orjson.JSONDecodeError as error:
            raise OptionError(f"{name[:MAX_QUOTED_LENGTH]}: invalid JSON: {error}") from None
        values |= value if isinstance(value, dict) else {name: value}
    return validate_input(DiagnoseRequest, values)


def describe_inputs(transforms: Sequence[ResizeTransform]) -> dict[str, Any]:
    """Return the `canvas` and `tiles` fields of a response."""
    first, *tiles = transforms
    layout = {"size": first.input_size, "content": first.resized_size, "offset": first.offset}
    return {"canvas": layout, "tiles": [tile.region for tile in tiles]}


def diagnose_without_image(
    body: DiagnoseRequest, engine: EngineClient, options: Options
) -> Response:
    if not (body.width and body.height):
        raise OptionError("width and height: required, unless the image is uploaded too")
    image_size = (body.width, body.height)
    transforms = plan_inputs(image_size, options, engine)
    return create_json_response(_describe_boxes(body, image_size, transforms, engine.metadata))


async def diagnose_with_image(
    context: RequestContext,
    body: DiagnoseRequest,
    image: bytes,
    engine: EngineClient,
    options: Options,
) -> Response:
    metadata = engine.metadata
    run_in_thread = context.run_in_thread

    async def run_model(options: Options, *, return_logits: bool = False) -> InferenceResult:
        result = await context.detect_one(engine, image, options, return_logits=return_logits)
        logit_bytes = sum(logits.nbytes for logits in result.logits)
        # The logits exist already, so this does not wait as `reserve_memory` would.
        context.reservation.acquire(byte_count=_BYTES_PER_LOGIT_BYTE * logit_bytes)
        return result

    class_ids = await run_in_thread(
        lambda: [_resolve_label(body, index, metadata) for index in range(len(body.boxes))]
    )
    result = await run_model(options, return_logits=True)
    image_size = result.detections.size
    transforms = result.detections.transforms
    _check_result(body, result)
    ground_truth = GroundTruth(_clip_boxes(body, image_size), class_ids)
    predictions = await run_in_thread(
        partial(DecodedPredictions, result.logits, transforms, image_size, metadata, options)
    )
    search = await run_in_thread(partial(RemedySearch, ground_truth, predictions))
    for trial_options in search.plan_reruns():
        replay = Replay.from_result(
            await run_model(relax_options(trial_options, metadata)), metadata
        )
        await run_in_thread(partial(search.try_inputs, trial_options, replay))

    def build_response() -> Response:
        content = _describe_boxes(body, image_size, transforms, metadata)
        explanations = explain_boxes(ground_truth, predictions, search)
        for entry, explanation in zip(content["boxes"], explanations, strict=True):
            entry |= explanation.model_dump()
        indices = find_false_positives(ground_truth, predictions.detections)
        content["false_positive_count"] = len(indices)
        content["false_positives"] = [
            diagnose_false_positive(index, ground_truth, predictions).model_dump()
            for index in indices[:MAX_FALSE_POSITIVES]
        ]
        return create_json_response(content)

    return await run_in_thread(build_response)


def _describe_boxes(
    body: DiagnoseRequest,
    image_size: Size,
    transforms: Sequence[ResizeTransform],
    metadata: ModelMetadata,
) -> dict[str, Any]:
    assignments = describe_assignments(
        _clip_boxes(body, image_size), metadata.scales, transforms, metadata.loss
    )
    box_sizes = np.reshape([assignment.input_size for assignment in assignments], (-1, 2))
    return {
        "width": image_size[0],
        "height": image_size[1],
        **describe_inputs(transforms),
        "boxes": [
            {"label": item.label, **assignment.model_dump()}
            for item, assignment in zip(body.boxes, assignments, strict=True)
        ],
        "summary": measure_fit(box_sizes, metadata.scales).model_dump(),
    }


def _check_result(body: DiagnoseRequest, result: InferenceResult) -> None:
    width, height = result.detections.size
    if (body.width or width, body.height or height) != (width, height):
        raise OptionError(f"width and height: the upright image is {width}x{height}")
    if len(result.detections) > MAX_NMS_PAIRS:  # Only tiling can exceed it.
        raise OptionError(f"max_detections: at most {MAX_NMS_PAIRS} detections can be diagnosed")


def _clip_boxes(body: DiagnoseRequest, image_size: Size) -> Floats:
    """Clip the boxes to the image, as training does."""
    boxes = np.array([item.box for item in body.boxes], float).reshape(-1, 4)
    boxes = boxes.clip(0, image_size * 2)
    if len(outside_indices := np.flatnonzero(get_box_sizes(boxes).min(axis=1) < MIN_BOX_SIDE)):
        raise OptionError(f"boxes[{outside_indices[0]}].box: outside the image")
    return boxes


def _resolve_label(body: DiagnoseRequest, index: int, metadata: ModelMetadata) -> int | None:
    if (label := body.boxes[index].label) is None:
        return None
    try:
        return metadata.resolve_class_ids([label])[0]
    except OptionError as error:
        raise OptionError(
            f"boxes[{index}].label: {error}; it knows {describe_classes(metadata)}"
        ) from None

"""The DeepStack and CodeProject.AI protocol, for Frigate, Home Assistant and Blue Iris."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.datastructures import QueryParams

from yolomodel.class_names import to_coco_name
from yolomodel.errors import OptionError
from yolomodel.inference.pipeline import InferenceResult
from yolomodel.inference.postprocessing import MAX_NMS_PAIRS
from yolomodel.inference.request import Options
from yolomodel.metadata import ModelMetadata
from yoloserve.api import openapi
from yoloserve.api.context import RequestContext
from yoloserve.api.forms import read_authenticated_form
from yoloserve.api.query import parse_pairs, parse_query
from yoloserve.api.responses import create_json_response
from yoloserve.api.route_table import RouteGroup
from yoloserve.api.validation import validate_input
from yoloserve.core.options import build_options
from yoloserve.errors import HttpError
from yoloserve.schemas.deepstack import (
    CodeProjectStatus,
    CustomModelList,
    DeepStackFailure,
    DeepStackFields,
    DeepStackResponse,
)
from yoloserve.schemas.detection import ModelQuery, OptionsQuery

_DETECTION_PATH = "/v1/vision/detection"
_CUSTOM_PATH = "/v1/vision/custom/{name}"
_STATUS_PATH = "/v1/status/{item}"

_DEFAULT_CONFIDENCE = 0.4
# The size of Frigate's result array. Frigate is the only client that sends no `min_confidence`.
_FRIGATE_MAX_PREDICTIONS = 20
# Camera software can often set only the URL. Other parameters are ignored, as in DeepStack.
_NATIVE_PARAMETERS = ("model", "tile", "overlap", "region")
_BOX_KEYS = ("x_min", "y_min", "x_max", "y_max")
_DETECTION_OPENAPI: dict[str, Any] = {
    "response_model": DeepStackResponse,
    "openapi_extra": openapi.describe_request(
        form={"image": openapi.FILE_SCHEMA, **DeepStackFields.model_json_schema()["properties"]}
    ),
}

router = APIRouter(
    tags=["Detection"],
    responses={"default": {"model": DeepStackFailure, "description": "An error."}},
)


@router.post(
    _DETECTION_PATH,
    name="deepstack",
    summary="Detect objects, as DeepStack does",
    **_DETECTION_OPENAPI,
)
async def detect_with_default_model(request: Request) -> Response:
    """For camera software. Labels have COCO's spelling.

    The query or the form may also have `model`, `tile`, `overlap` and `region`, as in `/detect`.
    """
    return await _detect_objects(RequestContext.from_request(request), None)


@router.post("/v1/vision/custom/list", summary="List the models, as CodeProject.AI does")
async def list_custom_models(request: Request) -> CustomModelList:
    """Every served model counts as a custom model."""
    records = RequestContext.from_request(request).service.models.list_models()
    return CustomModelList(success=True, models=[record.name for record in records])


@router.post(_CUSTOM_PATH, summary="Detect objects with a named model", **_DETECTION_OPENAPI)
async def detect_with_custom_model(request: Request, name: str) -> Response:
    """Like `/v1/vision/detection`."""
    return await _detect_objects(RequestContext.from_request(request), name)


@router.get(_STATUS_PATH, summary="Status, as CodeProject.AI reports it")
async def get_status(request: Request, item: str) -> CodeProjectStatus:
    """`ping`, `version`, `updateavailable` and any other `item` have the same response."""
    is_healthy = RequestContext.from_request(request).service.status == "ok"
    return CodeProjectStatus(success=is_healthy, message=request.app.version, updateAvailable=False)


@router.get(
    "/v1/vision/labelmap",
    summary="A label map for Frigate",
    response_class=PlainTextResponse,
    openapi_extra=openapi.describe_request(query=ModelQuery),
)
async def get_label_map(request: Request) -> str:
    """Frigate discards a response from the first label that is not in its label map."""
    context = RequestContext.from_request(request)
    classes = context.get_engine(parse_query(context, ModelQuery).model).metadata.classes
    # Frigate compares labels in lower case, and looks up a truck as a car.
    labels = [" ".join(to_coco_name(name).lower().splitlines()) for name in classes]
    labels = ["car" if label == "truck" else label for label in labels]
    return "".join(f"{class_id} {label}\n" for class_id, label in enumerate(labels))


async def _detect_objects(context: RequestContext, model_name: str | None) -> Response:
    form = await read_authenticated_form(context)
    nonempty_fields = {name: value for name, value in form.fields.items() if value}
    fields = validate_input(DeepStackFields, nonempty_fields)
    query = _parse_native_parameters(context, nonempty_fields)
    if model_name and query.model not in (None, model_name):
        raise OptionError("model: the path names another model, so remove this parameter")
    engine = context.get_engine(model_name or query.model)
    options = _build_options(query, fields.min_confidence, engine.metadata)
    result = await context.detect_one(engine, form.get_single_image(context.route.label), options)
    return await context.run_formatter(
        lambda: create_json_response(_format_result(result, context.elapsed_seconds)),
        len(result.detections),
    )


def _parse_native_parameters(context: RequestContext, fields: Mapping[str, str]) -> OptionsQuery:
    """The query overrides the form."""
    values = {**fields, **QueryParams(context.query_string)}
    pairs = [(name, value) for name in _NATIVE_PARAMETERS if (value := values.get(name))]
    return parse_pairs(OptionsQuery, pairs)


def _build_options(
    query: OptionsQuery, min_confidence: float | None, metadata: ModelMetadata
) -> Options:
    options = build_options(query, metadata)
    if min_confidence is not None:
        return replace(options, confidence=min_confidence, max_detections=MAX_NMS_PAIRS)
    confidence = None if metadata.thresholds else _DEFAULT_CONFIDENCE
    return replace(options, confidence=confidence, max_detections=_FRIGATE_MAX_PREDICTIONS)


def _format_result(result: InferenceResult, elapsed_seconds: float) -> dict[str, Any]:
    predictions = [
        {"label": to_coco_name(item["label"]), "confidence": item["score"]}
        | dict(zip(_BOX_KEYS, map(round, item["box"]), strict=True))
        for item in result.detections.to_dict()["detections"]
    ]
    labels = dict.fromkeys(prediction["label"] for prediction in predictions)
    return {
        "success": True,
        "predictions": predictions,
        "truncated": result.detections.truncated,
        "count": len(predictions),
        "message": f"Found {', '.join(labels)}" if labels else "No objects found",
        "duration": round(1000 * elapsed_seconds),
        "processMs": round(1000 * elapsed_seconds),
        "inferenceMs": round(1000 * result.inference_seconds),
    }


def _format_error(error: HttpError) -> dict[str, Any]:
    return DeepStackFailure(success=False, error=str(error)).model_dump()


ROUTES = RouteGroup(
    router=router,
    public_paths={_STATUS_PATH},
    body_key_paths={_DETECTION_PATH, _CUSTOM_PATH},
    unlogged_paths={_STATUS_PATH},
    format_error=_format_error,
    error_prefixes=("/v1/",),
)

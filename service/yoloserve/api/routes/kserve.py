"""KServe's v2 REST protocol, with Triton's binary tensor extension."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response

from yolomodel.errors import OptionError
from yolomodel.inference.detections import Detections
from yoloserve.api import tensors
from yoloserve.api.body import read_body
from yoloserve.api.context import RequestContext
from yoloserve.api.json_body import (
    MAX_INLINE_PARSE_BYTES,
    count_json_values,
    estimate_image_parse_bytes,
)
from yoloserve.api.query import parse_pairs
from yoloserve.api.responses import create_json_response
from yoloserve.api.route_table import RouteGroup
from yoloserve.core.options import build_options
from yoloserve.errors import BadRequestError, HttpError, UnavailableError
from yoloserve.schemas.detection import OptionsQuery
from yoloserve.schemas.kserve import (
    InferRequest,
    InferResponse,
    KServeFailure,
    KServeModelMetadata,
    ServerMetadata,
)

_INFER_PATH = "/v2/models/{name}/infer"
_LIVE_PATH = "/v2/health/live"
_READY_PATH = "/v2/health/ready"
_MODEL_READY_PATH = "/v2/models/{name}/ready"

_JSON_LENGTH_HEADER = "inference-header-content-length"
# Triton's and KServe's clients set these, and none affects a detection.
_PROTOCOL_PARAMETERS = frozenset({"binary_data_output", "content_type", "priority", "timeout"})
_MAX_METADATA_VALUES = 256
# Formatting this many tensor rows costs at most as much as one detection of `/detect`.
_ROWS_PER_DETECTION = 8
_EXAMPLE_REQUEST = {
    "inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": ["BASE64"]}],
    "parameters": {"confidence": 0.5},
}

router = APIRouter(
    tags=["KServe"], responses={"default": {"model": KServeFailure, "description": "An error."}}
)


@router.get("/v2", summary="Server metadata")
async def get_server_metadata(request: Request) -> ServerMetadata:
    return ServerMetadata(
        name="yoloserve", version=request.app.version, extensions=["binary_tensor_data"]
    )


@router.get(_LIVE_PATH, summary="Liveness probe")
async def check_server_live(request: Request) -> Response:
    """Like `/health/live`."""
    is_live = RequestContext.from_request(request).service.status != "failed"
    return create_json_response({"live": is_live}, 200 if is_live else 503)


@router.get(_READY_PATH, summary="Readiness probe")
async def check_server_ready(request: Request) -> Response:
    """Like `/health/ready`."""
    is_ready = RequestContext.from_request(request).service.status == "ok"
    return create_json_response({"ready": is_ready}, 200 if is_ready else 503)


@router.get("/v2/models/{name}", summary="Model metadata")
async def get_model_metadata(request: Request, name: str) -> KServeModelMetadata:
    """The tensors are the same for every model. `/model` has the class names."""
    record = RequestContext.from_request(request).service.models.get_record(name)
    return KServeModelMetadata(
        name=record.name,
        platform="onnx_onnxv1",
        inputs=tensors.INPUT_TENSORS,
        outputs=tensors.OUTPUT_TENSORS,
    )


@router.get(_MODEL_READY_PATH, summary="Model readiness")
async def check_model_ready(request: Request, name: str) -> Response:
    """503 if the model has failed, and during shutdown."""
    context = RequestContext.from_request(request)
    context.get_engine(name)
    if context.service.status != "ok":
        raise UnavailableError("the server is stopping")
    return create_json_response({"name": name, "ready": True})


@router.post(
    _INFER_PATH,
    summary="Detect objects",
    response_model=InferResponse,
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": {
                "application/json": {"schema": {"type": "object"}, "example": _EXAMPLE_REQUEST}
            },
        }
    },
)
async def infer(request: Request, name: str) -> Response:
    """The input `image` holds encoded images, and `parameters` takes the options of `/detect`."""
    return await _handle_infer(RequestContext.from_request(request))


async def _handle_infer(context: RequestContext) -> Response:
    model_name = context.path_parameters["name"]
    context.get_engine(model_name)  # An unknown model is rejected before the upload.
    context.service.check_queue_capacity()
    request, images = await _read_request(context)
    context.reservation.release_working_memory()
    engine = context.get_engine(model_name)
    options = build_options(_parse_parameters(request), engine.metadata)
    results = []
    for result in await context.detect(engine, images, options):
        if isinstance(result, Exception):
            raise result  # The protocol has no partial success.
        results.append(result.detections)
    padded_count = len(results) * max(map(len, results))
    create_response = partial(_create_response, request, model_name, results)
    return await context.run_formatter(create_response, padded_count // _ROWS_PER_DETECTION)


async def _read_request(context: RequestContext) -> tuple[InferRequest, list[bytes]]:
    body = await read_body(context)
    json_length = context.headers.get(_JSON_LENGTH_HEADER.encode(), b"%d" % len(body)).strip()
    if not json_length.isdigit() or len(json_length) > 18:
        raise BadRequestError("Inference-Header-Content-Length must be a byte count")
    max_images = context.service.settings.max_images
    parse_request = partial(tensors.parse_request, body, int(json_length), max_images)
    await context.reserve_memory(estimate_image_parse_bytes(body))
    if int(json_length) > tensors.MAX_METADATA_BYTES:
        max_values = 2 * max_images + _MAX_METADATA_VALUES
        await count_json_values(context, body[: int(json_length)], max_values)
    if len(body) <= MAX_INLINE_PARSE_BYTES:
        return parse_request()
    return await context.run_in_thread(parse_request)


def _parse_parameters(request: InferRequest) -> OptionsQuery:
    parameters = request.parameters or {}
    if "model" in parameters:
        raise OptionError("model: the path names the model, so remove this parameter")
    pairs = [
        (name, str(value)) for name, value in parameters.items() if name not in _PROTOCOL_PARAMETERS
    ]
    return parse_pairs(OptionsQuery, pairs)


def _create_response(
    request: InferRequest, model_name: str, results: Sequence[Detections]
) -> Response:
    arrays = tensors.create_output_arrays(results)
    is_binary_default = (request.parameters or {}).get("binary_data_output") is True
    requested: dict[str, bool | None] = {
        output.name: output.parameters.binary_data for output in request.outputs or ()
    }
    outputs = []
    binary_parts = []
    for name, binary_data in (requested or dict.fromkeys(arrays)).items():
        is_binary = is_binary_default if binary_data is None else binary_data
        outputs.append(tensors.describe_output(name, arrays[name], is_binary=is_binary))
        if is_binary:
            binary_parts.append(arrays[name].tobytes())
    document: dict[str, Any] = {
        "model_name": model_name,
        "parameters": {"truncated": any(detections.truncated for detections in results)},
        "outputs": outputs,
    }
    if request.id is not None:
        document["id"] = request.id
    if not binary_parts:
        return create_json_response(document)
    json_part = orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(
        b"".join([json_part, *binary_parts]),
        headers={_JSON_LENGTH_HEADER: str(len(json_part))},
        media_type="application/octet-stream",
    )


def _format_error(error: HttpError) -> dict[str, Any]:
    return KServeFailure(error=str(error)).model_dump()


ROUTES = RouteGroup(
    router=router,
    public_paths={_LIVE_PATH, _READY_PATH},
    unlogged_paths={_LIVE_PATH, _READY_PATH, _MODEL_READY_PATH},
    format_error=_format_error,
    error_prefixes=("/v2/",),
    direct_endpoints={_INFER_PATH: _handle_infer},
)

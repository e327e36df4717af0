"""`POST /detect`, the native protocol."""

import math
from collections.abc import Sequence
from functools import partial

from fastapi import APIRouter, Request, Response

from yolomodel.inference.detections import Detections
from yolomodel.inference.engine_client import EngineClient
from yolomodel.inference.pipeline import InferenceResult
from yolomodel.inference.request import Options
from yolomodel.io.image import LazyImage
from yolomodel.metadata import ModelMetadata
from yolomodel.visualization import MAX_SIDE, render_detections
from yoloserve.api import openapi
from yoloserve.api.context import RequestContext
from yoloserve.api.formats import format_coco, format_native, format_roboflow
from yoloserve.api.forms import read_form
from yoloserve.api.query import parse_query
from yoloserve.api.responses import create_json_response
from yoloserve.api.route_table import RouteGroup
from yoloserve.api.uploads import Form, Upload
from yoloserve.core.options import build_options
from yoloserve.errors import HttpError, serialize_error, to_http_error
from yoloserve.schemas.detection import DetectQuery, DetectRequest, DetectResponse, OptionsQuery
from yoloserve.schemas.formats import CocoResult, RoboflowResult

PATH = "/detect"

# An upper bound of the peak memory of the copies that drawing makes.
_BYTES_PER_RENDERED_PIXEL = 16

router = APIRouter(tags=["Detection"])


@router.post(
    PATH,
    name="detect",
    summary="Detect objects",
    responses={
        200: {
            "model": DetectResponse | RoboflowResult | list[CocoResult | RoboflowResult],
            "description": "For `format=json`, a DetectResponse. For `coco`, a list of CocoResult. "
            "For `roboflow`, a RoboflowResult, or a list of them for several images.",
        },
        207: {"model": DetectResponse, "description": "Some of the images failed."},
    },
    openapi_extra=openapi.describe_request(
        query=DetectQuery,
        form={"image": {"type": "array", "items": openapi.FILE_SCHEMA}},
        json=DetectRequest,
        raw=True,
    ),
)
async def detect_objects(request: Request) -> Response:
    """Send an image as the body, files as multipart under any names, or base64 in JSON."""
    return await _handle_detect(RequestContext.from_request(request))


@router.post(
    f"{PATH}/image",
    name="draw",
    summary="Draw the detected objects",
    response_class=Response,
    responses={
        200: {
            "description": "The upright image with its boxes.",
            # Generated clients recognize only the generic type as binary.
            "content": {
                media_type: {"schema": openapi.FILE_SCHEMA}
                for media_type in ("image/jpeg", "application/octet-stream")
            },
        }
    },
    openapi_extra=openapi.describe_request(
        query=OptionsQuery, form={"image": openapi.FILE_SCHEMA}, json=DetectRequest, raw=True
    ),
)
async def draw_objects(request: Request) -> Response:
    """The same as `/detect?format=image`: a JPEG of one image."""
    context = RequestContext.from_request(request)
    query, form = await _read_request(context, OptionsQuery)
    return await _render_image(context, query, form)


async def _read_request[Q: OptionsQuery](
    context: RequestContext, schema: type[Q]
) -> tuple[Q, Form]:
    query = parse_query(context, schema)  # An invalid query is rejected before the upload.
    form = await read_form(context, schema.__pydantic_fields__)
    return parse_query(context, schema, form.fields) if form.fields else query, form


async def _handle_detect(context: RequestContext) -> Response:
    query, form = await _read_request(context, DetectQuery)
    if query.format == "image":
        return await _render_image(context, query, form)

    engine = context.get_engine(query.model)
    options = build_options(query, engine.metadata)
    filenames = [upload.filename for upload in form.uploads]
    results = await _detect_uploads(context, engine, form.uploads, options)
    successes = [result for result in results if isinstance(result, Detections)]
    if len(successes) < len(results):
        if not successes or query.format != "json":
            raise _select_request_error(filenames, results)
        for result in results:
            if isinstance(result, HttpError):
                context.service.metrics.record_rejection(result.code)

    if query.format == "json":
        format_response = partial(_format_native, filenames, results, query, engine.metadata)
    else:
        format_response = partial(_format_external, filenames, successes, query, engine.metadata)
    return await context.run_formatter(format_response, sum(map(len, successes)))


ROUTES = RouteGroup(router=router, direct_endpoints={PATH: _handle_detect})


async def _detect_uploads(
    context: RequestContext, engine: EngineClient, uploads: Sequence[Upload], options: Options
) -> list[Detections | HttpError]:
    images = [upload.content for upload in uploads if isinstance(upload.content, bytes)]
    outputs = iter(await context.detect(engine, images, options))
    results = [next(outputs) if isinstance(u.content, bytes) else u.content for u in uploads]
    return [
        result.detections if isinstance(result, InferenceResult) else to_http_error(result)
        for result in results
    ]


def _select_request_error(
    filenames: Sequence[str | None], results: Sequence[Detections | HttpError]
) -> HttpError:
    """Return the image error with the highest status. A 4xx names its file; a 5xx is logged."""
    errors = {index: item for index, item in enumerate(results) if isinstance(item, HttpError)}
    index, error = max(errors.items(), key=lambda item: item[1].status_code)
    if filenames[index] and error.status_code < 500:
        named_error = type(error)(f"{filenames[index]}: {error}")
        named_error.log_message = str(error)
        return named_error
    return error


def _format_native(
    filenames: Sequence[str | None],
    results: Sequence[Detections | HttpError],
    query: DetectQuery,
    metadata: ModelMetadata,
) -> Response:
    entries = []
    status_code = 200
    for filename, result in zip(filenames, results, strict=True):
        if isinstance(result, Detections):
            entries.append(format_native(filename, result, metadata, explain=query.explain))
        else:
            entries.append({"filename": filename, "error": serialize_error(result)})
            status_code = 207
    return create_json_response({"model": metadata.name, "results": entries}, status_code)


def _format_external(
    filenames: Sequence[str | None],
    results: Sequence[Detections],
    query: DetectQuery,
    metadata: ModelMetadata,
) -> Response:
    headers = _create_truncation_header(results)
    if query.format == "coco":
        return create_json_response(format_coco(filenames, results, metadata), headers=headers)
    entries = [format_roboflow(detections) for detections in results]
    return create_json_response(entries if len(entries) > 1 else entries[0], headers=headers)


async def _render_image(context: RequestContext, query: OptionsQuery, form: Form) -> Response:
    engine = context.get_engine(query.model)
    options = build_options(query, engine.metadata)
    content = form.get_single_image("format=image")
    detections = (await context.detect_one(engine, content, options)).detections
    max_pixels = context.service.settings.max_pixels
    image = await context.run_in_thread(partial(LazyImage, content, max_pixels))
    scale_factor = min(1, MAX_SIDE / max(image.size))
    width, height = (math.ceil(side * scale_factor) for side in image.size)
    render_bytes = _BYTES_PER_RENDERED_PIXEL * width * height
    await context.reserve_memory(image.estimate_decode_bytes((width, height)) + render_bytes)
    jpeg = await context.run_in_thread(partial(render_detections, image, detections))
    return Response(jpeg, headers=_create_truncation_header([detections]), media_type="image/jpeg")


def _create_truncation_header(results: Sequence[Detections]) -> dict[str, str]:
    """For the formats that have no `truncated` field."""
    return {"X-Truncated": str(any(detections.truncated for detections in results)).lower()}

"""The `/anchors` routes. Their grids are those of the model inputs that `/detect` would use."""

import codecs
from collections.abc import AsyncIterator
from functools import partial
from itertools import chain

import msgspec
import numpy as np
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from yolomodel.arrays import Floats, Ints
from yolomodel.diagnostics import generate
from yolomodel.diagnostics.assignment import get_scale_name
from yolomodel.diagnostics.fit import Comparison, compare_anchors
from yolomodel.errors import OptionError
from yolomodel.inference.engine_client import EngineClient
from yolomodel.inference.preprocessing import plan_inputs
from yolomodel.inference.request import Options
from yolomodel.ops.anchors import get_anchor_grid
from yolomodel.ops.boxes import compute_iou
from yoloserve.api import diagnosis, openapi
from yoloserve.api.body import read_body
from yoloserve.api.context import RequestContext
from yoloserve.api.forms import get_multipart_boundary, read_form
from yoloserve.api.json_body import count_json_values, read_json
from yoloserve.api.query import parse_query
from yoloserve.api.responses import create_json_response, serialize_json
from yoloserve.core.options import build_options
from yoloserve.core.service import Service
from yoloserve.schemas import anchors as schemas
from yoloserve.schemas.detection import ModelQuery, OptionsQuery

# Each route's `name` determines its OpenAPI operation id, which generated clients depend on.
router = APIRouter(prefix="/anchors", tags=["Anchors"])

_MAX_FIT_JSON_BYTES = 48 << 20
# A list and two numbers for each size, and the enclosing object, list and seed.
_MAX_FIT_VALUES = 3 * schemas.MAX_SIZES + 3
# Upper bounds of peak memory, which a request reserves before it allocates.
_PARSED_BYTES_PER_CHARACTER = 100
_BYTES_PER_FIT_VALUE = 64
_BYTES_PER_FIT_BYTE = 3
_BYTES_PER_IOU = 64
_IOUS_PER_CHUNK = 16_000
_MAX_MESSAGE_LENGTH = 200


@router.get(
    "",
    name="describe",
    summary="The model's anchors",
    openapi_extra=openapi.describe_request(query=schemas.AnchorsQuery),
)
async def describe_anchors(request: Request) -> schemas.AnchorsResponse:
    """Each scale's stride, grid and anchor sizes, and the tiles of an image."""
    context = RequestContext.from_request(request)
    query = parse_query(context, schemas.AnchorsQuery)
    engine = context.get_engine(query.model)
    size = (query.width, query.height) if query.width and query.height else engine.metadata.size
    options = Options(tile=query.tile, overlap=query.overlap, region=query.region)
    transforms = plan_inputs(size, options, engine)
    input_size = transforms[0].input_size
    scales = [
        schemas.ScaleDescription(
            name=get_scale_name(index),
            stride=scale.stride,
            grid=scale.get_grid_size(input_size),
            anchors=list(scale.anchors),
            count=scale.count_anchors(input_size),
        )
        for index, scale in enumerate(engine.metadata.scales)
    ]
    total = sum(scale.count for scale in scales)
    return schemas.AnchorsResponse(
        total=total, scales=scales, **diagnosis.describe_inputs(transforms)
    )


@router.post(
    "/generate",
    summary="Anchor boxes",
    response_model=schemas.GenerateResponse,
    openapi_extra=openapi.describe_request(query=ModelQuery, json=schemas.GenerateRequest),
)
async def generate_anchors(request: Request) -> Response:
    """Per-pixel anchors from `sizes` and `ratios` or, without them, the model's own.

    A page has up to 10,000 boxes.
    """
    context = RequestContext.from_request(request)
    query = parse_query(context, ModelQuery)
    body = await read_json(context, schemas.GenerateRequest)
    engine = context.get_engine(query.model)
    return await context.run_in_thread(partial(_generate_page, body, engine))


@router.post(
    "/iou",
    name="pairwise_iou",
    summary="Pairwise IoU",
    response_model=schemas.IouResponse,
    openapi_extra=openapi.describe_request(json=schemas.IouRequest),
)
async def compute_pairwise_iou(request: Request) -> Response:
    """The IoU of up to 1,000 boxes with up to 1,000 others."""
    context = RequestContext.from_request(request)
    body = await read_json(context, schemas.IouRequest)
    a, b = (np.array(boxes, float).reshape(-1, 4) for boxes in (body.a, body.b))
    chunks = _stream_ious(context.service, a, b)
    if len(a) * len(b) > _IOUS_PER_CHUNK and request.scope["http_version"] != "1.0":
        context.reservation.release()  # A stalled client would hold it until `write_timeout`.
        return StreamingResponse(chunks, media_type="application/json")
    await context.reserve_memory(_BYTES_PER_IOU * len(a) * len(b))
    return Response(b"".join([chunk async for chunk in chunks]), media_type="application/json")


@router.post(
    "/diagnose",
    name="diagnose",
    summary="Explain misses and false positives",
    response_model=schemas.DiagnoseResponse,
    openapi_extra=openapi.describe_request(
        query=OptionsQuery,
        json=schemas.DiagnoseRequest,
        form={
            "image": openapi.FILE_SCHEMA,
            "boxes": {
                "type": "string",
                "description": "A JSON list of objects with `box` and, optionally, `label`.",
                "examples": ['[{"box": [10, 10, 200, 200]}]'],
            },
        },
    ),
)
async def diagnose_boxes(request: Request) -> Response:
    """The responsible anchor of each of up to 1,000 boxes.

    With the image, also whether `/detect` finds each box with this query, or else why not and which
    parameters do find it; and a diagnosis of the detections that match no box.
    """
    context = RequestContext.from_request(request)
    query = parse_query(context, OptionsQuery)
    if not get_multipart_boundary(context):
        body = await read_json(context, schemas.DiagnoseRequest)
        engine = context.get_engine(query.model)
        options = build_options(query, engine.metadata)
        return await context.run_in_thread(
            partial(diagnosis.diagnose_without_image, body, engine, options)
        )
    form = await read_form(context)
    query = parse_query(context, OptionsQuery, form.fields)
    fields = {
        name: text for name, text in form.fields.items() if name not in type(query).model_fields
    }
    await context.reserve_memory(_PARSED_BYTES_PER_CHARACTER * sum(map(len, fields.values())))
    body = await context.run_in_thread(partial(diagnosis.parse_fields, fields))
    engine = context.get_engine(query.model)
    options = build_options(query, engine.metadata)
    image = form.get_single_image("diagnose")
    return await diagnosis.diagnose_with_image(context, body, image, engine, options)


@router.post(
    "/fit",
    summary="Fit anchors to boxes",
    response_model=Comparison,
    openapi_extra=openapi.describe_request(query=ModelQuery, json=schemas.FitRequest),
)
async def fit_anchors(request: Request) -> Response:
    """Seeded k-means on up to 1,000,000 sizes, for as many anchors as the model has."""
    context = RequestContext.from_request(request)
    query = parse_query(context, ModelQuery)
    body = await read_body(context, _MAX_FIT_JSON_BYTES)
    scales = context.get_engine(query.model).metadata.scales
    # The parser checks the list's length only at its end, so the values are counted first.
    value_count = await count_json_values(context, body, max_values=None)
    if value_count > _MAX_FIT_VALUES:
        raise OptionError(f"sizes: expected at most {schemas.MAX_SIZES:,} pairs of numbers")
    await context.reserve_memory(
        _BYTES_PER_FIT_VALUE * value_count + _BYTES_PER_FIT_BYTE * len(body)
    )

    def compute_response() -> Response:
        box_sizes, seed = _parse_fit_body(body)
        return create_json_response(compare_anchors(box_sizes, scales, seed).model_dump())

    return await context.run_in_thread(compute_response)


async def _stream_ious(service: Service, a: Floats, b: Floats) -> AsyncIterator[bytes]:
    """Yield the JSON of an `IouResponse`, which has up to 20 MB, in chunks."""

    def serialize_rows(start: int) -> bytes:
        rows = serialize_json(compute_iou(a[start : start + row_count], b))[1:-1]
        return b"," + rows if start else rows

    row_count = _IOUS_PER_CHUNK // max(len(b), 1)
    yield b'{"iou":['
    for start in range(0, len(a), row_count):
        yield await service.run_in_time_slice(partial(serialize_rows, start))
    yield b"]}"


def _parse_fit_body(body: bytes) -> tuple[Floats, int]:
    body = body.removeprefix(codecs.BOM_UTF8)
    # The parser's error would quote a long key with one emoji at four bytes per character.
    if not body.isascii() or b"\\u" in body:
        raise OptionError("expected sizes, as pairs of numbers, and a seed: the JSON is not ASCII")
    try:
        parsed = msgspec.json.decode(body, type=schemas.FitBody, strict=False)
    except msgspec.DecodeError as error:
        message = str(error)[:_MAX_MESSAGE_LENGTH]
        raise OptionError(f"expected sizes, as pairs of numbers, and a seed: {message}") from None
    return np.fromiter(chain.from_iterable(parsed.sizes), float).reshape(-1, 2), parsed.seed


def _generate_page(body: schemas.GenerateRequest, engine: EngineClient) -> Response:
    size = (body.width, body.height)
    if body.sizes and body.ratios:
        anchor_sizes = generate.compute_pixel_anchor_sizes(size, body.sizes, body.ratios)
        total = body.width * body.height * len(anchor_sizes)
        indices = _get_page_indices(body, total)
        if body.pixel:
            pixel_index = body.pixel[1] * body.width + body.pixel[0]
            indices = pixel_index * len(anchor_sizes) + np.arange(len(anchor_sizes))
        boxes = generate.generate_pixel_anchors(size, anchor_sizes, indices)
    else:
        scales = engine.metadata.scales
        [transform] = plan_inputs(size, Options(tile="off"), engine)
        total = len(get_anchor_grid(scales, transform.input_size))
        indices = _get_page_indices(body, total)
        if body.pixel:
            indices = generate.find_anchors_at_pixel(scales, transform, body.pixel)
        boxes = generate.generate_model_anchors(scales, transform, indices) / (size * 2)
    return create_json_response({"total": total, "boxes": boxes})


def _get_page_indices(body: schemas.GenerateRequest, total: int) -> Ints:
    return np.arange(min(body.offset, total), min(body.offset + body.limit, total))

"""The served models: their list, their metadata, and hot reload."""

from fastapi import APIRouter, Request

from yoloserve.api import openapi
from yoloserve.api.context import RequestContext
from yoloserve.api.query import parse_query
from yoloserve.schemas.detection import ModelQuery
from yoloserve.schemas.model import Limits, ModelDescription
from yoloserve.schemas.model_list import ModelEntry, ModelList

router = APIRouter(tags=["Status"])


@router.get("/models", summary="List the models")
async def list_models(request: Request) -> ModelList:
    """Each model's file hash, load time and last error."""
    records = RequestContext.from_request(request).service.models.list_models()
    return ModelList(models=[ModelEntry.model_validate(record) for record in records])


@router.post("/models/{name}/reload", summary="Reload a model")
async def reload_model(request: Request, name: str) -> ModelEntry:
    """Read the model's configured path again, and respond once every worker serves the new file.

    If it fails to load, the response is a 409 with the reason, and the old model keeps serving.
    """
    record = await RequestContext.from_request(request).service.models.reload_model(name)
    return ModelEntry.model_validate(record)


@router.get(
    "/model",
    name="model",
    summary="A model's metadata",
    openapi_extra=openapi.describe_request(query=ModelQuery),
)
async def describe_model(request: Request) -> ModelDescription:
    """Its classes in id order, its input size, its anchors and its stored defaults."""
    context = RequestContext.from_request(request)
    name = parse_query(context, ModelQuery).model
    engine = context.get_engine(name, allow_failed=True)
    metadata = engine.metadata
    thresholds = None
    if metadata.thresholds:
        thresholds = dict(zip(metadata.classes, metadata.thresholds, strict=True))
    return ModelDescription.model_validate(
        {
            **dict(metadata),
            **vars(engine.config),
            "thresholds": thresholds,
            "int8_agreement": metadata.int8 and metadata.int8.agreement,
            "limits": Limits.model_validate(context.service.settings, from_attributes=True),
        }
    )

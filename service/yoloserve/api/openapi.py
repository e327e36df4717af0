"""Describes requests in the OpenAPI document.

Routes read their own bodies, in order to limit them and to parse them off the event loop. FastAPI
therefore cannot infer their schemas, which are derived here from the models that validate them.
"""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

from yoloserve.schemas.errors import ErrorResponse

FILE_SCHEMA = {"type": "string", "format": "binary"}


def describe_request(
    *,
    query: type[BaseModel] | None = None,
    json: type[BaseModel] | None = None,
    form: dict[str, Any] | None = None,
    raw: bool = False,
) -> dict[str, Any]:
    """Return a route's `openapi_extra`. `form` has the schema of each part of a multipart body."""
    body_schemas = {
        "multipart/form-data": form and {"type": "object", "properties": form},
        "application/json": json and _build_schema(json),
        "application/octet-stream": raw and FILE_SCHEMA,
    }
    if json and not raw:  # Swagger UI preselects the first media type.
        body_schemas = {"application/json": None} | body_schemas
    content = {name: {"schema": schema} for name, schema in body_schemas.items() if schema}
    extra: dict[str, Any] = {}
    if content:
        extra["requestBody"] = {"required": True, "content": content}
    if query:
        extra["parameters"] = [
            {"name": name, "in": "query", "description": field.pop("description"), "schema": field}
            for name, field in _build_schema(query)["properties"].items()
        ]
    return extra


def finalize_document(app: FastAPI, *, requires_api_key: bool) -> None:
    """Add what all routes share: the error response and the security scheme."""
    document = app.openapi()
    error_response = {
        "description": "An error.",
        "content": {"application/json": {"schema": _build_schema(ErrorResponse)}},
    }
    for path_item in document["paths"].values():
        for operation in path_item.values():
            operation["responses"].setdefault("default", error_response)
    if requires_api_key:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
    app.openapi = lambda: document  # type: ignore[method-assign]


def _build_schema(model: type[BaseModel]) -> Any:
    """Return a model's JSON schema, with all references inlined."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

    def inline_references(node: Any) -> Any:
        if isinstance(node, list):
            return [inline_references(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return inline_references(definitions[node["$ref"].rpartition("/")[2]])
        return {key: inline_references(value) for key, value in node.items()}

    return inline_references(schema)

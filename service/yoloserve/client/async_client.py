"""The asyncio client."""

import asyncio
import itertools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, Unpack

import httpx

from yoloserve.client.encoding import (
    DEFAULT_URL,
    GroundTruth,
    ImageInput,
    OptionsQuery,
    Query,
    create_headers,
    encode_boxes,
    encode_images,
    encode_query,
    get_reload_path,
)
from yoloserve.client.responses import (
    get_retry_delay,
    get_single_result,
    parse_diagnosis,
    parse_health,
    parse_model,
    parse_response,
    parse_results,
)
from yoloserve.schemas.detection import Failure, Result
from yoloserve.schemas.health import Health
from yoloserve.schemas.model_list import ModelEntry, ModelList

if TYPE_CHECKING:
    from yoloserve.schemas.anchors import DiagnoseResponse
    from yoloserve.schemas.model import ModelDescription


class AsyncClient:
    """`Client` for asyncio. Images are read and encoded on a thread."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        model: str | None = None,
        api_key: str | None = None,
        timeout: float = 60,
        retries: int = 3,
    ) -> None:
        headers = create_headers(api_key)
        self._http = httpx.AsyncClient(base_url=url, headers=headers, timeout=timeout)
        self._model = model
        self._retries = retries

    async def detect(self, image: ImageInput, **query: Unpack[Query]) -> Result:
        return get_single_result(await self.detect_many([image], **query))

    async def detect_many(
        self, images: Iterable[ImageInput], **query: Unpack[Query]
    ) -> list[Result | Failure]:
        return parse_results(await self._post_images("/detect", images, query))

    async def draw(self, image: ImageInput, **query: Unpack[Query]) -> bytes:
        return (await self._post_images("/detect", [image], {**query, "format": "image"})).content

    async def diagnose(
        self, image: ImageInput, boxes: Iterable[GroundTruth], **query: Unpack[OptionsQuery]
    ) -> DiagnoseResponse:
        response = await self._post_images("/anchors/diagnose", [image], query, encode_boxes(boxes))
        return parse_diagnosis(response)

    async def list_models(self) -> list[ModelEntry]:
        return parse_response(await self._http.get("/models"), ModelList).models

    async def reload_model(self, name: str) -> ModelEntry:
        # Loading can take much longer than a detection.
        response = await self._http.post(get_reload_path(name), timeout=None)
        return parse_response(response, ModelEntry)

    async def get_model(self, name: str | None = None) -> ModelDescription:
        return parse_model(
            await self._http.get("/model", params=encode_query({"model": name}, self._model))
        )

    async def health(self) -> Health:
        return parse_health(await self._http.get("/health"))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _post_images(
        self,
        path: str,
        images: Iterable[ImageInput],
        query: Mapping[str, Any],
        fields: Mapping[str, str] | None = None,
    ) -> httpx.Response:
        files = await asyncio.to_thread(encode_images, images)
        params = encode_query(query, self._model)
        for retries_left in itertools.count(self._retries, -1):
            response = await self._http.post(path, files=files, data=fields, params=params)
            if response.is_success:
                break
            await asyncio.sleep(get_retry_delay(response, retries_left))
        return response

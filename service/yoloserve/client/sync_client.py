"""The synchronous client."""

import itertools
import time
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


class Client:
    """A thread-safe client. It retries a 503 up to `retries` times, and obeys `Retry-After`.

    >>> with Client("http://127.0.0.1:8000") as client:
    ...     for detection in client.detect("dog.jpg", confidence=0.5).detections:
    ...         print(detection.label, detection.score, detection.box)
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        model: str | None = None,
        api_key: str | None = None,
        timeout: float = 60,
        retries: int = 3,
    ) -> None:
        self._http = httpx.Client(base_url=url, headers=create_headers(api_key), timeout=timeout)
        self._model = model
        self._retries = retries

    def detect(self, image: ImageInput, **query: Unpack[Query]) -> Result:
        """Detect objects in one image."""
        return get_single_result(self.detect_many([image], **query))

    def detect_many(
        self, images: Iterable[ImageInput], **query: Unpack[Query]
    ) -> list[Result | Failure]:
        """Send the images in one request, and return a result for each. Raise only if all fail."""
        return parse_results(self._post_images("/detect", images, query))

    def draw(self, image: ImageInput, **query: Unpack[Query]) -> bytes:
        """Return a JPEG of the image with its detections drawn on it."""
        return self._post_images("/detect", [image], {**query, "format": "image"}).content

    def diagnose(
        self, image: ImageInput, boxes: Iterable[GroundTruth], **query: Unpack[OptionsQuery]
    ) -> DiagnoseResponse:
        """Return each box's verdict and remedy, and the false positives."""
        response = self._post_images("/anchors/diagnose", [image], query, encode_boxes(boxes))
        return parse_diagnosis(response)

    def list_models(self) -> list[ModelEntry]:
        """Return each model's hash, load time and last error. The first is the default."""
        return parse_response(self._http.get("/models"), ModelList).models

    def reload_model(self, name: str) -> ModelEntry:
        """Return once the model's file serves. Raise `ServerError` if it fails to load."""
        # Loading can take much longer than a detection.
        response = self._http.post(get_reload_path(name), timeout=None)
        return parse_response(response, ModelEntry)

    def get_model(self, name: str | None = None) -> ModelDescription:
        """Return the model's classes, input size and stored defaults, and the server's limits."""
        return parse_model(
            self._http.get("/model", params=encode_query({"model": name}, self._model))
        )

    def health(self) -> Health:
        """Return the server's status, model and device, also when it is unhealthy."""
        return parse_health(self._http.get("/health"))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _post_images(
        self,
        path: str,
        images: Iterable[ImageInput],
        query: Mapping[str, Any],
        fields: Mapping[str, str] | None = None,
    ) -> httpx.Response:
        files = encode_images(images)
        params = encode_query(query, self._model)
        for retries_left in itertools.count(self._retries, -1):
            response = self._http.post(path, files=files, data=fields, params=params)
            if response.is_success:
                break
            time.sleep(get_retry_delay(response, retries_left))
        return response

"""Where `yoloserve detect` sends its images: to a model in this process, or to a server."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import httpx
import numpy as np
from pydantic import ValidationError

from yolomodel import Detections, Detector
from yolomodel.arrays import Pixels, Size
from yolomodel.errors import (
    ImageError,
    ImageTooLargeError,
    OptionError,
    UnsupportedImageError,
    YoloError,
)
from yolomodel.inference.engines.base import Device, Precision
from yolomodel.io.video import redact_source
from yolomodel.ops.resize import compute_resize_transform, resize_image
from yoloserve.client import Client, ServerError
from yoloserve.core.options import build_options
from yoloserve.schemas.detection import OptionsQuery

# Batches in flight: those that the server's executors run, and as many that are being uploaded.
_PENDING_BATCH_COUNT = 6
_MAX_CONNECTIONS = 96
_MAX_CLIENT_SCALE_FACTOR = 0.5
# Each image is a request, so a server's error with one of these statuses concerns only that image.
_ERROR_CLASSES_BY_STATUS: dict[int, type[YoloError]] = {
    400: ImageError,
    413: ImageTooLargeError,
    415: UnsupportedImageError,
    422: OptionError,
}


class DetectionClient(Protocol):
    """A model together with the options of every request."""

    classes: Sequence[str]
    category_ids: Sequence[int] | None
    max_pending: int
    """The number of images in flight that fills the model's batches."""

    def submit(self, image: Path | Pixels) -> Future[Detections]: ...

    def close(self) -> None: ...


class LocalClient(DetectionClient):
    def __init__(
        self,
        model: str,
        query: OptionsQuery,
        device: Device,
        precision: Precision,
        size: Size | None,
    ) -> None:
        self._detector = Detector(model, device, precision, size=size)
        self._options = build_options(query, self._detector.metadata)
        self.classes = self._detector.metadata.classes
        self.category_ids = self._detector.metadata.category_ids
        self.max_pending = self._detector.max_pending

    def submit(self, image: Path | Pixels) -> Future[Detections]:
        return self._detector.submit(image, self._options)

    def close(self) -> None:
        self._detector.close()


class RemoteClient(DetectionClient):
    def __init__(
        self, url: str, model_name: str | None, parameters: Mapping[str, Any], api_key: str | None
    ) -> None:
        self._url = url
        self._parameters = parameters
        if "?" in url:
            raise OptionError("a server's URL takes no query: use options such as --model")
        base_url = url.rstrip("/").removesuffix("/detect")
        self._client = Client(base_url, model=model_name, api_key=api_key)
        with self._translate_errors({}):
            model = self._client.get_model()
        self._model = model
        is_tiled = (parameters["tile"] or model.tile or "off") != "off"
        self._needs_full_resolution = is_tiled or parameters["region"] is not None
        self.classes = model.classes
        self.category_ids = model.category_ids
        self.max_pending = min(_PENDING_BATCH_COUNT * model.max_batch, _MAX_CONNECTIONS)
        self._executor = ThreadPoolExecutor(self.max_pending, "request")

    def submit(self, image: Path | Pixels) -> Future[Detections]:
        return self._executor.submit(self._request_detections, image)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
        self._client.close()

    def _request_detections(self, image: Path | Pixels) -> Detections:
        """The server does not report anchors and transforms, which the command does not use."""
        frame_size = None
        if not isinstance(image, Path):
            frame_size = (image.shape[1], image.shape[0])
            image = self._downscale_frame(image)
        with self._translate_errors(_ERROR_CLASSES_BY_STATUS):
            try:
                result = self._client.detect(image, **self._parameters)
            except OSError as error:
                raise ImageError(f"cannot read {error.filename}: {error.strerror}") from error
        items = result.detections
        if any(self.classes[item.class_id : item.class_id + 1] != [item.label] for item in items):
            raise YoloError("the server has reloaded a model with other classes")
        size = frame_size or (result.width, result.height)
        scale_factors = np.tile(np.divide(size, (result.width, result.height)), 2)
        return Detections(
            boxes=np.array([item.box for item in items], float).reshape(-1, 4) * scale_factors,
            scores=np.array([item.score for item in items], float),
            class_ids=np.array([item.class_id for item in items], int),
            anchor_indices=np.full(len(items), -1),
            transform_indices=np.full(len(items), -1),
            transforms=(),
            size=size,
            classes=tuple(self.classes),
            truncated=result.truncated,
        )

    def _downscale_frame(self, pixels: Pixels) -> Pixels:
        """Resize a large frame exactly as the server would, because it is sent uncompressed."""
        size = (pixels.shape[1], pixels.shape[0])
        transform = compute_resize_transform(size, self._model.size, self._model.resize)
        if self._needs_full_resolution or max(transform.scale_factors) > _MAX_CLIENT_SCALE_FACTOR:
            return pixels
        return resize_image(pixels, transform.resized_size)

    @contextmanager
    def _translate_errors(self, classes_by_status: Mapping[int, type[YoloError]]) -> Iterator[None]:
        prefix = f"request to {redact_source(self._url)} failed"
        try:
            yield
        except ServerError as error:
            if error_class := classes_by_status.get(error.status):
                raise error_class(error.message) from error
            raise YoloError(f"{prefix}: {error}") from error
        except httpx.HTTPError as error:
            raise YoloError(f"{prefix}: {error}") from error
        except ValidationError as error:
            raise YoloError(f"{prefix}: the response is not from yoloserve") from error

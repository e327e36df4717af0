"""The messages between a worker and the engine process."""

import msgspec

from yolomodel.inference.engines.base import EngineConfig
from yolomodel.metadata import ModelMetadata
from yoloserve.core.model_registry import ModelRecord
from yoloserve.settings import Settings

HEARTBEAT_INTERVAL_SECONDS = 0.5
MAX_MISSED_HEARTBEATS = 4
"""A process that misses more consecutive heartbeats is unresponsive, though not yet hung."""


class _Message(msgspec.Struct, tag=True, array_like=True, kw_only=True, gc=False):
    pass


class EngineRequest(_Message, kw_only=True):
    """To the engine process: one model input."""

    request_id: int
    group_id: int
    """Equal for all images and tiles of one HTTP request."""
    model_id: int
    block_offset: int | None
    """The shared memory block that holds the image and will receive the candidates, if any."""
    inline_image: bytes | None = None
    """The image, if it is in no block."""
    width: int
    height: int
    min_objectness_logit: float
    return_logits: bool
    deadline: float


class AbortRequest(_Message, kw_only=True):
    """To the engine process: skip this request if it has not started. It is still responded to."""

    request_id: int


class Heartbeat(_Message, kw_only=True):
    """To a worker, periodically. Once it is ready, its event loop replies with another."""


class ModelsApplied(_Message, kw_only=True):
    """To the engine process: new requests use the `ModelsChanged` message of this version."""

    version: int


class ModelReleased(_Message, kw_only=True):
    """To the engine process: this worker will send no further request for a replaced model."""

    model_id: int


class ReloadRequest(_Message, kw_only=True):
    """To the engine process: reload the model called `name`."""

    request_id: int
    name: str


class ReloadResponse(_Message, kw_only=True):
    """To a worker, once all workers have applied the result of its `ReloadRequest`."""

    request_id: int
    record: ModelRecord | None = None
    """None after a failure, which the other fields describe."""
    is_canceled: bool = False
    message: str = ""


class EngineResponse(_Message, kw_only=True):
    """To a worker: the candidates of a request, as `serialize_candidates` returns them."""

    request_id: int
    candidate_count: int
    inline_candidates: bytes | None
    """The candidates, if they are not in the request's block."""
    inference_seconds: float
    batch_size: int
    is_first_in_batch: bool


class ErrorResponse(_Message, kw_only=True):
    """To a worker, instead of an `EngineResponse`."""

    request_id: int
    is_expired: bool
    message: str


class WorkerConfig(_Message, kw_only=True):
    """To a worker at startup, after the first `ModelsChanged` message."""

    settings: Settings
    cpu_count: int


class ModelLoaded(_Message, kw_only=True):
    """Describes one loaded model to a worker."""

    name: str
    model_id: int
    """Unique for each load, so that a request in flight during a reload keeps its model."""
    metadata: ModelMetadata
    config: EngineConfig


class ModelsChanged(_Message, kw_only=True):
    """To a worker: replace the whole registry. `models` and `records` are in the same order."""

    version: int
    models: list[ModelLoaded]
    records: list[ModelRecord]


class EngineFailed(_Message, kw_only=True):
    """To a worker: the engine cannot serve any more."""

    reason: str


Message = (
    EngineRequest
    | AbortRequest
    | Heartbeat
    | EngineResponse
    | ErrorResponse
    | WorkerConfig
    | ModelLoaded
    | ModelsChanged
    | ModelsApplied
    | ModelReleased
    | ReloadRequest
    | ReloadResponse
    | EngineFailed
)

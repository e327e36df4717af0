"""The worker's side of inference across processes."""

import asyncio
import itertools
from dataclasses import dataclass
from functools import partial

from yolomodel.arrays import Pixels, Size
from yolomodel.errors import DeadlineExceededError, EngineError
from yolomodel.inference.engine_client import complete_future
from yolomodel.inference.engines.base import EngineInput
from yolomodel.inference.request import CancellationToken
from yolomodel.inference.scheduler import EngineOutput
from yolomodel.ops.box_coder import FIRST_CLASS_COLUMN
from yoloserve.ipc.channel import Channel
from yoloserve.ipc.messages import (
    AbortRequest,
    EngineRequest,
    EngineResponse,
    ErrorResponse,
    ModelLoaded,
)
from yoloserve.ipc.shared_memory import SharedMemoryPool, read_candidates

# As in Nagle's algorithm: behind this many unanswered requests, a request would wait anyway, so it
# shares a write with the next ones. Waking the engine process costs more than handling a request.
_BACKLOG_SIZE = 8
_COALESCING_SECONDS = 0.002


@dataclass(slots=True, kw_only=True)
class _PendingRequest:
    future: asyncio.Future[EngineOutput]
    image: Pixels
    """Keeps the block allocated until the engine process has responded."""
    block_offset: int | None
    column_count: int


class EngineConnection:
    """Sends the requests of all of a worker's models, and matches the responses to them."""

    def __init__(self, channel: Channel, pool: SharedMemoryPool) -> None:
        self.pool = pool
        self._channel = channel
        self._request_ids = itertools.count()
        self._pending: dict[int, _PendingRequest] = {}

    def send_request(
        self, model: ModelLoaded, engine_input: EngineInput, token: CancellationToken
    ) -> asyncio.Future[EngineOutput]:
        request_id = next(self._request_ids)
        image = engine_input.image
        pending = self._pending[request_id] = _PendingRequest(
            future=asyncio.get_running_loop().create_future(),
            image=image,
            block_offset=self.pool.find_block_offset(image),
            column_count=FIRST_CLASS_COLUMN + len(model.metadata.classes),
        )
        request = EngineRequest(
            request_id=request_id,
            group_id=id(token),
            model_id=model.model_id,
            block_offset=pending.block_offset,
            inline_image=image.tobytes() if pending.block_offset is None else None,
            width=image.shape[1],
            height=image.shape[0],
            min_objectness_logit=engine_input.min_objectness_logit,
            return_logits=engine_input.return_logits,
            deadline=token.deadline,
        )
        if len(self._pending) > _BACKLOG_SIZE:
            self._channel.send_delayed(request, _COALESCING_SECONDS)
        else:
            self._channel.send(request)
        token.callbacks.append(partial(self._channel.send, AbortRequest(request_id=request_id)))
        return pending.future

    def handle_response(self, response: EngineResponse | ErrorResponse) -> None:
        pending = self._pending.pop(response.request_id)
        if isinstance(response, ErrorResponse):
            error_type = DeadlineExceededError if response.is_expired else EngineError
            complete_future(pending.future, error_type(response.message))
            return
        shape = response.candidate_count, pending.column_count
        if response.inline_candidates is not None:
            candidates = read_candidates(response.inline_candidates, 0, *shape)
        else:
            assert pending.block_offset is not None
            candidates = read_candidates(self.pool.memory, pending.block_offset, *shape)
        output = EngineOutput(
            candidates=candidates,
            inference_seconds=response.inference_seconds,
            batch_size=response.batch_size,
            is_first_in_batch=response.is_first_in_batch,
        )
        complete_future(pending.future, output)


class RemoteEngineClient:
    """An `EngineClient` for one model in the engine process."""

    def __init__(self, connection: EngineConnection, model: ModelLoaded) -> None:
        self.metadata = model.metadata
        self.config = model.config
        self._connection = connection
        self._model = model

    def allocate_input(self, size: Size) -> Pixels:
        return self._connection.pool.allocate_image(size)

    def submit(
        self, engine_input: EngineInput, token: CancellationToken
    ) -> asyncio.Future[EngineOutput]:
        return self._connection.send_request(self._model, engine_input, token)

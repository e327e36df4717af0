"""The engine process's side of inference across processes."""

import mmap
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial

from yolomodel.errors import DeadlineExceededError, YoloError
from yolomodel.inference.engines.base import EngineInput
from yolomodel.inference.request import CancellationToken
from yolomodel.inference.scheduler import EngineOutput, Job, Scheduler
from yoloserve.ipc.channel import Channel
from yoloserve.ipc.messages import (
    AbortRequest,
    EngineRequest,
    EngineResponse,
    ErrorResponse,
    Message,
)
from yoloserve.ipc.shared_memory import serialize_candidates, view_image


class EngineServer:
    """Serves one worker's requests from the schedulers that all workers share."""

    def __init__(
        self, channel: Channel, memory: mmap.mmap, schedulers: Mapping[int, Scheduler]
    ) -> None:
        """`memory` is the worker's shared memory pool, and `schedulers` is keyed by model id."""
        self._channel = channel
        self._memory = memory
        self._schedulers = schedulers
        self._tokens: dict[int, CancellationToken] = {}

    def handle_messages(self, messages: Iterable[Message]) -> None:
        """Queue the requests in `messages` together, and apply the aborts. Ignore the rest."""
        jobs_by_model = defaultdict(list)
        for message in messages:
            if isinstance(message, EngineRequest):
                jobs_by_model[message.model_id].append(self._create_job(message))
            elif isinstance(message, AbortRequest) and (
                token := self._tokens.get(message.request_id)
            ):
                token.cancel()
        for model_id, jobs in jobs_by_model.items():
            if scheduler := self._schedulers.get(model_id):
                scheduler.submit(jobs)
                continue
            for job in jobs:
                job.callback(DeadlineExceededError("the model was unloaded while the image waited"))

    def abort_all(self) -> None:
        """Skip every queued request, because the worker has exited."""
        for token in list(self._tokens.values()):
            token.cancel()

    def _create_job(self, request: EngineRequest) -> Job:
        size = request.width, request.height
        engine_input = EngineInput(
            image=view_image(request.inline_image or self._memory, request.block_offset or 0, size),
            min_objectness_logit=request.min_objectness_logit,
            return_logits=request.return_logits,
        )
        token = self._tokens[request.request_id] = CancellationToken(request.deadline)
        return Job(
            input=engine_input,
            token=token,
            group_key=(self, request.group_id),
            callback=partial(self._send_response, request),
        )

    def _send_response(self, request: EngineRequest, result: EngineOutput | YoloError) -> None:
        del self._tokens[request.request_id]
        if isinstance(result, YoloError):
            is_expired = isinstance(result, DeadlineExceededError)
            self._channel.send(
                ErrorResponse(
                    request_id=request.request_id, is_expired=is_expired, message=str(result)
                )
            )
            return
        data = serialize_candidates(result.candidates)
        offset = request.block_offset
        inline_candidates = None
        # Data larger than the image would make more pages of the block permanently resident.
        if offset is None or len(data) > 3 * request.width * request.height:
            inline_candidates = data
        else:
            self._memory[offset : offset + len(data)] = data
        self._channel.send(
            EngineResponse(
                request_id=request.request_id,
                candidate_count=len(result.candidates),
                inline_candidates=inline_candidates,
                inference_seconds=result.inference_seconds,
                batch_size=result.batch_size,
                is_first_in_batch=result.is_first_in_batch,
            )
        )

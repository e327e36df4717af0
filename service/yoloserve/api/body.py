"""Reads a request body within the size limit, the upload timeout and admission control."""

import asyncio
import io
import tempfile
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from yoloserve.api.compression import Decompressor
from yoloserve.api.context import RequestContext
from yoloserve.core.watchdog import Watch
from yoloserve.errors import (
    ClientDisconnectedError,
    HttpError,
    OverloadedError,
    TooLargeError,
    UnavailableError,
    UploadTimeoutError,
)

type ChunkWriter = Callable[[bytes], object]

# A chunked body above this size stays on disk until it is known to be within the limit.
_SPOOL_THRESHOLD_BYTES = 8 << 20
_SPOOL_CHUNK_BYTES = 1 << 20
# When buffers for small requests are scarce, an upload may hold them for this long.
_SLOW_UPLOAD_SECONDS = 2.0


class ByteBuffer:
    """Joins chunks without ever holding two copies of them."""

    __slots__ = ("_first_chunk", "_stream", "size")

    def __init__(self) -> None:
        self.size = 0
        self._first_chunk = b""
        self._stream: io.BytesIO | None = None

    def write(self, chunk: bytes) -> None:
        if not self.size:
            self._first_chunk = chunk
        else:
            if not self._stream:
                self._stream = io.BytesIO()
                self._stream.write(self._first_chunk)
                self._first_chunk = b""
            self._stream.write(chunk)
        self.size += len(chunk)

    def get_bytes(self) -> bytes:
        return self._stream.getvalue() if self._stream else self._first_chunk


async def read_body(context: RequestContext, max_bytes: int | None = None) -> bytes:
    """Return the whole body. `max_bytes` is a route's own limit, in addition to `max_body`."""
    buffer = ByteBuffer()
    await stream_body(context, buffer.write, max_bytes)
    return buffer.get_bytes()


async def stream_body(
    context: RequestContext, write_chunk: ChunkWriter, max_bytes: int | None = None
) -> None:
    """Pass the decompressed body to `write_chunk`, after reserving the memory of each chunk."""
    max_body = context.service.settings.max_body
    reader = _BodyReader(context, min(max_bytes or max_body, max_body))
    with Watch(context.service.watchdog, reader.check_duration):
        await reader.read(write_chunk)


class _BodyReader:
    __slots__ = ("_byte_count", "_context", "_max_bytes")

    def __init__(self, context: RequestContext, max_bytes: int) -> None:
        self._context = context
        self._max_bytes = max_bytes
        self._byte_count = 0

    def read(self, write_chunk: ChunkWriter) -> Awaitable[None]:
        headers = self._context.headers
        encoding = headers.get(b"content-encoding", b"").lower()
        decompressor = None if encoding in (b"", b"identity") else Decompressor(encoding)
        if not (content_length := int(headers.get(b"content-length", 0))):
            return self._read_through_spool(write_chunk, decompressor)
        self._check_size(content_length)
        self._context.reservation.expect_bytes(content_length)
        return self._receive_chunks(write_chunk, decompressor)

    def check_duration(self, seconds: float) -> HttpError | None:
        timeout = self._context.service.settings.upload_timeout
        if seconds > timeout:
            return UploadTimeoutError(
                f"the body did not arrive within upload_timeout={timeout:g} s"
            )
        if seconds > _SLOW_UPLOAD_SECONDS and self._context.reservation.is_blocking_small_requests:
            return OverloadedError(
                f"the body did not arrive within {_SLOW_UPLOAD_SECONDS:g} s, "
                "while memory_budget or max_queue_bytes was nearly exhausted"
            )
        return None

    async def _receive_chunks(
        self, write_chunk: ChunkWriter, decompressor: Decompressor | None
    ) -> None:
        received_bytes = 0
        has_more = True
        while has_more:
            message = await self._context.receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnectedError("the client disconnected during the upload")
            chunk = message.get("body", b"")
            has_more = message.get("more_body", False)
            if decompressor:
                self._check_size(received_bytes := received_bytes + len(chunk))
                write_output = partial(self._accept_chunk, write_chunk)
                await _write_cooperatively(decompressor.decompress(chunk), write_output)
            else:
                self._accept_chunk(write_chunk, chunk)
        if decompressor:
            decompressor.check_complete()

    async def _read_through_spool(
        self, write_chunk: ChunkWriter, decompressor: Decompressor | None
    ) -> None:
        try:
            with tempfile.SpooledTemporaryFile(_SPOOL_THRESHOLD_BYTES) as spool:
                await self._receive_chunks(spool.write, decompressor)
                spool.seek(0)
                chunks = iter(partial(spool.read, _SPOOL_CHUNK_BYTES), b"")
                await _write_cooperatively(chunks, write_chunk)
        except OSError as error:
            raise UnavailableError(
                f"cannot store a chunked body in the temporary directory: {error.strerror}. "
                "A body with Content-Length needs no disk"
            ) from None

    def _accept_chunk(self, write_chunk: ChunkWriter, chunk: bytes) -> None:
        if chunk:
            self._byte_count += len(chunk)
            self._check_size(self._byte_count)
            self._context.reservation.acquire(byte_count=len(chunk))
            write_chunk(chunk)

    def _check_size(self, byte_count: int) -> None:
        if byte_count > self._max_bytes:
            raise TooLargeError(f"the body exceeds the limit of {self._max_bytes:,} bytes")


async def _write_cooperatively(chunks: Iterable[bytes], write_chunk: ChunkWriter) -> None:
    """Let other requests run after each chunk."""
    for chunk in chunks:
        write_chunk(chunk)
        await asyncio.sleep(0)

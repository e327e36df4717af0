"""Carries lists of messages, as length-prefixed MessagePack, over a socket pair."""

import asyncio
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import msgspec
from pydantic import BaseModel, ByteSize, SecretStr

from yoloserve.ipc.messages import Message

# A buffer that holds an inline image or all logits saves one wake-up for each part of them.
_SOCKET_BUFFER_BYTES = 4 << 20
_LENGTH_PREFIX_BYTES = 8


def _encode_value(value: Any) -> Any:
    match value:
        case BaseModel():
            return value.model_dump()
        case SecretStr():
            return value.get_secret_value()
        case ByteSize():
            return int(value)
    return str(value)


def _decode_value(model: type[BaseModel], value: Any) -> BaseModel:
    return model.model_validate(value)


class Channel(asyncio.Protocol):
    """One end of the socket pair. Any thread may send, and a stalled peer never blocks it."""

    def __init__(self, connection: socket.socket, loop: asyncio.AbstractEventLoop) -> None:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
        self._connection = connection
        self._loop = loop
        self._encoder = msgspec.msgpack.Encoder(enc_hook=_encode_value)
        self._decoder = msgspec.msgpack.Decoder(list[Message], dec_hook=_decode_value)
        self._outbox: deque[Message] = deque()
        self._is_flush_scheduled = True  # `connection_made` flushes first.
        self._read_buffer = bytearray()
        self._closed: asyncio.Future[None] = loop.create_future()

    def send(self, message: Message) -> None:
        """Queue `message`. All messages of one event loop iteration share one write."""
        self._outbox.append(message)
        if not self._is_flush_scheduled:
            self._is_flush_scheduled = True
            with suppress(RuntimeError):  # The loop is closed.
                self._loop.call_soon_threadsafe(self._flush_messages)

    def send_delayed(self, message: Message, max_delay: float) -> None:
        """Queue `message` for a write within `max_delay` seconds. Call this on the event loop."""
        self._outbox.append(message)
        if not self._is_flush_scheduled:
            self._is_flush_scheduled = True
            self._loop.call_later(max_delay, self._flush_messages)

    async def run(self, handle_messages: Callable[[list[Message]], None]) -> None:
        """Deliver the peer's messages until it disconnects or the handler raises."""
        self._handle_messages = handle_messages
        await self._loop.connect_accepted_socket(lambda: self, self._connection)
        try:
            await self._closed
        finally:
            self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._flush_messages()

    def connection_lost(self, error: Exception | None) -> None:
        if not self._closed.done():
            self._closed.set_result(None)

    def data_received(self, data: bytes) -> None:
        buffer = self._read_buffer
        buffer += data
        messages = []
        while len(buffer) >= (
            end := _LENGTH_PREFIX_BYTES + int.from_bytes(buffer[:_LENGTH_PREFIX_BYTES])
        ):
            messages += self._decoder.decode(buffer[_LENGTH_PREFIX_BYTES:end])
            del buffer[:end]
        if messages:
            self._handle_messages(messages)

    def _flush_messages(self) -> None:
        self._is_flush_scheduled = False
        messages = [self._outbox.popleft() for _ in range(len(self._outbox))]
        if messages and not self._transport.is_closing():
            data = self._encoder.encode(messages)
            self._transport.write(len(data).to_bytes(_LENGTH_PREFIX_BYTES) + data)

"""uvicorn's HTTP/1.1 protocol, with limits and without protocol upgrades."""

import selectors
import time
from itertools import chain
from typing import Any, ClassVar

import httptools
import orjson
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from yoloserve.api.route_table import format_native_error
from yoloserve.errors import HeadersTooLargeError, HttpError
from yoloserve.server.connections import ConnectionMonitor

# Each of these takes far more memory than its text.
_MAX_HEADERS = 128
_MAX_PIPELINED_REQUESTS = 32
_LINGER_SECONDS = 2.0


class NoUpgradeHttpProtocol(HttpToolsProtocol):
    """Ignores an `Upgrade` header, which Java's HTTP client sends by default.

    httptools skips the body of such a request, so the request is parsed again without the header.
    """

    def data_received(self, data: bytes | memoryview) -> None:
        while True:
            try:
                return super().data_received(data)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._serialize_head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                # uvicorn configures its own parser in the same way.
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def _should_upgrade(self) -> bool:
        return self.parser.get_method() != b"CONNECT"

    def handle_websocket_upgrade(self) -> None:
        raise  # uvicorn calls this while it handles `HttpParserUpgrade`.

    def _serialize_head_without_upgrade(self) -> bytes:
        version = f"HTTP/{self.parser.get_http_version()}".encode()
        request_line = b" ".join((self.parser.get_method(), self.url, version))
        headers = [b": ".join(header) for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join((request_line, *headers, b"", b""))


class BoundedHttpProtocol(NoUpgradeHttpProtocol):
    """Limits a connection's headers and pipelining, and tracks what `ConnectionMonitor` checks."""

    monitor: ClassVar[ConnectionMonitor]

    read_start_time: float | None = None
    """When the incomplete request began, or the connection if it has had no request."""
    idle_start_time = 0.0
    unsent_bytes = 0
    """The part of the responses that the client has not accepted, as last counted."""
    charged_bytes = 0
    """What the memory budget counts for them."""
    write_start_time = 0.0
    write_progress_time = 0.0
    _framing_bytes = 0
    """Received since the last part of a body: the request line, the headers or the trailers."""
    _max_head_bytes = 0
    """An upper bound of the size of the request line and headers that are being parsed."""

    @property
    def is_idle(self) -> bool:
        """Whether closing the connection would interrupt no response."""
        return (self.cycle is None or self.cycle.response_complete) and not self.unsent_bytes

    def has_unread_input(self) -> bool:
        """Whether a first request has arrived that the event loop has not read yet."""
        if self.headers is not None or self.transport.is_closing():
            return False
        with selectors.DefaultSelector() as selector:
            selector.register(self.transport.get_extra_info("socket"), selectors.EVENT_READ)
            return bool(selector.select(0))

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.idle_start_time = time.monotonic()
        self.read_start_time = self.idle_start_time
        self.monitor.admit_connection(self)

    def data_received(self, data: bytes | memoryview) -> None:
        self._framing_bytes += len(data)
        self._max_head_bytes = self._framing_bytes
        super().data_received(data)
        if self.parser and self.read_start_time is not None:
            header_count = len(self.headers or ())
            if self._framing_bytes > self.monitor.max_header_bytes or header_count > _MAX_HEADERS:
                self._reject_headers()

    def on_message_begin(self) -> None:
        self.read_start_time = time.monotonic()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self._exceeds_header_limits():
            self._reject_headers()
            raise _StopParsingError
        if len(self.pipeline) >= _MAX_PIPELINED_REQUESTS:
            self.transport.abort()
            raise _StopParsingError
        self._framing_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._framing_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._framing_bytes = 0
        self.read_start_time = None
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self.monitor.mark_used(self)
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():  # uvicorn would also start a keep-alive timer.
            self.flow.resume_reading()

    def pause_writing(self) -> None:
        super().pause_writing()
        self.monitor.count_unsent_bytes(self, self.transport.get_write_buffer_size())

    def resume_writing(self) -> None:
        super().resume_writing()
        self.monitor.count_unsent_bytes(self, self.transport.get_write_buffer_size())

    def connection_lost(self, exc: Exception | None) -> None:
        self.monitor.remove_connection(self)
        super().connection_lost(exc)

    def send_400_response(self, msg: str) -> None:
        """uvicorn also calls this after `_StopParsingError`."""
        if self.parser and not self.transport.is_closing():
            super().send_400_response(msg)

    def reject(self, error: HttpError) -> None:
        """Respond without the application, and discard all further input."""
        self.parser = None  # type: ignore[assignment]
        if not self.is_idle:
            self.transport.abort()
            return
        body = orjson.dumps(format_native_error(error))
        headers = {**error.headers, "Content-Type": "application/json", "Connection": "close"}
        lines = [f"{name}: {value}\r\n" for name, value in headers.items()]
        head = f"{''.join(lines)}Content-Length: {len(body)}\r\n\r\n".encode()
        self.transport.write(STATUS_LINE[error.status_code] + head + body)
        # Closing a socket that has unread input would reset it, and discard the response.
        self.transport.write_eof()
        self.loop.call_later(_LINGER_SECONDS, self.transport.abort)

    def _exceeds_header_limits(self) -> bool:
        if len(self.headers) > _MAX_HEADERS:
            return True
        max_bytes = self.monitor.max_header_bytes
        if self._max_head_bytes <= max_bytes:
            return False
        return len(self.url) + sum(map(len, chain.from_iterable(self.headers))) > max_bytes

    def _reject_headers(self) -> None:
        error = HeadersTooLargeError(
            f"the request line and headers exceed max_header_bytes="
            f"{self.monitor.max_header_bytes:,}, or the limit of {_MAX_HEADERS} headers"
        )
        self.monitor.record_rejection(error.code)
        self.headers = []
        self.scope = {}  # type: ignore[typeddict-item]
        self.reject(error)


class _StopParsingError(Exception):
    """Stops httptools from within one of its callbacks."""


def create_protocol_class(monitor: ConnectionMonitor) -> type[HttpToolsProtocol]:
    """Bind `monitor` in a subclass, because uvicorn constructs the instances."""
    return type("HttpProtocol", (BoundedHttpProtocol,), {"monitor": monitor})

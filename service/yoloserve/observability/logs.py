"""Structured logging to standard error: readable lines in a terminal, and JSON lines elsewhere.

A background thread writes the lines. If the reader falls behind or a write fails, lines are dropped
and counted, so logging never blocks or fails a request.
"""

import atexit
import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from io import Writer
from types import TracebackType
from typing import Any

from yoloserve.observability.log_formats import (
    LogEntry,
    describe_exception,
    format_json_line,
    format_text_line,
)

MAX_PENDING_ENTRIES = 20_000
ATOMIC_WRITE_BYTES = 4096
"""PIPE_BUF. Workers share the stream, and a longer write to a pipe may be interleaved."""

_STDERR_DESCRIPTOR = 2
_FLUSH_INTERVAL_SECONDS = 0.1
_SHUTDOWN_TIMEOUT_SECONDS = 1.0


class QueuedLogHandler(logging.Handler):
    """Queues entries, which `write_pending` formats and writes."""

    def __init__(self, format_line: Callable[[LogEntry], bytes] = format_json_line) -> None:
        super().__init__()
        self.logs_all_requests = False
        self.drop_callback: Callable[[int], None] | None = None
        """Called on the writer thread, with each number of dropped lines."""
        self._format_line = format_line
        self._pending: deque[LogEntry] = deque(maxlen=MAX_PENDING_ENTRIES)
        self._overflow_count = 0
        self._unreported_drop_count = 0
        self._is_line_incomplete = False
        self._stop_requested = threading.Event()
        self._thread = threading.Thread(target=self._run_writer, name="logs", daemon=True)

    def emit(self, record: logging.LogRecord) -> None:
        entry = _create_entry(record.levelname.lower(), record.getMessage())
        if model_name := getattr(record, "model", None):
            entry["model"] = model_name
        if record.exc_info and record.exc_info[1]:
            entry |= describe_exception(record.exc_info[1])
        self._append_entry(entry)

    def log_request(self, fields: dict[str, Any], *, is_failure: bool) -> None:
        """Queue an access log entry. A `LogRecord` would cost several times as much."""
        if is_failure or self.logs_all_requests:
            level = "error" if is_failure else "info"
            entry = {"time": time.time(), "level": level, "message": "request", **fields}
            self._append_entry(entry)

    def write_pending(self, stream: Writer[bytes]) -> None:
        """Write the queued entries, as many whole lines at a time as one atomic write holds."""
        overflow_count = self._overflow_count
        self._overflow_count -= overflow_count
        self._record_drops(overflow_count)
        block = b""
        for _ in range(len(self._pending)):
            line = self._format_line(self._pending.popleft())
            if block and len(block) + len(line) > ATOMIC_WRITE_BYTES:
                self._record_drops(self._write_lines(stream, block))
                block = b""
            block += line
        if block:
            self._record_drops(self._write_lines(stream, block))
        if count := self._unreported_drop_count:
            entry = _create_entry("warning", f"dropped {count} log lines that could not be written")
            if not self._write_lines(stream, self._format_line(entry)):
                self._unreported_drop_count = 0

    def start_writer(self) -> None:
        if not self._thread.is_alive():
            self._thread.start()
            atexit.register(self.stop_writer)

    def stop_writer(self) -> None:
        """Write the remaining entries, unless the stream blocks, and stop the thread."""
        if self._thread.is_alive():
            self._stop_requested.set()
            self._thread.join(_SHUTDOWN_TIMEOUT_SECONDS)

    def _append_entry(self, entry: LogEntry) -> None:
        if len(self._pending) == MAX_PENDING_ENTRIES:
            self._overflow_count += 1
        self._pending.append(entry)

    def _write_lines(self, stream: Writer[bytes], data: bytes) -> int:
        """Return the number of lines that were not written completely."""
        try:
            if self._is_line_incomplete:  # The next line must not continue a truncated one.
                stream.write(b"\n")
                self._is_line_incomplete = False
            while data:
                byte_count = stream.write(data)
                self._is_line_incomplete = not data.endswith(b"\n", 0, byte_count)
                data = data[byte_count:]
        except OSError:
            return data.count(b"\n")
        return 0

    def _record_drops(self, line_count: int) -> None:
        self._unreported_drop_count += line_count
        if line_count and self.drop_callback:
            self.drop_callback(line_count)

    def _run_writer(self) -> None:
        stream = _StandardError()
        while not self._stop_requested.wait(_FLUSH_INTERVAL_SECONDS):
            self.write_pending(stream)
        self.write_pending(stream)


class _StandardError:
    """Unlike a file object, it raises if the descriptor is non-blocking and full."""

    def write(self, data: bytes, /) -> int:
        return os.write(_STDERR_DESCRIPTOR, data)


def _create_entry(level: str, message: str) -> LogEntry:
    return {"time": time.time(), "level": level, "message": message}


handler = QueuedLogHandler(format_text_line if os.isatty(_STDERR_DESCRIPTOR) else format_json_line)


def configure_logging(level: str) -> None:
    """Send all of this process's log records and warnings to `handler`."""
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("yoloserve").setLevel(level.upper())
    handler.logs_all_requests = level == "info"
    handler.start_writer()


def log_uncaught_exceptions() -> None:
    """Replace Python's tracebacks, which are not JSON and include the exception's message."""

    def log_exception(
        _: type[BaseException], error: BaseException | None, __: TracebackType | None
    ) -> None:
        if not isinstance(error, KeyboardInterrupt | SystemExit):
            logging.getLogger(__name__).error("uncaught exception", exc_info=error)

    sys.excepthook = log_exception
    threading.excepthook = lambda event: log_exception(event.exc_type, event.exc_value, None)

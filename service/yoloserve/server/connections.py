"""Limits the number of a worker's connections, their unsent responses and their idle time."""

import asyncio
import logging
import time
from collections import Counter, OrderedDict
from typing import TYPE_CHECKING

from yoloserve.core.descriptor_limit import raise_descriptor_limit
from yoloserve.core.service import Service
from yoloserve.errors import ConnectionLimitError

if TYPE_CHECKING:
    from yoloserve.server.http_protocol import BoundedHttpProtocol

logger = logging.getLogger(__name__)

MAX_ACCEPT_BATCH = 64
"""Per iteration of the event loop. Until it is admitted, a connection counts toward no limit."""

# Longer than the idle timeout of common load balancers, which must be the side that disconnects.
_KEEP_ALIVE_SECONDS = 75
# The application times the bodies that it reads, and must respond before the connection closes.
_READ_TIMEOUT_MARGIN_SECONDS = 1.0
# When buffers are scarce, or during shutdown, a response must be sent within this time.
_STALLED_WRITE_SECONDS = 2.0
# An upload or a download that has lasted this long can be closed for a new connection.
_SLOW_REQUEST_SECONDS = 2.0
_CHECK_INTERVAL_SECONDS = 0.25
_LOG_INTERVAL_SECONDS = 10.0
# The remaining descriptors are for files, and for connections that are not yet admitted.
_DESCRIPTOR_FRACTION = 1 / 2
_CONNECTION_OVERHEAD_BYTES = 32 << 10
_MIN_DEFAULT_CONNECTIONS = 256
_WRITE_TIMEOUT_CODE = "write_timeout"


class ConnectionMonitor:
    """Checks all connections with one timer, which is cheaper than a timer for each request."""

    def __init__(self, service: Service) -> None:
        self.max_header_bytes = int(service.settings.max_header_bytes)
        self.max_connections = _compute_connection_limit(service)
        """For this worker."""
        self._service = service
        self._pool = service.memory_budget.large_pool
        # An ordered set, from the least recently used.
        self._connections: OrderedDict[BoundedHttpProtocol, None] = OrderedDict()
        self._unlogged_rejections: Counter[str] = Counter()
        self._next_log_time = 0.0
        self._is_scheduled = False

    def admit_connection(self, connection: BoundedHttpProtocol) -> None:
        """At the limit, close the longest idle connection, else a slow upload, else this one."""
        if not self._is_scheduled:
            self._schedule_check()
        if len(self._connections) >= self.max_connections:
            self.record_rejection(ConnectionLimitError.code)
            if not (victim := self._select_victim()):
                message = f"all {self.max_connections} connections of this worker are busy"
                connection.reject(ConnectionLimitError(f"{message}: see max_connections"))
                connection.transport.close()
                return
            self._abort_connection(victim)
        self._connections[connection] = None

    def mark_used(self, connection: BoundedHttpProtocol) -> None:
        connection.idle_start_time = time.monotonic()
        if connection in self._connections:
            self._connections.move_to_end(connection)

    def remove_connection(self, connection: BoundedHttpProtocol) -> None:
        self._connections.pop(connection, None)
        self.count_unsent_bytes(connection, 0)

    def count_unsent_bytes(self, connection: BoundedHttpProtocol, byte_count: int) -> None:
        """Charge them to the memory budget. They already exist, so they cannot be refused."""
        if not byte_count and not connection.unsent_bytes:
            return
        if not connection.unsent_bytes:
            connection.write_start_time = time.monotonic()
        if byte_count != connection.unsent_bytes:
            connection.write_progress_time = time.monotonic()
        # The transport frees a response only when all of it has been sent.
        charged_bytes = byte_count and max(byte_count, connection.charged_bytes)
        self._pool.buffers.add(charged_bytes - connection.charged_bytes)
        connection.charged_bytes = charged_bytes
        connection.unsent_bytes = byte_count

    def record_rejection(self, code: str) -> None:
        self._service.metrics.record_rejection(code)
        self._unlogged_rejections[code] += 1

    def _schedule_check(self) -> None:
        self._is_scheduled = True
        asyncio.get_running_loop().call_later(_CHECK_INTERVAL_SECONDS, self._check_connections)

    def _check_connections(self) -> None:
        """Close the connections whose read, write or keep-alive timeout has passed."""
        self._is_scheduled = False
        if self._connections or self._unlogged_rejections:
            self._schedule_check()
        now = time.monotonic()
        read_timeout = self._service.settings.upload_timeout + _READ_TIMEOUT_MARGIN_SECONDS
        for connection in list(self._connections):
            self.count_unsent_bytes(connection, connection.transport.get_write_buffer_size())
            if connection.unsent_bytes:
                if self._has_write_timed_out(connection, now):
                    self.record_rejection(_WRITE_TIMEOUT_CODE)
                    self._abort_connection(connection)
            elif connection.read_start_time is not None:
                if now - connection.read_start_time > read_timeout:
                    connection.transport.close()
            elif connection.is_idle and now - connection.idle_start_time > _KEEP_ALIVE_SECONDS:
                connection.transport.close()
        if self._unlogged_rejections and now >= self._next_log_time:
            counts = ", ".join(f"{code}={n}" for code, n in self._unlogged_rejections.items())
            logger.warning("closed connections: %s (limit: %d)", counts, self.max_connections)
            self._unlogged_rejections.clear()
            self._next_log_time = now + _LOG_INTERVAL_SECONDS

    def _has_write_timed_out(self, connection: BoundedHttpProtocol, now: float) -> bool:
        if now - connection.write_progress_time > self._service.settings.write_timeout:
            return True
        is_urgent = self._service.is_stopping or self._pool.is_under_pressure
        return is_urgent and now - connection.write_start_time > _STALLED_WRITE_SECONDS

    def _select_victim(self) -> BoundedHttpProtocol | None:
        for connection in self._connections:
            if connection.is_idle and not connection.has_unread_input():
                return connection
        cutoff_time = time.monotonic() - _SLOW_REQUEST_SECONDS
        for connection in self._connections:
            is_slow_upload = (connection.read_start_time or cutoff_time) < cutoff_time
            is_stalled = connection.unsent_bytes and connection.write_start_time < cutoff_time
            if is_slow_upload or is_stalled:
                return connection
        return None

    def _abort_connection(self, connection: BoundedHttpProtocol) -> None:
        connection.transport.abort()
        self.remove_connection(connection)


def _compute_connection_limit(service: Service) -> int:
    settings = service.settings
    worker_count = service.ledger.worker_count
    if settings.max_connections:
        limit = max(settings.max_connections // worker_count, 1)
    else:
        connection_bytes = settings.max_header_bytes + _CONNECTION_OVERHEAD_BYTES
        limit = service.memory_budget.connection_bytes // connection_bytes // worker_count
        limit = max(limit, _MIN_DEFAULT_CONNECTIONS)
    return min(limit, int(_DESCRIPTOR_FRACTION * raise_descriptor_limit()))

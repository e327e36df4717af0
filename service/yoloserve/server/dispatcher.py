"""Accepts connections, and distributes them to the workers in round-robin order.

With a shared listening socket, the kernel would give most keep-alive connections to one worker.
"""

import itertools
import select
import socket
import time
from collections import deque
from collections.abc import Sequence

from yoloserve.server.worker_handle import WorkerHandle

# A connection that its worker has not read after this long goes to another worker.
_STALL_TIMEOUT_SECONDS = 0.04
_POLL_INTERVAL_SECONDS = 0.01
_MAX_DRAIN_SECONDS = 0.25


class Dispatcher:
    """While no worker can receive a connection, connections wait in the listener's backlog."""

    def __init__(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._listener = listener
        # `select.select` rejects descriptors above 1023, which many workers would reach.
        self._poller = select.poll()
        self._poller.register(listener, select.POLLIN)
        self._connection_counter = itertools.count()
        self._unassigned: deque[socket.socket] = deque()
        self._next_stall_check_time = 0.0
        self._has_unread_connections = False

    def dispatch_connections(self, workers: Sequence[WorkerHandle], duration: float) -> None:
        """Dispatch for about `duration` seconds."""
        deadline = time.monotonic() + duration
        while (now := time.monotonic()) < deadline:
            if now >= self._next_stall_check_time:
                self._next_stall_check_time = now + _POLL_INTERVAL_SECONDS
                self._reclaim_stalled_connections(workers)
            timeout = _POLL_INTERVAL_SECONDS if self._has_unread_connections else deadline - now
            is_pending = self._unassigned or self._poller.poll(1000 * timeout)
            if is_pending and not self._dispatch_connection(workers):
                time.sleep(_POLL_INTERVAL_SECONDS)

    def drain_backlog(self, workers: Sequence[WorkerHandle]) -> None:
        """Dispatch the connections that closing the listener would reset."""
        deadline = time.monotonic() + _MAX_DRAIN_SECONDS
        self._reclaim_stalled_connections(workers)
        while (self._unassigned or self._poller.poll(0)) and time.monotonic() < deadline:
            self._dispatch_connection(workers)

    def reclaim_connections(self, worker: WorkerHandle) -> None:
        """Dispatch again the connections that `worker` has not read."""
        self._unassigned += worker.connections.reclaim_connections()

    def _reclaim_stalled_connections(self, workers: Sequence[WorkerHandle]) -> None:
        self._has_unread_connections = False
        for worker in workers:
            wait_seconds = worker.connections.get_wait_seconds()
            if wait_seconds > _STALL_TIMEOUT_SECONDS and any(
                other is not worker and other.accepts_connections for other in workers
            ):
                worker.mark_stalled()
                self.reclaim_connections(worker)
            elif wait_seconds:
                self._has_unread_connections = True

    def _dispatch_connection(self, workers: Sequence[WorkerHandle]) -> bool:
        """Pass one connection to a worker, and return whether that succeeded."""
        if not (candidates := [worker for worker in workers if worker.accepts_connections]):
            return False
        if not self._unassigned:
            try:
                self._unassigned.append(self._listener.accept()[0])
            except OSError:
                return False
        first_index = next(self._connection_counter) % len(candidates)
        for worker in candidates[first_index:] + candidates[:first_index]:
            if worker.connections.send_connection(self._unassigned[0]):
                self._unassigned.popleft().close()
                self._has_unread_connections = True
                return True
        return False

"""Passes accepted connections to a worker, as file descriptors on a socket pair."""

import fcntl
import socket
import sys
import termios
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress


class ConnectionQueue:
    """The dispatcher's end. It also holds the worker's end, to reclaim unread connections.

    The kernel delivers each descriptor once, so a connection is never lost or served twice.
    """

    def __init__(self) -> None:
        self._sender, self.receiver = socket.socketpair()
        self._sender.setblocking(False)
        self.receiver.setblocking(False)
        self._send_times: deque[float] = deque()

    def send_connection(self, connection: socket.socket) -> bool:
        """Queue a duplicate of `connection`. Return False if the queue is full."""
        try:
            socket.send_fds(self._sender, [b"."], [connection.fileno()])
        except OSError:
            return False
        self._send_times.append(time.monotonic())
        return True

    def get_wait_seconds(self) -> float:
        """Return the age of the oldest connection that the worker has not read, or 0."""
        if self._send_times:
            result = fcntl.ioctl(self.receiver, termios.FIONREAD, bytes(4))
            unread_count = int.from_bytes(result, sys.byteorder)
            while len(self._send_times) > unread_count:
                self._send_times.popleft()
        return time.monotonic() - self._send_times[0] if self._send_times else 0

    def reclaim_connections(self) -> list[socket.socket]:
        """Remove and return the connections that the worker has not read."""
        self._send_times.clear()
        return list(receive_connections(self.receiver))

    def close(self) -> None:
        self._sender.close()
        self.receiver.close()


def receive_connections(receiver: socket.socket) -> Iterator[socket.socket]:
    """Yield the queued connections without blocking. Raise `EOFError` if the sender has closed."""
    with suppress(BlockingIOError):
        while True:
            data, descriptors, _, _ = socket.recv_fds(receiver, 1, 1)
            if not data:
                raise EOFError
            for descriptor in descriptors:
                yield socket.socket(fileno=descriptor)

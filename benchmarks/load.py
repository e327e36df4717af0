"""Load generators: wrk for a closed loop, and a light client that keeps every response."""

import asyncio
import json
import random
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Self

import httpx

from benchmarks.servers import Server

_WRK_SCRIPT = Path(__file__).with_name("post.lua")
_CONNECTIONS_PER_WRK_THREAD = 128


@dataclass(frozen=True, kw_only=True)
class LoadStatistics:
    """The result of a closed loop."""

    rate: float
    """Requests per second."""
    median_ms: float
    p99_ms: float


def run_closed_loop(
    server: Server,
    bodies: Sequence[Path],
    seconds: int,
    connection_count: int = 16,
    *,
    query: str = "",
    content_type: str = "image/jpeg",
    path: str = "/detect",
    headers: Mapping[str, str] | None = None,
) -> LoadStatistics:
    """Send a request on each connection as soon as it has a response. Raise if any fails."""
    url = f"{server.url}{path}{query}"
    headers = {"Content-Type": content_type, **(headers or {})}
    with tempfile.NamedTemporaryFile("w") as listing:
        print(*bodies, sep="\n", file=listing, flush=True)
        thread_count = 1 + connection_count // _CONNECTIONS_PER_WRK_THREAD
        options = [f"-t{thread_count}", f"-c{connection_count}", f"-d{seconds}s", "--timeout=60s"]
        options += [f"--header={name}: {value}" for name, value in headers.items()]
        command = ["wrk", *options, "-s", str(_WRK_SCRIPT), url, "--", listing.name]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    statistics = json.loads(output.splitlines()[-1])
    if error_count := statistics.pop("error_count"):
        raise RuntimeError(f"{error_count} requests failed")
    # This request waits behind those that wrk left queued, which would slow the next run.
    httpx.post(url, content=bodies[0].read_bytes(), headers=headers, timeout=60)
    return LoadStatistics(**statistics)


@dataclass(frozen=True, slots=True, kw_only=True)
class Response:
    """An HTTP response."""

    status: int
    head: bytes
    """The status line and headers, in lowercase."""
    body: bytes


@dataclass(frozen=True, slots=True, kw_only=True)
class TimedResponse:
    """A response in an open loop. Times are in seconds from the start of the loop."""

    response: Response
    arrival_time: float
    """When the request was scheduled, even if the client sent it later."""
    completion_time: float

    @property
    def latency_ms(self) -> float:
        return 1000 * (self.completion_time - self.arrival_time)


@dataclass(frozen=True, kw_only=True)
class Connection:
    """A keep-alive connection that costs far less CPU time than an HTTP library's."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def open(cls, port: int) -> Self:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        return cls(reader=reader, writer=writer)

    async def send_request(self, request: bytes) -> Response:
        self.writer.write(request)
        head = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        length = int(head.partition(b"content-length:")[2].split()[0])
        body = await self.reader.readexactly(length)
        return Response(status=int(head.split(maxsplit=2)[1]), head=head, body=body)


def encode_request(method: str, path: str, body: bytes = b"") -> bytes:
    head = f"{method} {path} HTTP/1.1\r\nHost: benchmark\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def encode_detect_requests(images: Sequence[Path], query: str = "") -> list[bytes]:
    return [encode_request("POST", f"/detect{query}", path.read_bytes()) for path in images]


def schedule_arrivals(rate: float, seconds: float, *, is_poisson: bool = False) -> list[float]:
    """Return arrival times in seconds, at constant or exponentially distributed intervals."""
    rng = random.Random(0)
    count = round(rate * seconds)
    return list(accumulate(rng.expovariate(rate) if is_poisson else 1 / rate for _ in range(count)))


async def run_open_loop(
    port: int, requests: Sequence[bytes], arrival_times: Sequence[float]
) -> list[TimedResponse]:
    """Send `requests` cyclically at `arrival_times`, whether or not the server keeps up.

    Returns:
        One response for each arrival, in the order of `arrival_times`.
    """
    idle_connections: list[Connection] = []
    start_time = time.monotonic()

    async def send_request(request: bytes, arrival_time: float) -> TimedResponse:
        # The server closes a connection that is idle for long.
        while idle_connections and idle_connections[-1].reader.at_eof():
            idle_connections.pop().writer.close()
        connection = idle_connections.pop() if idle_connections else await Connection.open(port)
        response = await connection.send_request(request)
        idle_connections.append(connection)
        return TimedResponse(
            response=response,
            arrival_time=arrival_time,
            completion_time=time.monotonic() - start_time,
        )

    tasks = []
    async with asyncio.TaskGroup() as group:
        for index, scheduled_time in enumerate(arrival_times):
            await asyncio.sleep(start_time + scheduled_time - time.monotonic())
            arrival_time = min(scheduled_time, time.monotonic() - start_time)  # Timers fire early.
            request = requests[index % len(requests)]
            tasks.append(group.create_task(send_request(request, arrival_time)))
    for connection in idle_connections:
        connection.writer.close()
    return [task.result() for task in tasks]

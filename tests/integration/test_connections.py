"""Limits and timeouts that depend on a real socket."""

import json
import socket
from contextlib import ExitStack, suppress

import httpx
import pytest

from helpers.images import make_image
from helpers.servers import run_server, wait_until

API_KEY = "correct horse"
IMAGE = make_image()
PADDED_IMAGE = IMAGE + bytes(50_000)
IOU_BOXES = [[0, 0, 100 + index / 7, 7 + index / 3] for index in range(1000)]
IOU_BODY = json.dumps({"a": IOU_BOXES, "b": IOU_BOXES}).encode()


@pytest.fixture(scope="module")
def server(toy):
    limits = ["--max-body", "100KB", "--max-queue-bytes", "120KB", "--upload-timeout", 2]
    with run_server(toy, *limits, env={"YOLOSERVE_API_KEY": API_KEY}) as server:
        server.http.headers["Authorization"] = f"Bearer {API_KEY}"
        yield server


@pytest.fixture(scope="module")
def limited_server(toy):
    limits = ["--max-connections", 40, "--write-timeout", 2, "--max-queue-bytes", "800KB"]
    with run_server(toy, *limits) as server:
        yield server


def read_until_closed(connection):
    chunks = []
    with suppress(ConnectionResetError):
        while chunk := connection.recv(1 << 20):
            chunks.append(chunk)
    return b"".join(chunks)


def open_connection(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=30)


def start_upload(server, content_length, sent_bytes=0, path="/detect", api_key=API_KEY):
    """Return a connection whose head, and first `sent_bytes` of body, the server has read."""
    connection = open_connection(server)
    headers = f"Host: x\r\nX-API-Key: {api_key}\r\nContent-Length: {content_length}"
    connection.sendall(f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + bytes(sent_bytes))
    for _ in range(3):  # Each round trip takes at least one iteration of the event loop.
        server.http.get("/health")
    return connection


def test_server_rejects_large_content_length_before_upload(server):
    with start_upload(server, 10**9) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_server_limits_chunked_body(server):
    response = server.http.post("/detect", content=(bytes(10_000) for _ in range(50)))
    assert response.status_code == 413
    assert "100,000 bytes" in response.json()["error"]["message"]


def test_server_releases_stalled_upload_after_timeout(server):
    with start_upload(server, 99_000, sent_bytes=90_000) as stalled:
        response = server.http.post("/detect", content=PADDED_IMAGE)
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert stalled.recv(4096).startswith(b"HTTP/1.1 408")
    assert server.http.post("/detect", content=PADDED_IMAGE).status_code == 200
    assert server.get_metric("rejections_total", reason="overloaded") >= 1


def test_server_isolates_capacity_of_unauthenticated_uploads(server):
    with start_upload(server, 99_000, 90_000, path="/v1/vision/detection", api_key=""):
        assert server.http.post("/detect", content=PADDED_IMAGE).status_code == 200


def test_server_closes_connection_with_incomplete_headers(server):
    with open_connection(server) as connection:
        connection.sendall(b"POST /detect HTTP/1.1\r\nHost")
        assert connection.recv(1) == b""


def test_server_responds_on_half_closed_connection(server):
    with open_connection(server) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n")
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("connection", ["Upgrade, HTTP2-Settings", "upgrade, close"])
def test_server_ignores_http2_upgrade(server, connection):
    headers = {"Connection": connection, "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    url = "/detect?confidence=0.3"
    expected = server.http.post(url, content=IMAGE).json()
    assert expected["results"][0]["detections"]
    for content in (IMAGE, iter([IMAGE[:99], IMAGE[99:]])):  # With a length, then chunked.
        assert server.http.post(url, content=content, headers=headers).json() == expected
    assert server.http.get("/health/live", headers=headers).status_code == 200


def test_server_log_omits_api_key_and_client_text(server):
    files = {"image": ("secret-name.jpg", b"secret-bytes")}
    server.http.post("/detect", files=files, headers={"X-Request-ID": "mine-1"})
    [entry] = wait_until(lambda: server.find_log_entries("mine-1"))
    assert entry["status"] == 415
    assert "secret" not in server.read_log()
    assert API_KEY not in server.read_log()


@pytest.mark.parametrize(
    "head",
    [
        b"GET /health HTTP/1.1\r\nHost: x\r\nX: " + b"x" * (8 << 20),
        b"GET /health HTTP/1.1\r\nHost: x\r\nX: " + b"x" * 70_000 + b"\r\n\r\n",
        b"GET /health?" + b"x" * 70_000 + b" HTTP/1.1\r\nHost: x\r\n\r\n",
        b"GET /health HTTP/1.1\r\nHost: x\r\n" + b"a:\r\n" * 200,
    ],
    ids=["endless", "complete", "url", "count"],
)
def test_server_rejects_large_headers(server, head):
    with open_connection(server) as connection:
        connection.sendall(head)
        response = read_until_closed(connection)
    assert response.startswith(b"HTTP/1.1 431")
    assert b"max_header_bytes=65,536" in response


def test_server_counts_headers_of_each_request_separately(server):
    for _ in range(3):
        response = server.http.post("/detect", content=PADDED_IMAGE, headers={"X": "x" * 60_000})
        assert response.status_code == 200


def test_server_closes_connection_with_large_trailers(server):
    head = f"POST /detect HTTP/1.1\r\nHost: x\r\nX-API-Key: {API_KEY}\r\nTransfer-Encoding: chunked"
    with open_connection(server) as connection, pytest.raises(ConnectionError):
        connection.sendall(head.encode() + b"\r\n\r\n1\r\nx\r\n0\r\nX: " + b"x" * (64 << 20))


@pytest.mark.parametrize(("request_count", "expected"), [(10, 10), (500, 0)])
def test_server_limits_pipelined_requests(server, request_count, expected):
    head = b"GET /health/live HTTP/1.1\r\nHost: x\r\n"
    with open_connection(server) as connection:
        connection.sendall(
            (head + b"\r\n") * (request_count - 1) + head + b"Connection: close\r\n\r\n"
        )
        assert read_until_closed(connection).count(b"HTTP/1.1 200") == expected


def test_server_sheds_idle_connections_at_limit(limited_server):
    with ExitStack() as stack:
        oldest, *_ = [stack.enter_context(open_connection(limited_server)) for _ in range(60)]
        assert read_until_closed(oldest) == b""
        assert httpx.get(f"{limited_server.url}/health/live", timeout=60).status_code == 200
    assert limited_server.get_metric("rejections_total", reason="connection_limit") >= 20
    assert wait_until(lambda: limited_server.find_log_entries("connection_limit="))


def request_large_response(server, http_version=b"1.1"):
    connection = open_connection(server)
    head = b"POST /anchors/iou HTTP/%s\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
    connection.sendall(head % (http_version, len(IOU_BODY)) + IOU_BODY)
    return connection


def test_server_sends_large_response_to_http_1_0_client_without_chunks(limited_server):
    with request_large_response(limited_server, b"1.0") as connection:
        body = read_until_closed(connection).partition(b"\r\n\r\n")[2]
    assert body == limited_server.http.post("/anchors/iou", content=IOU_BODY).content


def test_unread_streams_leave_memory_for_other_requests(toy):
    options = ["--memory-budget", "512MiB", "--queue-timeout", 2]
    with run_server(toy, *options) as server, ExitStack() as stack:
        for _ in range(16):
            connection = stack.enter_context(request_large_response(server))
            assert connection.recv(12) == b"HTTP/1.1 200"
        assert server.http.post("/detect", content=IMAGE).status_code == 200


def test_server_closes_connection_that_does_not_read_response(limited_server):
    expected_length = len(limited_server.http.post("/anchors/iou", content=IOU_BODY).content)
    with request_large_response(limited_server) as connection:
        wait_until(lambda: limited_server.get_metric("rejections_total", reason="write_timeout"))
        assert 0 < len(read_until_closed(connection)) < expected_length


def test_server_sheds_stalled_small_uploads_that_fill_queue(limited_server):
    with ExitStack() as stack:
        uploads = [
            stack.enter_context(start_upload(limited_server, 100_000, 99_999)) for _ in range(9)
        ]
        assert uploads[0].recv(4096).startswith(b"HTTP/1.1 503")
        assert limited_server.http.post("/detect", content=PADDED_IMAGE).status_code == 200

import gzip
import json
import random
import tempfile
import zlib

import httpx
import pytest

from helpers.fake_engine import FakeEngineClient, draw_objects
from helpers.servers import run_app
from yoloserve.api.compression import Decompressor

IMAGE = draw_objects()
ENCODERS = {
    "gzip": ("gzip", gzip.compress),
    "two gzip members": ("GZIP", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])),
    "zlib": ("deflate", zlib.compress),
    "raw deflate": ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    "identity": ("identity", bytes),
}


@pytest.mark.parametrize(("encoding", "compress"), ENCODERS.values(), ids=ENCODERS)
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/detect", {"content": IMAGE}),
        ("/detect", {"files": {"image": IMAGE + bytes(600_000)}}),
        ("/anchors/iou", {"content": json.dumps({"a": [[0, 0, 2, 2]], "b": [[0, 0, 2, 1]]})}),
    ],
    ids=["raw", "multipart", "json"],
)
def test_read_body_decompresses_for_every_route(app, encoding, compress, path, body):
    request = httpx.Request("POST", path, **body)
    content = request.read()
    headers = {"Content-Type": request.headers.get("Content-Type", "")}
    expected = app.http.post(path, content=content, headers=headers)
    headers["Content-Encoding"] = encoding
    assert expected.status_code == 200
    for compressed in (compress(content), iter([compress(content)])):
        assert app.http.post(path, content=compressed, headers=headers).json() == expected.json()


@pytest.mark.parametrize(
    ("encoding", "content", "status_code", "message"),
    [
        ("br", IMAGE, 415, "Content-Encoding 'br'"),
        ("gzip", IMAGE, 400, "Content-Encoding gzip"),
        ("gzip", gzip.compress(IMAGE)[:-4], 400, "truncated"),
        ("gzip", gzip.compress(bytes(20_000_000)), 413, "1,000,000 bytes"),
    ],
    ids=["unknown", "not compressed", "truncated", "too large"],
)
def test_read_body_error_names_encoding_or_limit(encoding, content, status_code, message):
    with run_app(FakeEngineClient(), max_body="1MB") as app:
        response = app.http.post("/detect", content=content, headers={"Content-Encoding": encoding})
        assert app.service.ledger.reserved_bytes == 0
    assert response.status_code == status_code
    assert message in response.json()["error"]["message"]


def test_read_body_needs_disk_only_for_large_chunked_body(app, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "deleted"))
    large_image = IMAGE + bytes(9 << 20)
    assert app.http.post("/detect", content=large_image).status_code == 200
    assert app.http.post("/detect", content=iter([IMAGE])).status_code == 200
    response = app.http.post("/detect", content=iter([large_image]))
    assert response.status_code == 503
    assert "Content-Length" in response.json()["error"]["message"]


@pytest.mark.parametrize("name", ["gzip", "two gzip members", "zlib", "raw deflate"])
def test_decompressor_output_is_bounded_and_independent_of_chunking(name):
    rng = random.Random(0)
    encoding, compress = ENCODERS[name]
    for size in (1 << 18, (1 << 19) + 1, 3 << 18):
        data = rng.randbytes(100) + bytes(size - 100)
        compressed = compress(data)
        step = rng.choice([1, 50, len(compressed)])
        decompressor = Decompressor(encoding.lower().encode())
        chunks = []
        for start in range(0, len(compressed), step):
            chunks += decompressor.decompress(compressed[start : start + step])
        decompressor.check_complete()
        assert b"".join(chunks) == data
        assert max(map(len, chunks)) <= 1 << 18

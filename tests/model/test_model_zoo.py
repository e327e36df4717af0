"""The real downloader, against a server on loopback."""

import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from yolomodel import model_zoo
from yolomodel.errors import ModelError
from yolomodel.metadata import read_model

WEIGHTS = bytes(range(256)) * 4


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    """A server with one directory for each kind of source, and an empty cache."""
    bodies = {"good": WEIGHTS, "html": b"<html>Moved</html>", "altered": WEIGHTS[::-1]}
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(source := self.path.split("/")[1])
            body = bodies.get(source, WEIGHTS)
            self.send_response(404 if source == "gone" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:100] if source == "dropped" else body)

    def set_sources(*sources):
        urls = (f"http://127.0.0.1:{server.server_port}/{source}" for source in sources)
        monkeypatch.setenv("YOLOSERVE_WEIGHTS_URLS", " ".join(urls))

    published = model_zoo.PublishedWeights(
        byte_count=len(WEIGHTS), sha256=hashlib.sha256(WEIGHTS).hexdigest()
    )
    monkeypatch.setitem(model_zoo.PUBLISHED_WEIGHTS, "small", published)
    monkeypatch.setenv("YOLOSERVE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        set_sources("good")
        yield SimpleNamespace(set_sources=set_sources, requests=requests, bodies=bodies)
        server.shutdown()


def test_download_tries_sources_until_one_is_valid(mirror):
    mirror.set_sources("html", "gone", "dropped", "altered", "good", "spare")
    assert model_zoo.download_weights("small").read_bytes() == WEIGHTS
    assert mirror.requests == ["html", "gone", "dropped", "altered", "good"]


def test_download_reports_each_failure_and_keeps_no_file(mirror):
    mirror.set_sources("html", "gone", "altered")
    with pytest.raises(ModelError, match=r"(?s)put it in.*18 bytes, not 1,024.*404.*SHA256"):
        model_zoo.download_weights("small")
    assert list(model_zoo.get_cache_directory().iterdir()) == []


def test_download_repeats_only_for_corrupt_cache(mirror):
    path = model_zoo.download_weights("small")
    assert (model_zoo.download_weights("small"), len(mirror.requests)) == (path, 1)
    path.write_bytes(WEIGHTS[:10])
    assert (model_zoo.download_weights("small").read_bytes(), len(mirror.requests)) == (WEIGHTS, 2)


@pytest.mark.parametrize(("content", "name"), [(WEIGHTS, "small"), (WEIGHTS[::-1], None)], ids=bool)
def test_identify_weights_uses_hash(mirror, tmp_path, content, name):
    (tmp_path / "renamed").write_bytes(content)
    assert model_zoo.identify_weights(tmp_path / "renamed") == name


def test_published_model_is_exported_and_calibrated_once(mirror, data):
    mirror.bodies["good"] = (data / "darknet/yolov3-tiny.weights").read_bytes()
    path = model_zoo.resolve_model_path("yolov3-tiny")
    modified_time = path.stat().st_mtime_ns
    _, metadata = read_model(path)
    assert (metadata.name, metadata.classes[3]) == ("yolov3-tiny", "motorcycle")
    assert metadata.int8.approved
    assert model_zoo.resolve_model_path("yolov3-tiny").stat().st_mtime_ns == modified_time
    assert mirror.requests == ["good"]


def test_uncalibrated_cached_model_is_calibrated_without_download(mirror, wide_toy):
    model_zoo.get_cache_directory().mkdir()
    shutil.copy(wide_toy, model_zoo.get_cache_directory() / "small.v1.onnx")
    assert read_model(wide_toy)[1].int8 is None
    assert read_model(model_zoo.resolve_model_path("small"))[1].int8.approved
    assert mirror.requests == []


def test_unknown_model_name_lists_known_names():
    with pytest.raises(ModelError, match="starter, yolov3, yolov3-tiny"):
        model_zoo.resolve_model_path("yolov9")

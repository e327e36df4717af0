import io
import json

import pytest

from helpers.fake_engine import FakeEngineClient, draw_objects
from helpers.servers import run_app
from yoloserve.observability import logs


@pytest.fixture
def read_log(monkeypatch):
    """A function that returns the entries logged since its previous call."""
    handler = logs.QueuedLogHandler()
    handler.logs_all_requests = True
    monkeypatch.setattr(logs, "handler", handler)

    def read_entries():
        stream = io.BytesIO()
        handler.write_pending(stream)
        return [json.loads(line) for line in stream.getvalue().splitlines()]

    return read_entries


def test_response_headers_list_stage_timings(app):
    timing = app.http.post("/detect", content=draw_objects()).headers["Server-Timing"]
    durations = dict(part.split(";dur=") for part in timing.split(", "))
    assert list(durations) == ["decode", "queue", "inference", "nms", "total"]
    assert durations["inference"] == "1.00"


def test_access_log_has_request_id_and_error_code(app, read_log):
    response = app.http.post("/detect", content=b"junk", headers={"X-Request-ID": "mine-1"})
    [entry] = read_log()
    expected = {"method": "POST", "route": "/detect", "status": 415, "error": "unsupported_image"}
    assert response.headers["X-Request-ID"] == entry["request_id"] == "mine-1"
    assert entry.items() >= expected.items()


def test_access_log_and_metrics_omit_filenames_bodies_and_keys(app, read_log):
    files = {"image": ("secret-name.jpg", b"secret-bytes")}
    app.http.post("/nowhere?api_key=secret", headers={"X-Request-ID": 'secret "id"'})
    app.http.post("/detect", files=files)
    app.http.post("/detect?api_key=secret", files=files)
    app.http.post("/detect?region=500,500,600,600", files={"f": ("secret.png", draw_objects())})
    entries = read_log()
    metrics = app.http.get("/metrics").text
    assert [entry["route"] for entry in entries] == ["other", "/detect", "/detect", "/detect"]
    assert [entry["status"] for entry in entries] == [404, 415, 422, 422]
    assert "secret" not in str(entries) + metrics
    assert "nowhere" not in metrics


def test_access_log_traces_404_and_422(app, read_log):
    app.http.post("/v9/dete%0Act")
    app.http.post("/detect?confidence=2")
    app.http.post("/detect?model=other", content=draw_objects())
    app.http.post("/detect", content=draw_objects())
    unknown_path, invalid_value, unknown_model, success = read_log()
    assert (unknown_path["path"], unknown_path["client"]) == ("/v9/dete\nct", "testclient")
    assert invalid_value["detail"].startswith("confidence: ")
    assert "'other'" in unknown_model["detail"]
    assert success["model"] == "fake"
    assert "client" not in success


def test_access_log_omits_probes_and_scrapes(app, read_log):
    for path in ("/health", "/health/live", "/health/ready", "/metrics", "/model"):
        app.http.get(path)
    assert [entry["route"] for entry in read_log()] == ["/model"]


def test_access_log_reports_500_at_error_level(read_log):
    engine = FakeEngineClient()
    engine.error = KeyError("secret")
    logs.handler.logs_all_requests = False
    with run_app(engine) as app:
        app.http.get("/model")
        app.http.post("/detect", content=draw_objects())
    [entry] = read_log()
    assert (entry["level"], entry["error"]) == ("error", "the server failed with KeyError")

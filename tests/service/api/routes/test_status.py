import pytest

from helpers.constants import TOY_CLASSES
from helpers.fake_engine import FakeEngineClient, draw_objects
from helpers.servers import run_app, wait_until

PROBES = ("/health", "/health/live", "/health/ready")


def get_probe_statuses(app):
    return [app.http.get(path).status_code for path in PROBES]


def test_health_reports_resolved_configuration(app):
    expected = {"status": "ok", "model": "fake", "device": "cpu", "precision": "fp32"}
    assert app.http.get("/health").json().items() >= expected.items()


def test_probes_distinguish_shutdown_from_failure():
    with run_app(FakeEngineClient()) as app:
        assert get_probe_statuses(app) == [200, 200, 200]
        app.service.is_stopping = True
        assert get_probe_statuses(app) == [503, 200, 503]
        app.service.models.record_failure("injected")
        wait_until(lambda: app.service.status == "failed")
        assert get_probe_statuses(app) == [503, 503, 503]


def test_model_reports_metadata_and_limits(app):
    model = app.http.get("/model").json()
    assert (model["classes"], model["size"]) == (list(TOY_CLASSES), [96, 96])
    assert (model["thresholds"], model["tile"]) == (None, None)
    assert model["limits"]["max_images"] == 64


def test_model_reports_stored_thresholds_and_tile_size():
    with run_app(
        FakeEngineClient(classes=("a", "b", "c"), thresholds=(0.1, 0.2, 0.3), tile=640)
    ) as app:
        model = app.http.get("/model").json()
    assert (model["thresholds"], model["tile"]) == ({"a": 0.1, "b": 0.2, "c": 0.3}, 640)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("requests_total", {"route": "/detect", "status": "200"}),
        ("stage_seconds_count", {"stage": "inference"}),
        ("batch_size_count", {}),
        ("detections_total", {"class": TOY_CLASSES[2]}),
    ],
)
def test_metrics_count_each_request(app, name, labels):
    previous_value = app.get_metric(name, **labels)
    app.detect(draw_objects())
    assert app.get_metric(name, **labels) == previous_value + 1
    assert app.get_metric("model_info", model="fake", device="cpu") == 1
    assert app.get_metric("queue_depth") == 0

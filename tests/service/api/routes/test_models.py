import pytest

from helpers import servers
from helpers.fake_engine import FakeEngineClient


@pytest.fixture
def app():
    engines = FakeEngineClient(name="first"), FakeEngineClient(name="second", size=(64, 64))
    with servers.run_app(*engines, api_key="secret") as app:
        app.http.headers["X-API-Key"] = "secret"
        yield app


def test_model_route_describes_named_model(app):
    assert app.http.get("/model").json()["name"] == "first"
    assert app.http.get("/model?model=second").json()["size"] == [64, 64]
    assert app.http.get("/model?model=third").json()["error"]["code"] == "model_not_found"


def test_reload_requires_key_and_known_name(app):
    assert app.http.post("/models/first/reload", headers={"X-API-Key": ""}).status_code == 401
    assert app.http.post("/models/third/reload").status_code == 404


def test_failed_model_is_reported_by_every_protocol(app):
    app.service.models.fail_model("second")
    first, second = app.http.get("/models").json()["models"]
    assert (first["is_serving"], first["last_error"]) == (True, None)
    assert not second["is_serving"]
    assert second["last_error"]
    assert app.http.get("/v2/models/first/ready").status_code == 200
    assert app.http.get("/v2/models/second/ready").status_code == 503
    assert app.http.get("/model?model=second").status_code == 200

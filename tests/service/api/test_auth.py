import pytest
from starlette.websockets import WebSocketDisconnect

from helpers.fake_engine import FakeEngineClient, draw_objects
from helpers.servers import run_app

API_KEY = "correct horse"
PUBLIC_PATHS = ["/", "/docs", "/openapi.json", "/health", "/health/live", "/health/ready"]
PUBLIC_PATHS += ["/v1/status/{item}", "/v2/health/live", "/v2/health/ready"]
FILES = {"image": draw_objects()}


@pytest.fixture(scope="module")
def http():
    with run_app(FakeEngineClient(), api_key=API_KEY) as app:
        yield app.http


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer no"}, {"X-API-Key": "no"}])
def test_authentication_exempts_only_probes_and_static_pages(http, headers):
    paths = http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path]]
    for method, path in [*routes, *(("get", path) for path in PUBLIC_PATHS)]:
        body = {"files": FILES} if method == "post" else {}
        response = http.request(method, path, headers=headers, **body)
        assert response.status_code == (200 if path in PUBLIC_PATHS else 401), path
    assert http.get("/model").headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize(
    "headers", [{"Authorization": f"bearer {API_KEY}"}, {"X-API-Key": API_KEY}]
)
def test_authentication_accepts_either_header(http, headers):
    assert http.post("/detect", files=FILES, headers=headers).status_code == 200


def test_authentication_accepts_form_field_only_on_deepstack_route(http):
    form = {"files": FILES, "data": {"api_key": API_KEY}}
    assert http.post("/v1/vision/detection", **form).json()["success"]
    assert http.post("/detect", **form).status_code == 401


@pytest.mark.parametrize("body", [{"content": b"{not JSON"}, {"content": b"raw image"}])
def test_authentication_precedes_reading_of_body_that_cannot_hold_key(http, body):
    headers = {"Content-Encoding": "unknown"}  # Reading the body would fail with 415.
    assert http.post("/v1/vision/detection", headers=headers, **body).status_code == 401


@pytest.mark.parametrize(("headers", "close_code"), [({}, 1008), ({"X-API-Key": API_KEY}, 1000)])
def test_authentication_applies_to_websocket_scope(http, headers, close_code):
    connection = http.websocket_connect("/detect", headers=headers)
    with pytest.raises(WebSocketDisconnect) as raised, connection:
        pass
    assert raised.value.code == close_code

import re

import jsonschema
import pytest

from helpers.fake_engine import FakeEngineClient, draw_objects
from helpers.servers import run_app


def get_allowed_origin(app, origin):
    response = app.http.get("/model", headers={"Origin": origin})
    return response.headers.get("Access-Control-Allow-Origin")


def test_app_returns_404_that_refers_to_docs(app):
    response = app.http.post("/detect/nowhere")
    assert response.status_code == 404
    assert "/docs" in response.json()["error"]["message"]


def test_app_returns_405_with_allowed_method(app):
    response = app.http.get("/detect")
    assert (response.status_code, response.headers["Allow"]) == (405, "POST")


def test_app_allows_only_configured_cors_origins(app):
    assert get_allowed_origin(app, "https://app.example") is None
    with run_app(FakeEngineClient(), cors_origins="https://app.example/") as cors_app:
        assert get_allowed_origin(cors_app, "https://other.example") is None
        assert get_allowed_origin(cors_app, "https://app.example") == "https://app.example"


def test_openapi_describes_body_formats_and_parameters(app):
    operation = app.http.get("/openapi.json").json()["paths"]["/detect"]["post"]
    parameter_names = {parameter["name"] for parameter in operation["parameters"]}
    assert operation["operationId"] == "detect_detect_post"
    assert len(operation["requestBody"]["content"]) == 3
    assert parameter_names >= {"confidence", "tile", "overlap", "region"}


@pytest.mark.parametrize("image_count", [1, 2])
@pytest.mark.parametrize("output_format", ["json", "coco", "roboflow"])
def test_openapi_schema_matches_response_of_each_format(app, output_format, image_count):
    document = app.http.get("/openapi.json").json()
    [content] = document["paths"]["/detect"]["post"]["responses"]["200"]["content"].values()
    files = [("image", draw_objects())] * image_count
    response = app.http.post(f"/detect?format={output_format}", files=files)
    schema = content["schema"] | {"components": document["components"]}
    jsonschema.validate(response.json(), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate([{"image_id": 1}], schema)


def test_openapi_describes_jpeg_as_its_own_operation(app):
    operation = app.http.get("/openapi.json").json()["paths"]["/detect/image"]["post"]
    response = app.http.post("/detect/image", content=draw_objects())
    assert response.headers["Content-Type"] in operation["responses"]["200"]["content"]
    assert response.content == app.http.post("/detect?format=image", content=draw_objects()).content


def test_app_ignores_trailing_slash_without_redirect(app):
    assert app.http.post("/detect/", content=draw_objects(), follow_redirects=False).is_success
    assert app.http.get("/model/", follow_redirects=False).is_success


@pytest.mark.parametrize("prefix", ["", "/m"])
def test_app_serves_under_root_path_whether_or_not_proxy_removes_it(prefix):
    with run_app(FakeEngineClient(), root_path="/m", api_key="key") as app:
        urls = re.findall(
            r"""(?:src=|href=|url: )["'](/[^"']+)""", app.http.get(f"{prefix}/docs").text
        )
        assert len(urls) >= 3
        for url in urls:
            assert url.startswith("/m/")
            assert app.http.get(prefix + url.removeprefix("/m")).status_code == 200
        assert app.http.get(f"{prefix}/openapi.json").json()["servers"] == [{"url": "/m"}]
        assert app.http.get(f"{prefix}/model").status_code == 401
        assert app.http.get(f"{prefix}/model", headers={"X-API-Key": "key"}).status_code == 200

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from PIL import Image

from helpers.constants import TOY_CLASSES
from helpers.images import make_image, make_pixels
from helpers.recording_server import run_recording_server
from helpers.servers import run_server
from yolomodel import Detector, Options
from yolomodel.errors import ImageError
from yoloserve import AsyncClient, Client, Failure, ServerError

PNG = make_image(format="PNG")


@pytest.fixture(scope="module")
def url(toy):
    with run_server(toy, "--precision", "fp32") as server:
        yield server.url


@pytest.fixture(scope="module")
def client(url):
    with Client(url) as client:
        yield client


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ({"confidence": None, "tile": None}, Options()),
        (
            {"confidence": 0.3, "iou": 0.2, "max_detections": 5}
            | {"classes": [0, "Motorcycle"], "agnostic": True},
            Options(confidence=0.3, iou=0.2, max_detections=5, classes=(0, 1), agnostic=True),
        ),
        ({"confidence": {"person": 0.5}}, Options(class_confidence={"person": 0.5})),
        ({"confidence": "0.4,1:0.1"}, Options(confidence=0.4, class_confidence={1: 0.1})),
        (
            {"tile": 64, "overlap": 0.5, "region": (10, 10, 150, 100)},
            Options(tile=64, overlap=0.5, region=(10, 10, 150, 100)),
        ),
    ],
)
def test_client_matches_detector(client, toy, query, options):
    with Detector(toy, "cpu", "fp32") as detector:
        expected = detector.detect(PNG, options).to_dict()
    result = client.detect(PNG, **query)
    assert expected["detections"]
    assert result.model_dump(mode="json", exclude={"filename"}, exclude_none=True) == expected


def test_client_sends_every_image_type_losslessly(client, tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(PNG)
    images = [path, str(path), PNG, make_pixels(), Image.open(path)]
    results = client.detect_many(images, classes=[0, 1])
    assert results[0].filename == "a.png"
    assert results[0].detections
    assert all(result.detections == results[0].detections for result in results)


def test_client_applies_exif_orientation_once(client, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = tmp_path / "a.png"
    Image.fromarray(make_pixels()).save(path, exif=exif)
    assert client.detect(Image.open(path)).detections == client.detect(path).detections


def test_client_raises_only_if_every_image_fails(client):
    assert isinstance(client.detect_many([PNG, b"junk"])[1], Failure)
    with pytest.raises(ServerError, match="415 unsupported_image"):
        client.detect(b"junk")


def test_client_rejects_array_of_invalid_shape(client):
    with pytest.raises(ImageError, match="expected a uint8 array"):
        client.detect(make_pixels().ravel())


def test_async_client_matches_client(client, url):
    async def make_requests():
        async with AsyncClient(url) as async_client:
            return [
                await async_client.detect(PNG, explain=True),
                await async_client.draw(PNG),
                await async_client.health(),
                await async_client.get_model(),
            ]

    result = client.detect(PNG, explain=True)
    model = client.get_model()
    assert asyncio.run(make_requests()) == [result, client.draw(PNG), client.health(), model]
    assert result.detections[0].origin.stride in (8, 16, 32)
    assert model.classes == list(TOY_CLASSES)


@pytest.fixture
def overloaded_server():
    """Responds 503 to two requests in every three. Yields its URL and the received credentials."""
    credentials = []

    class OverloadedHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            credentials.append(self.headers["Authorization"])
            self.send_response(503 if len(credentials) % 3 else 200)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(b"body")

    with HTTPServer(("127.0.0.1", 0), OverloadedHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", credentials
        server.shutdown()


def test_client_retries_503_up_to_limit(overloaded_server):
    url, credentials = overloaded_server
    assert Client(url, api_key="k", retries=2).draw(PNG) == b"body"
    assert asyncio.run(AsyncClient(url, api_key="k", retries=2).draw(PNG)) == b"body"
    with pytest.raises(ServerError, match="503"):
        Client(url, api_key="k", retries=1).draw(PNG)
    assert credentials == ["Bearer k"] * 8


def test_client_raises_for_redirect():
    class RedirectHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(308)
            self.end_headers()

    with run_recording_server(RedirectHandler) as (url, _):
        with pytest.raises(ServerError, match=r"308.*Permanent Redirect"):
            Client(url).draw(PNG)
        with pytest.raises(ServerError, match="308"):
            asyncio.run(AsyncClient(url).detect(PNG))

import asyncio
import base64
import struct
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from helpers.fake_engine import FakeEngineClient, draw_objects
from helpers.servers import run_app, wait_until
from yolomodel.io.image import LazyImage
from yoloserve.core.admission import Reservation

IMAGE = draw_objects()


@pytest.mark.parametrize(("budget", "is_concurrent"), [("20MB", False), ("100MB", True)])
def test_service_decodes_concurrently_only_within_memory_budget(monkeypatch, budget, is_concurrent):
    barrier = threading.Barrier(2, timeout=30 if is_concurrent else 0.5)
    original_decode = LazyImage.decode

    def decode_at_barrier(*arguments):
        with suppress(threading.BrokenBarrierError):
            barrier.wait()
        return original_decode(*arguments)

    monkeypatch.setattr(LazyImage, "decode", decode_at_barrier)
    monkeypatch.setattr(LazyImage, "estimate_decode_bytes", lambda *_: 8_000_000)
    with run_app(FakeEngineClient(), memory_budget=budget) as app:
        response = app.http.post("/detect", files=[("f", draw_objects(size=(1000, 1000)))] * 2)
    assert response.status_code == 200
    assert barrier.broken != is_concurrent


def test_service_rejects_image_above_max_pixels_from_its_header(app):
    png = bytearray(IMAGE)
    png[16:24] = struct.pack(">II", 30_000, 30_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    response = app.http.post("/detect", content=bytes(png))
    assert (response.status_code, response.json()["error"]["code"]) == (413, "image_too_large")


def test_service_aborts_waiting_requests_when_engine_fails():
    engine = FakeEngineClient()
    engine.is_hung = True
    with run_app(engine) as app, ThreadPoolExecutor() as pool:
        waiting = pool.submit(app.http.post, "/detect", content=IMAGE)
        wait_until(lambda: engine.inputs)
        app.service.models.record_failure("injected")
        for response in (waiting.result(), app.http.post("/detect", content=IMAGE)):
            assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
            assert response.json()["error"] == {"code": "unavailable", "message": "injected"}
        assert app.get_metric("queue_depth") == 0


def test_service_applies_queue_timeout_to_engine_that_never_responds():
    engine = FakeEngineClient()
    engine.is_hung = True
    with run_app(engine, queue_timeout=0.1) as app:
        response = app.http.post("/detect", content=IMAGE)
        assert app.service.ledger.reserved_bytes == 0
    assert (response.status_code, response.json()["error"]["code"]) == (503, "deadline_exceeded")


def test_service_applies_queue_timeout_after_reload_renames_model():
    engine = FakeEngineClient()
    engine.is_hung = True
    with run_app(engine, queue_timeout=0.5) as app, ThreadPoolExecutor() as pool:
        app.service.models.reload_results["fake"] = FakeEngineClient(name="renamed")
        waiting = pool.submit(app.http.post, "/detect", content=IMAGE)
        wait_until(lambda: engine.inputs)
        assert app.http.post("/models/fake/reload").json()["name"] == "renamed"
        try:
            assert waiting.result(20).json()["error"]["code"] == "deadline_exceeded"
        finally:
            app.service.models.record_failure("the test has ended")


@pytest.mark.parametrize(("path", "wait_count"), [("/detect", 1), ("/detect/image", 2)])
def test_queue_stage_includes_memory_waits_of_parsing_and_rendering(monkeypatch, path, wait_count):
    monkeypatch.setattr(Reservation, "reserve_memory", lambda *_: asyncio.sleep(0.21))
    with run_app(FakeEngineClient()) as app:
        response = app.http.post(path, json={"images": [base64.b64encode(IMAGE).decode()]})
        assert app.get_metric("stage_seconds_sum", stage="queue") >= 0.2
    timing = dict(part.split(";dur=") for part in response.headers["Server-Timing"].split(", "))
    assert float(timing["queue"]) >= 200 * wait_count


def test_service_serves_small_image_while_large_ones_wait_for_memory(monkeypatch):
    small_served = threading.Event()
    original_decode = LazyImage.decode

    def decode_large_last(image, *arguments):
        if image.size != (96, 96):
            assert small_served.wait(60)
        return original_decode(image, *arguments)

    monkeypatch.setattr(LazyImage, "decode", decode_large_last)
    monkeypatch.setattr(LazyImage, "estimate_decode_bytes", lambda image, *_: image.size[0] ** 3)
    files = [("f", draw_objects(size=(400, 100)))] * 8
    with run_app(FakeEngineClient(), memory_budget="100MB") as app, ThreadPoolExecutor() as pool:
        batch = pool.submit(app.http.post, "/detect", files=files)
        wait_until(lambda: app.service.ledger.reserved_bytes > 400**3)
        assert len(app.detect(IMAGE)["detections"]) == 3
        time.sleep(0.2)
        small_served.set()
        assert batch.result().status_code == 200
    timing = dict(
        part.split(";dur=") for part in batch.result().headers["Server-Timing"].split(", ")
    )
    assert float(timing["queue"]) >= 200


def test_service_rejects_image_that_exceeds_memory_budget():
    with run_app(FakeEngineClient(), memory_budget="2MB") as app:
        response = app.http.post("/detect", content=draw_objects(size=(2000, 2000)))
    assert response.status_code == 413
    assert "memory_budget" in response.json()["error"]["message"]

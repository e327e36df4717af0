"""Several models in one server: isolation, reloads and failures."""

import hashlib
import random
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from helpers import faulty_cli
from helpers.images import make_image
from helpers.load import IMAGE, post_images
from helpers.model_files import write_model_variant
from helpers.servers import run_server, wait_until
from yolomodel import Detector
from yolomodel.metadata import read_model

IMAGES = [make_image(90 + 40 * index, 120, index) for index in range(4)]
CLIENT_COUNT = 6


def detect_alone(model):
    with Detector(model, "cpu", "fp32") as detector:
        return [detector.detect(image).to_dict()["detections"] for image in IMAGES]


def get_records(server):
    return {item["name"]: item for item in server.http.get("/models").json()["models"]}


def reload_model(server, name):
    return server.request_on_new_connection("POST", f"/models/{name}/reload")


@pytest.fixture(scope="module")
def path(wide_toy, tmp_path_factory):
    """The file of model `b`."""
    return shutil.copy(wide_toy, tmp_path_factory.mktemp("models") / "b.onnx")


@pytest.fixture(scope="module", params=[1, 2], ids=["1 worker", "2 workers"])
def server(request, toy, path):
    options = ["--workers", request.param, "--precision", "fp32", "--queue-timeout", 600]
    with run_server(f"a={toy}", f"b={path}", *options, command=faulty_cli.COMMAND) as server:
        yield server


def test_models_return_their_own_results_under_load_and_reloads(server, toy, wide_toy, path):
    versions = [wide_toy, path.with_name("uppercase.onnx")]
    classes = tuple(name.upper() for name in read_model(wide_toy)[1].classes)
    write_model_variant(wide_toy, versions[1], classes=classes)
    expected = {"a": [detect_alone(toy)], "b": list(map(detect_alone, versions))}
    assert len({str(results[0]) for results in (*expected["a"], *expected["b"])}) == 3
    response_counts = Counter()
    stop_requested = threading.Event()

    def run_client(seed):
        rng = random.Random(seed)
        with httpx.Client(base_url=server.url, timeout=60, verify=False) as http:
            while not stop_requested.is_set():
                name = rng.choice("ab")
                index = rng.randrange(len(IMAGES))
                response = http.post("/detect", content=IMAGES[index], params={"model": name})
                body = response.raise_for_status().json()
                assert body["model"] == name
                candidates = [results[index] for results in expected[name]]
                response_counts[name, candidates.index(body["results"][0]["detections"])] += 1

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        clients = [pool.submit(run_client, seed) for seed in range(CLIENT_COUNT)]
        try:
            for version in (1, 0, 1, 0):
                shutil.copy(versions[version], path)
                record = reload_model(server, "b").raise_for_status().json()
                assert record["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
                for _ in range(4):  # New connections reach every worker.
                    response = server.request_on_new_connection(
                        "POST", "/detect?model=b", content=IMAGES[0]
                    )
                    assert response.json()["results"][0]["detections"] == expected["b"][version][0]
        finally:
            stop_requested.set()
    for client in clients:
        client.result()
    assert response_counts.keys() == {("a", 0), ("b", 0), ("b", 1)}
    assert server.get_metric("images_total", model="a") == response_counts["a", 0]
    assert server.get_metric("model_reloads_total", model="b", result="success") == 4
    wait_until(lambda: server.find_log_entries('"model":"a"'))


def test_replaced_models_are_unloaded_before_queue_timeout(server):
    engine_process = psutil.Process(server.process.pid)
    reload_model(server, "a").raise_for_status()
    thread_count = engine_process.num_threads()
    for _ in range(5):
        server.detect(IMAGE, model="a")
        reload_model(server, "a").raise_for_status()
    wait_until(lambda: engine_process.num_threads() <= thread_count + 2)


def test_sighup_reloads_only_changed_model_once(server, wide_toy, path):
    records = get_records(server)
    reload_count = server.get_metric("model_reloads_total")
    write_model_variant(wide_toy, path, name=f"port-{server.port}")
    for _ in range(12):
        server.process.send_signal(signal.SIGHUP)
        time.sleep(0.01)
    wait_until(lambda: get_records(server)["b"]["sha256"] != records["b"]["sha256"])
    wait_until(lambda: server.find_log_entries("not reloaded: a is unchanged"))
    assert get_records(server)["a"] == records["a"]
    assert server.get_metric("model_reloads_total") == reload_count + 1


def test_failed_model_is_reported_while_others_serve_until_reload(server):
    for _ in range(5):
        post_images(server, model="a", confidence=faulty_cli.FAILING_CONFIDENCE)
    wait_until(lambda: get_records(server)["a"]["last_error"])
    error = server.http.post("/detect?model=a", content=IMAGE).json()["error"]
    assert error["code"] == "unavailable"
    assert "model a has failed: the engine failed on 5 consecutive batches" in error["message"]
    assert [server.get_metric("model_up", model=name) for name in "ab"] == [0, 1]
    for probe in ("/health", "/health/live", "/health/ready"):
        assert server.http.get(probe).status_code == 200
    assert server.detect(IMAGE, model="b")["detections"]
    assert reload_model(server, "a").json()["last_error"] is None
    assert post_images(server, model="a").status_code == 200


@pytest.mark.parametrize("workers", [1, 2])
def test_hung_model_and_blocked_reload_delay_neither_other_model_nor_shutdown(
    toy, tmp_path, workers
):
    blocker = tmp_path / "blocker"
    environment = {faulty_cli.LOAD_BLOCKER_VARIABLE: str(blocker)}
    arguments = [f"a={toy}", f"b={toy}", "--workers", workers, "--queue-timeout", 3]
    with (
        run_server(*arguments, command=faulty_cli.COMMAND, env=environment) as server,
        ThreadPoolExecutor() as pool,
    ):
        hung_request = pool.submit(post_images, server, 8, confidence=faulty_cli.HANGING_CONFIDENCE)
        blocker.touch()
        reload_request = pool.submit(reload_model, server, "b")
        wait_until(lambda: blocker.read_text() and server.get_metric("queue_depth"))
        assert post_images(server, model="b").status_code == 200
        assert hung_request.result().status_code == 503
        server.process.terminate()
        assert "canceled" in reload_request.result().json()["error"]["message"]
        assert server.process.wait(30) == 0

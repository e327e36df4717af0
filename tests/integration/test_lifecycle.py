"""Startup, signals, hot reload and engine failures, with one process and with several."""

import platform
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import onnx
import pytest

from helpers import faulty_cli
from helpers.load import generate_load, post_images
from helpers.servers import COMMAND, run_server, wait_until
from yolomodel import hardware
from yolomodel.metadata import read_model

DEFAULT_RUNTIME = "OpenVINO" if platform.machine() in ("x86_64", "AMD64") else "ONNX Runtime"


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_completes_accepted_requests(wide_toy, workers):
    with (
        run_server(wide_toy, "--workers", workers, command=faulty_cli.COMMAND) as server,
        ThreadPoolExecutor(8) as pool,
    ):
        futures = [
            pool.submit(post_images, server, confidence=faulty_cli.SLOW_CONFIDENCE)
            for _ in range(8)
        ]
        wait_until(lambda: sum(map(server.get_metric, ("images_total", "queue_depth"))) >= 8)
        server.process.terminate()
        assert [future.result().status_code for future in futures] == [200] * 8
        assert server.process.wait(30) == 0


@pytest.mark.parametrize(
    ("fixture_name", "runtime", "workers", "device"),
    [
        ("toy", "ONNX Runtime", 1, "cpu"),
        ("wide_toy", DEFAULT_RUNTIME, 1, "cpu"),
        ("wide_toy", DEFAULT_RUNTIME, 2, "cpu"),
        pytest.param("toy", "ONNX Runtime", 2, "cuda", marks=pytest.mark.gpu),
    ],
)
def test_sighup_reloads_under_load_and_ignores_corrupt_file(
    request, tmp_path, fixture_name, runtime, workers, device
):
    path = shutil.copy(request.getfixturevalue(fixture_name), tmp_path / "model.onnx")
    graph, metadata = read_model(path)
    metadata.model_copy(update={"name": "second"}).write_to_graph(graph)
    options = ["--workers", workers, "--device", device, "--max-batch", 4, "--size", "128x64"]
    with run_server(path, *options) as server, generate_load(server) as results:
        path.write_bytes(b"junk")
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.find_log_entries("reload failed"))
        onnx.save(graph, path)
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: results[-20:] == ["second"] * 20)
        model = server.http.get("/model").json()
    assert (model["name"], model["runtime"], model["size"]) == ("second", runtime, [128, 64])
    assert set(results) == {"toy", "second"}


@pytest.mark.parametrize("workers", [1, 2])
def test_server_survives_batch_error_and_disconnect_but_exits_on_hang(wide_toy, workers):
    options = ["--workers", workers, "--hang-timeout", 3, "--max-batch", 1]
    with run_server(wide_toy, *options, command=faulty_cli.COMMAND) as server:
        assert server.http.get("/health").json()["runtime"] == DEFAULT_RUNTIME
        response = post_images(server, confidence=faulty_cli.FAILING_CONFIDENCE)
        assert (response.status_code, response.json()["error"]["code"]) == (500, "engine_error")

        with suppress(httpx.ReadTimeout):
            post_images(server, image_count=60, timeout=0.5, confidence=faulty_cli.SLOW_CONFIDENCE)
        wait_until(lambda: server.get_metric("requests_total", status="499"))
        assert server.get_metric("images_total") < 20 + hardware.get_cpu_count()
        assert post_images(server).status_code == 200

        response = post_images(server, confidence=faulty_cli.HANGING_CONFIDENCE)
        assert (response.status_code, response.json()["error"]["code"]) == (503, "unavailable")
        wait_until(lambda: httpx.get(f"{server.url}/health/live", verify=False).status_code == 503)
        assert server.process.wait(30) == 1
        assert server.find_log_entries("hang_timeout=3")


def test_server_returns_503_for_full_queue_and_expired_deadline(toy):
    options = ["--max-queue", 40, "--queue-timeout", 1]
    with (
        run_server(toy, *options, command=faulty_cli.COMMAND) as server,
        ThreadPoolExecutor() as pool,
    ):
        future = pool.submit(post_images, server, 64, confidence=faulty_cli.SLOW_CONFIDENCE)
        wait_until(lambda: server.get_metric("queue_depth"))
        # A single image would be admitted, within the allowance for small requests.
        assert post_images(server, 2).json()["error"]["code"] == "overloaded"
        assert future.result().json()["results"][-1]["error"]["code"] == "deadline_exceeded"


@pytest.mark.parametrize("workers", [1, 2])
def test_single_image_does_not_expire_behind_slow_images(toy, workers):
    options = ["--workers", workers, "--queue-timeout", 4, "--max-batch", 1]
    with (
        run_server(toy, *options, command=faulty_cli.COMMAND) as server,
        ThreadPoolExecutor() as pool,
    ):
        future = pool.submit(post_images, server, 64, confidence=faulty_cli.SLOW_CONFIDENCE)
        wait_until(lambda: server.get_metric("images_total"))
        assert post_images(server).status_code == 200
        # In FIFO order, all of the slow images would have completed or expired.
        assert server.get_metric("queue_depth") > 0
        assert "detections" in future.result().json()["results"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.onnx"], "neither a file"),
        (["starter", "chess=missing.onnx"], "missing.onnx is neither a file"),
        (["starter", "starter"], "duplicate model name 'starter'"),
        ([__file__], "no known model format"),
        (["--port", "eighty"], "port: Input should be a valid integer"),
        (["--device", "tpu"], "device: Input should be 'auto'"),
        (["--size", "100"], "invalid size 100x100"),
        (["--port", "USED_PORT"], "in use"),
    ],
)
def test_startup_failure_prints_one_line(arguments, message):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        used_port = str(listener.getsockname()[1])
        arguments = [argument.replace("USED_PORT", used_port) for argument in arguments]
        command = [*COMMAND, "serve", "--port", "0", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert message in line

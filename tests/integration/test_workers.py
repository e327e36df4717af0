"""Several workers around one engine process: dispatch, IPC and supervision."""

import platform
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

from helpers.images import make_image
from helpers.load import CLIENT_COUNT, generate_load, post_images
from helpers.servers import run_server, wait_until
from yolomodel import Detector, Options


@pytest.fixture(scope="module")
def server(toy):
    one_cpu_per_worker = {"LOKY_MAX_CPU_COUNT": "2"}
    with run_server(toy, "--workers", 2, "--precision", "fp32", env=one_cpu_per_worker) as server:
        yield server


def has_loaded_openvino(process):
    return any("libopenvino" in mapping.path for mapping in process.memory_maps())


def test_workers_match_detector_under_concurrent_requests(server, toy):
    images = [make_image(90 + 40 * (i % 5), 120, i, "JPEG" if i % 4 else "PNG") for i in range(60)]
    confidences = [0, 0.3, 0.6] * 20
    with ThreadPoolExecutor(20) as pool, Detector(toy, "cpu", "fp32") as detector:
        futures = [
            pool.submit(server.detect, image, confidence=confidence)
            for image, confidence in zip(images, confidences, strict=True)
        ]
        for future, image, confidence in zip(futures, images, confidences, strict=True):
            expected = detector.detect(image, Options(confidence=confidence)).to_dict()
            assert future.result() == {"filename": None, **expected}


def test_dispatcher_queues_connections_while_workers_are_stopped(server):
    with ExitStack() as stack:
        for worker in server.get_workers():
            worker.suspend()
            stack.callback(worker.resume)
        address = ("127.0.0.1", server.port)
        clients = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(800)]
        for client in clients:
            client.sendall(b"GET /health/live HTTP/1.1\r\nHost: x\r\n\r\n")
        for worker in server.get_workers():
            worker.resume()
        assert {client.recv(12) for client in clients} == {b"HTTP/1.1 200"}


def test_workers_share_engine_and_metrics_and_exit_with_supervisor(wide_toy):
    with run_server(wide_toy, "--workers", 2) as server:
        results = [post_images(server).json()["results"][0]["detections"] for _ in range(6)]
        assert results[0]
        assert results == [results[0]] * 6
        assert server.get_metric("images_total") == server.get_metric("batch_size_sum") == 6
        assert server.get_metric("detections_total") == 6 * len(results[0])
        workers = server.get_workers()
        engine_process = psutil.Process(server.process.pid)
        assert has_loaded_openvino(engine_process) == (platform.machine() == "x86_64")
        assert not any(map(has_loaded_openvino, workers))
        server.process.kill()
        wait_until(lambda: not any(w.is_running() and w.status() != "zombie" for w in workers))


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_supervisor_restarts_failed_worker_and_loses_only_its_requests(wide_toy, signal_number):
    with run_server(wide_toy, "--workers", 2, "--hang-timeout", 3) as server:
        with generate_load(server) as results:
            failed_worker = server.get_workers()[0]
            failed_worker.send_signal(signal_number)
            wait_until(lambda: server.find_log_entries("restarting it"))
            result_count = len(results)
            wait_until(lambda: len(results) > result_count + 50)
        assert len(results) - results.count("toy") <= CLIENT_COUNT
        assert len(server.get_workers()) == 2
        assert failed_worker not in server.get_workers()

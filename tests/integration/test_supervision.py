"""The server under faults of its environment: disks, stopped processes and failing restarts."""

import os
import resource
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from helpers.load import IMAGE, post_images
from helpers.servers import run_server, wait_until
from yoloserve.server.restart_policy import MAX_FAILED_STARTS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="inspects Linux processes")


@contextmanager
def suspend_process(process):
    process.suspend()
    try:
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
        yield
    finally:
        process.resume()


def get_liveness_status(server):
    return server.request_on_new_connection("GET", "/health/live", timeout=20).status_code


@pytest.fixture(scope="module")
def server(toy):
    with run_server(toy, "--workers", 2, "--hang-timeout", 600) as server:
        yield server


def test_server_keeps_no_state_in_file_system(server):
    """A write to a shared mapping of a file raises SIGBUS when its file system is full."""
    server.detect(IMAGE)
    for process in (server.process, *server.get_workers()):
        mappings = psutil.Process(process.pid).memory_maps(grouped=False)
        paths = {mapping.path for mapping in mappings if mapping.perms == "rw-s"}
        assert paths
        assert all(path.startswith(("/memfd:", "/dev/zero", "anon_inode:")) for path in paths), (
            paths
        )


def test_stopped_worker_receives_no_connections_and_loses_none(server):
    for worker in server.get_workers():
        with suspend_process(worker), ThreadPoolExecutor(12) as pool:
            assert list(pool.map(get_liveness_status, [server] * 12)) == [200] * 12


def test_logging_resumes_after_failed_writes_and_counts_dropped_lines(server):
    workers = server.get_workers()
    original_limits = workers[0].rlimit(resource.RLIMIT_FSIZE)
    time.sleep(0.5)  # The lines of earlier requests are written.
    for worker in workers:
        worker.rlimit(resource.RLIMIT_FSIZE, (0, original_limits[1]))
    try:
        assert [post_images(server).status_code for _ in range(3)] == [200] * 3
        wait_until(lambda: server.get_metric("dropped_log_lines_total") >= 3)
    finally:
        for worker in workers:
            worker.rlimit(resource.RLIMIT_FSIZE, original_limits)
    server.http.post("/detect", content=IMAGE, headers={"X-Request-ID": "resumed"})
    wait_until(lambda: server.find_log_entries("resumed") and server.find_log_entries("dropped"))


def test_metrics_and_queued_connections_survive_workers_and_temporary_directory(server):
    server.detect(IMAGE)
    image_count = server.get_metric("images_total")
    shutil.rmtree(server.temporary_directory)
    workers = server.get_workers()
    for worker in workers:
        worker.suspend()
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(post_images, server) for _ in range(4)]
        time.sleep(0.5)  # The dispatcher passes the connections to the stopped workers.
        for worker in workers:
            worker.kill()
        assert [future.result().status_code for future in futures] == [200] * 4
    assert server.get_metric("images_total") == image_count + 4
    assert server.get_metric("worker_restarts_total") == 2


def test_stopped_engine_process_fails_requests_and_health_until_it_resumes(toy):
    options = ["--workers", 2, "--hang-timeout", 6, "--queue-timeout", 1]
    with run_server(toy, *options) as server:
        server.detect(IMAGE)
        with suspend_process(psutil.Process(server.process.pid)):
            response = server.http.post("/detect", content=IMAGE)
            assert response.json()["error"]["code"] == "deadline_exceeded"
            assert post_images(server).status_code == 503
            wait_until(lambda: server.http.get("/health/live").status_code == 503)
            time.sleep(3)  # Longer than a failed worker stays up if the engine process responds.
            assert get_liveness_status(server) == 503
        wait_until(lambda: server.find_log_entries("restarting it")[1:])
        assert post_images(server).status_code == 200


def test_supervisor_backs_off_and_exits_if_no_worker_can_start(toy, tmp_path):
    python_path = os.pathsep.join([str(tmp_path), *sys.path])
    with run_server(toy, "--workers", 2, env={"PYTHONPATH": python_path}) as server:
        (tmp_path / "sitecustomize.py").write_text("import os; os._exit(3)")
        for worker in server.get_workers():
            worker.send_signal(signal.SIGKILL)
        assert server.process.wait(60) == 1
        *restarts, last_entry = server.find_log_entries('"error"')
        delays = [float(entry["message"].split()[-2]) for entry in restarts]
        assert sorted(set(delays)) == [0, 0.25, 0.5, 1, 2, 4]
        assert f"failed to start {MAX_FAILED_STARTS} times" in last_entry["message"]
        assert len(server.find_log_entries("")) == len(server.read_log().splitlines())

"""deploy/ray.yml on a local cluster of two replicas."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from helpers.images import make_image
from helpers.recording_server import run_recording_server
from helpers.servers import run_server, wait_until
from yolomodel.errors import EngineError, OptionError
from yoloserve.core.model_registry import ReloadError

pytest.importorskip("ray.serve", reason='requires Ray: pip install ".[ray]"')

from yoloserve import ray as deployment

ROOT = Path(__file__).parents[2]
AUTH_HEADERS = {"Authorization": "Bearer secret"}
CLIENT_COUNT = 8


class Cluster:
    def __init__(self, process, http, outbound_urls):
        self.process = process
        self.http = http
        self.outbound_urls = outbound_urls

    def list_processes(self):
        return self.process.children(recursive=True) if self.process.poll() is None else []

    def list_replicas(self):
        replicas = []
        for process in self.list_processes():
            with suppress(psutil.Error):
                if "ServeReplica" in " ".join(process.cmdline()):
                    replicas.append(process)
        return replicas

    def is_ready(self):
        assert self.process.poll() is None
        with suppress(httpx.TransportError):
            return self.http.get("/health/ready").is_success and len(self.list_replicas()) == 2
        return False


def read_documented_commands():
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)
    [commands] = (block for block in blocks if "serve run" in block)
    return commands


@pytest.fixture(scope="module")
def cluster(toy):
    """Started by the commands in the docs, behind a proxy that records and rejects requests."""
    if {name for name, stats in psutil.net_if_stats().items() if stats.isup} != {"lo"}:
        pytest.skip("requires a network namespace with only loopback: see docs/deployment.md")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    config = yaml.safe_load((ROOT / "deploy/ray.yml").read_text())
    config["http_options"]["port"] = port
    config["applications"][0]["args"]["model"] = [str(toy), "second=starter"]
    with (
        # The path of pytest's temporary directory is too long for Ray's Unix sockets.
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
        run_recording_server(BaseHTTPRequestHandler) as (proxy_url, outbound_urls),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as http,
    ):
        Path(home, "deploy").mkdir()
        Path(home, "deploy/ray.yml").write_text(json.dumps(config))
        environment = {
            "HOME": home,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_ADDRESS": "local",  # Never join a cluster that is already running.
            "RAY_TMPDIR": home,
            "YOLOSERVE_API_KEY": "secret",
            "YOLOSERVE_LOG_LEVEL": "warning",
            "http_proxy": proxy_url,
            "https_proxy": proxy_url,
            "no_proxy": "127.0.0.1,localhost",
        }
        process = psutil.Popen(
            ["bash", "-ec", read_documented_commands()],
            cwd=home,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
        )
        cluster = Cluster(process, http, outbound_urls)
        try:
            wait_until(lambda: time.sleep(0.5) or cluster.is_ready(), timeout=200)
            yield cluster
        finally:
            for cluster_process in (*cluster.list_processes(), process):
                with suppress(psutil.NoSuchProcess):
                    cluster_process.kill()
            process.wait()


@contextmanager
def generate_load(cluster):
    """Run clients that each keep one request in flight. Yield the growing list of responses."""
    responses = []
    stop_event = threading.Event()
    image = make_image()

    def send_requests():
        while not stop_event.is_set():
            responses.append(cluster.http.post("/detect", content=image, headers=AUTH_HEADERS))

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        clients = [pool.submit(send_requests) for _ in range(CLIENT_COUNT)]
        try:
            yield responses
        finally:
            stop_event.set()
    for client in clients:
        client.result()


def get_image_count(cluster):
    """Return the number of images served by the replica to which Ray routes the scrape."""
    lines = cluster.http.get("/metrics", headers=AUTH_HEADERS).text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("yoloserve_images"))


def test_cluster_matches_standalone_server(cluster, toy):
    with run_server(toy) as server:
        expected = server.detect(make_image())
    response = cluster.http.post(
        "/detect", files={"image": ("a.jpg", make_image())}, headers=AUTH_HEADERS
    )
    assert expected["detections"]
    assert response.json()["results"] == [expected | {"filename": "a.jpg"}]
    assert "inference;dur=" in response.headers["server-timing"]


def test_cluster_serves_several_models(cluster):
    models = cluster.http.get("/models", headers=AUTH_HEADERS).json()["models"]
    assert [model["name"] for model in models] == ["toy", "second"]
    image = (ROOT / "service/yoloserve/static/sample.jpg").read_bytes()
    body = cluster.http.post("/detect?model=second", content=image, headers=AUTH_HEADERS).json()
    assert body["model"] == "second"
    assert "person" in {detection["label"] for detection in body["results"][0]["detections"]}
    assert cluster.http.post("/models/second/reload", headers=AUTH_HEADERS).status_code == 409


def test_cluster_authenticates_and_returns_application_errors(cluster):
    response = cluster.http.post("/detect", content=make_image())
    assert response.json()["error"]["code"] == "unauthorized"
    assert cluster.http.post("/detect", content=b"text", headers=AUTH_HEADERS).status_code == 415


def test_cluster_listens_on_loopback_except_one_port_per_replica(cluster):
    """Ray has no setting for the address of a replica's gRPC port, which its token protects."""
    exposed = []
    for process in cluster.list_processes():
        with suppress(psutil.NoSuchProcess):
            connections = process.net_connections("tcp")
            hosts = [item.laddr.ip for item in connections if item.status == "LISTEN"]
            exposed += [process for host in hosts if not host.endswith(("127.0.0.1", "::1"))]
    assert Counter(exposed) <= Counter(cluster.list_replicas())


def test_cluster_loses_only_in_flight_requests_of_killed_replica(cluster):
    max_count = 0

    def has_two_active_replicas():
        """A counter never decreases, so a lower value comes from another replica."""
        nonlocal max_count
        max_count = max(max_count, count := get_image_count(cluster))
        return 0 < count < max_count

    with generate_load(cluster) as responses:
        wait_until(lambda: len(responses) > 100 and has_two_active_replicas())
        killed, surviving = cluster.list_replicas()
        killed.kill()
        wait_until(lambda: time.sleep(0.5) or set(cluster.list_replicas()) - {killed, surviving})
        max_count = 0
        wait_until(lambda: time.sleep(0.1) or has_two_active_replicas())
    failures = [response.status_code for response in responses if response.status_code != 200]
    print(f"failures {failures} of {len(responses)}")
    assert len(failures) <= CLIENT_COUNT
    assert len({response.content for response in responses if response.is_success}) == 1
    assert surviving in cluster.list_replicas()


def test_cluster_sends_no_outbound_http_request(cluster):
    """By default, Ray queries the cloud metadata services even with usage statistics disabled."""
    assert cluster.outbound_urls == []


@pytest.mark.parametrize(("device", "gpu_count"), [("cpu", 0), ("cuda", 1), ("tensorrt", 1)])
def test_build_reserves_resources_for_device(device, gpu_count):
    bound = deployment.build({"device": device, "cpus": "3"})._bound_deployment
    assert bound.ray_actor_options == {"num_cpus": 3, "num_gpus": gpu_count}


def test_build_rejects_auto_device():
    with pytest.raises(OptionError, match="invalid device 'auto'"):
        deployment.build({})


@pytest.mark.parametrize("names", ["a", "ab"])
def test_replica_rejects_reload_and_reports_failure_of_any_model(toy, monkeypatch, names):
    monkeypatch.setattr(deployment.logs, "configure_logging", lambda level: None)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    entries = [f"{name}={toy}" for name in names]
    replica = deployment.Replica(deployment.RaySettings(model=entries, device="cpu"))
    models = replica._service.models
    try:
        asyncio.run(replica.check_health())
        with pytest.raises(ReloadError, match="deploy the application again"):
            asyncio.run(models.reload_model("a"))
        scheduler = models.get_engine(names[-1]).scheduler
        monkeypatch.setattr(scheduler, "get_failure_reason", lambda timeout: "the engine is hung")
        with pytest.raises(EngineError, match="hung"):
            asyncio.run(replica.check_health())
    finally:
        replica._service.close()
        models.close()

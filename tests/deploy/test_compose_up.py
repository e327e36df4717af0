"""Builds and runs the CPU image on the local Docker engine that DOCKER_HOST names."""

import ipaddress
import json
import os
import shutil
import subprocess
import uuid
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import httpx
import pytest

from compatibility.public_names import MODEL_PATH
from helpers.recording_server import run_recording_server
from helpers.servers import wait_until
from yolomodel.model_zoo import STARTER_PATH

pytestmark = [
    pytest.mark.skipif(
        not os.environ.get("DOCKER_HOST", "").startswith("unix://"),
        reason="requires a Docker engine: set DOCKER_HOST to its unix:// socket",
    ),
    pytest.mark.timeout(900),  # The first test builds the image.
]

ROOT = Path(__file__).parents[2]


def run_docker(*arguments, **variables):
    environment = os.environ | {"DOCKER_BUILDKIT": "1"} | variables
    command = ["docker", *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def get_bridge_gateway():
    """Return this host's address as seen from a build. `--network host` would miss the cache."""
    [bridge] = json.loads(run_docker("network", "inspect", "bridge"))
    return str(ipaddress.ip_network(bridge["IPAM"]["Config"][0]["Subnet"])[1])


class ComposeProject:
    """The project's Compose file, under a unique project name and on a free port."""

    def __init__(self, variables):
        self._name = f"yoloserve-test-{uuid.uuid4().hex[:8]}"
        self._variables = {"DEVICE": "cpu", "MODEL": "starter", "PORT": "0"} | variables

    def run_command(self, *arguments, **variables):
        options = ("--project-name", self._name, "--env-file", ".env.example")
        return run_docker("compose", *options, *arguments, **self._variables | variables)

    def start_server(self, *options, **variables):
        """Return once the image's health check has passed."""
        self.run_command("up", "--wait", *options, **variables)
        self.url = "http://" + self.run_command("port", "yoloserve", 8000).strip()

    def get_model_name(self):
        return httpx.get(f"{self.url}/health").raise_for_status().json()["model"]

    def detect_sample_labels(self):
        image = httpx.get(f"{self.url}/static/sample.jpg").raise_for_status().content
        response = httpx.post(f"{self.url}/detect", content=image, timeout=60).raise_for_status()
        return [item["label"] for item in response.json()["results"][0]["detections"]]

    def send_sighup(self):
        self.run_command("exec", "-T", "yoloserve", "sh", "-c", "kill -HUP 1")

    def stop_server(self):
        """Stop the container, and return its exit code."""
        self.run_command("stop")
        return json.loads(self.run_command("ps", "--all", "--format", "json"))["ExitCode"]


@contextmanager
def create_project(**variables):
    project = ComposeProject(variables)
    try:
        yield project
    finally:
        print(project.run_command("logs"))
        project.run_command("down", "--timeout", 1)


@pytest.fixture(scope="module")
def image():
    """Build the image from this checkout. Compose would reuse an existing one."""
    ComposeProject({}).run_command("build")


@pytest.mark.usefixtures("image")
def test_compose_up_serves_starter_without_rebuilding():
    # Any build fails with this BASE, because it is not a valid image reference.
    with create_project(BASE="INVALID") as project:
        project.start_server()
        assert project.get_model_name() == "starter"
        assert project.detect_sample_labels()[0] == "person"
        project.send_sighup()
        wait_until(lambda: "starter is unchanged" in project.run_command("logs"))
        assert project.detect_sample_labels()[0] == "person"
        assert project.stop_server() == 0


def test_compose_up_builds_missing_image_and_reloads_mounted_model(tmp_path):
    run_docker("image", "rm", "--force", "--no-prune", "yoloserve:starter-cpu")
    tmp_path.chmod(0o755)  # The container's user must be able to read it.
    shutil.copy(MODEL_PATH, tmp_path / "model.onnx")
    with create_project(MODEL_DIR=str(tmp_path)) as project:
        project.start_server()
        assert project.get_model_name() != "starter"
        assert set(project.detect_sample_labels()) <= {"red", "blue"}
        shutil.copy(STARTER_PATH, tmp_path / "new.onnx")
        (tmp_path / "new.onnx").replace(tmp_path / "model.onnx")
        project.send_sighup()
        wait_until(lambda: "person" in project.detect_sample_labels())
        assert project.stop_server() == 0


@pytest.mark.usefixtures("image")
def test_compose_up_serves_every_model_in_directory(tmp_path):
    tmp_path.chmod(0o755)
    shutil.copy(MODEL_PATH, tmp_path / "shapes.onnx")
    shutil.copy(STARTER_PATH, tmp_path / "people.onnx")
    with create_project(MODEL_DIR=str(tmp_path)) as project:
        project.start_server()
        models = httpx.get(f"{project.url}/models").json()["models"]
        assert [model["name"] for model in models] == ["people", "shapes"]
        assert project.detect_sample_labels()[0] == "person"


def test_docker_build_keeps_weights_after_source_change(data, tmp_path):
    for filename in ("pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / filename, tmp_path)
    shutil.copytree(ROOT / "model", tmp_path / "model")
    # A new cache id, so that the first build starts without the weights.
    dockerfile = (ROOT / "Dockerfile").read_text()
    (tmp_path / "Dockerfile").write_text(dockerfile.replace("id=", f"id={uuid.uuid4().hex}"))
    mirror = run_recording_server(
        SimpleHTTPRequestHandler, get_bridge_gateway(), directory=data / "darknet"
    )
    with mirror as (mirror_url, request_paths):
        for version in range(2):
            (tmp_path / "model/yolomodel/edited.py").write_text(f"VERSION = {version}\n")
            run_docker(
                *("build", "--target", "weights", "--build-arg", "BASE"),
                *("--build-arg", "MODEL=yolov3-tiny"),
                *("--build-arg", f"YOLOSERVE_WEIGHTS_URLS={mirror_url}"),
                tmp_path,
            )
            assert request_paths == ["/yolov3-tiny.weights"]

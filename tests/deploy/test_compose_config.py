"""Each variant of the Compose file, as Compose resolves it. These tests need no Docker engine."""

import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
import yaml

from yoloserve.settings import Settings

ROOT = Path(__file__).parents[2]


@cache
def find_compose_command():
    for command in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(command[0]):
            result = subprocess.run([*command, "version"], capture_output=True, text=True)
            if "Docker Compose version" in result.stdout:  # Version 1 prints "docker-compose".
                return command
    return None


def resolve_services(**variables):
    if not (command := find_compose_command()):
        pytest.skip("requires Docker Compose")
    inherited_names = {"PATH", "HOME", "DOCKER_CONFIG"} & os.environ.keys()
    environment = {name: os.environ[name] for name in inherited_names} | variables
    arguments = ["--env-file", ".env.example", "config", "--format", "json"]
    output = subprocess.check_output([*command, *arguments], cwd=ROOT, env=environment)
    return json.loads(output)["services"]


def test_compose_defaults_to_yolov3_on_gpu_and_loopback():
    [server] = resolve_services().values()
    assert server["build"]["args"] == {"DEVICE": "cuda", "MODEL": "yolov3"}
    assert Path(server["build"]["context"]) == ROOT
    [gpu] = server["deploy"]["resources"]["reservations"]["devices"]
    assert gpu["capabilities"] == ["gpu"]
    [port] = server["ports"]
    assert (port["host_ip"], port["published"]) == ("127.0.0.1", "8000")


def test_compose_reserves_no_gpu_for_cpu_device():
    server = resolve_services(DEVICE="cpu", MODEL="yolov3-tiny")["yoloserve"]
    assert server["build"]["args"] == {"DEVICE": "cpu", "MODEL": "yolov3-tiny"}
    assert server["image"] == "yoloserve:yolov3-tiny-cpu"
    assert "deploy" not in server


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_compose_mounts_model_directory_and_downloads_no_weights(device):
    services = resolve_services(DEVICE=device, MODEL_DIR="./runs/cells", MODEL_FILE="a.onnx")
    server = services["yoloserve"]
    assert server["build"]["args"] == {"DEVICE": device, "MODEL": "starter"}
    [mount] = server["volumes"]
    assert Path(mount["source"]) == ROOT / "runs/cells"
    assert server["environment"]["YOLOSERVE_MODEL"] == f"{mount['target']}/a.onnx"
    assert ("deploy" in server) == (device == "cuda")


@pytest.mark.parametrize("model_list", ["", "starter chess=/models/a.onnx"])
def test_compose_serves_whole_model_directory_unless_models_are_listed(model_list):
    server = resolve_services(MODEL_DIR="./models", YOLOSERVE_MODEL=model_list)["yoloserve"]
    assert server["environment"]["YOLOSERVE_MODEL"] == (model_list or "/models/")


def test_compose_keeps_monitoring_on_loopback_when_server_is_exposed():
    services = resolve_services(
        COMPOSE_PROFILES="monitoring", ADDRESS="0.0.0.0", YOLOSERVE_API_KEY="secret"
    )
    assert {name: service["ports"][0]["host_ip"] for name, service in services.items()} == {
        "yoloserve": "0.0.0.0",
        "prometheus": "127.0.0.1",
        "grafana": "127.0.0.1",
    }
    assert services["yoloserve"]["environment"]["YOLOSERVE_API_KEY"] == "secret"
    assert services["prometheus"]["environment"]["API_KEY"] == "secret"
    for mount in (*services["prometheus"]["volumes"], *services["grafana"]["volumes"]):
        assert mount["type"] == "volume" or Path(mount["source"]).is_dir()


def test_compose_forwards_every_setting_that_image_does_not_set():
    server = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["yoloserve"]
    forwarded_names = Settings.model_fields.keys() - {"model", "device", "host", "port"}
    assert set(server["environment"]) == {f"YOLOSERVE_{name.upper()}" for name in forwarded_names}

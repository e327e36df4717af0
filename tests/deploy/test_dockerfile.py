"""The Dockerfile's stages and health check. These tests need no Docker engine."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from helpers.servers import run_server
from yolomodel import model_zoo

DOCKERFILE = (Path(__file__).parents[2] / "Dockerfile").read_text().replace("\\\n", "")


def run_health_check(port):
    _, *arguments = json.loads(re.search(r"^HEALTHCHECK .* CMD (.*)", DOCKERFILE, re.M)[1])
    environment = os.environ | {"YOLOSERVE_PORT": str(port)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True).returncode


def test_dockerfile_has_stage_for_every_model_name():
    stage_names = set(re.findall(r" AS model-(\S+)", DOCKERFILE))
    assert stage_names == {"starter", *model_zoo.PUBLISHED_WEIGHTS}


def test_dockerfile_imports_existing_functions():
    function_names = re.findall(r"from yolomodel\.model_zoo import (\w+)", DOCKERFILE)
    assert len(function_names) == DOCKERFILE.count("from yolomodel")
    assert all(callable(getattr(model_zoo, name)) for name in function_names)


def test_health_check_succeeds_only_while_server_runs(toy):
    with run_server(toy, "--api-key", "secret") as server:
        assert run_health_check(server.port) == 0
    assert run_health_check(server.port) == 1

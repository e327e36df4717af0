"""Servers for tests: real processes on a free port, or the application in this process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

COMMAND = [sys.executable, "-m", "yoloserve"]


def wait_until(condition, timeout=60):
    """Return the first truthy value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout} s"
        time.sleep(0.02)
    return value


class ServerClient:
    """The requests that most tests make. `http` is an HTTP client for any others."""

    def __init__(self, http):
        self.http = http

    def detect(self, image, **query):
        """Return the result of one image."""
        response = self.http.post("/detect", content=image, params=query)
        assert response.status_code == 200, response.text
        return response.json()["results"][0]

    def get_metric(self, name, **labels):
        """Return the sum of a metric's series that have `labels`."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"yoloserve_{name}" and labels.items() <= sample.labels.items()
        )


class Server(ServerClient):
    """A `yoloserve serve` process that has started listening."""

    def __init__(self, process, log_path):
        self.process = process
        self.log_path = log_path
        entries = wait_until(
            lambda: self.find_log_entries("serving ") or process.poll() is not None
        )
        assert process.poll() is None, self.read_log()
        self.url = next(word for word in entries[0]["message"].split() if word.startswith("http"))
        self.port = int(self.url.rpartition(":")[2])
        super().__init__(httpx.Client(base_url=self.url, timeout=60))

    def read_log(self):
        return self.log_path.read_text()

    def find_log_entries(self, text):
        """Return the parsed log lines that contain `text`."""
        complete_lines = self.read_log().split("\n")[:-1]
        return [json.loads(line) for line in complete_lines if text in line and line[0] == "{"]

    def request_on_new_connection(self, method, path, timeout=60, **arguments):
        # `verify=False` skips loading the certificate store, which is slow.
        return httpx.request(method, self.url + path, timeout=timeout, verify=False, **arguments)

    def get_workers(self):
        return psutil.Process(self.process.pid).children()


@contextmanager
def run_server(model, *options, command=COMMAND, env=None):
    """Run `yoloserve serve`, on the CPU with one worker unless `options` override that.

    Further models may follow `model` as the first `options`.
    """
    defaults = {"YOLOSERVE_DEVICE": "cpu", "YOLOSERVE_WORKERS": "1", "YOLOSERVE_PORT": "0"}
    with tempfile.TemporaryDirectory() as directory:
        log_path = Path(directory, "log")
        temporary_directory = Path(directory, "tmp")
        temporary_directory.mkdir()
        with log_path.open("wb") as log_file:
            process = subprocess.Popen(
                [*command, "serve", str(model), *map(str, options)],
                stdout=log_file,
                stderr=log_file,
                env=os.environ | defaults | {"TMPDIR": str(temporary_directory)} | (env or {}),
            )
        try:
            server = Server(process, log_path)
            server.temporary_directory = temporary_directory
            with server.http:
                yield server
        finally:
            if process.poll() is None:
                for member in (*psutil.Process(process.pid).children(), process):
                    member.kill()
            process.wait()


@contextmanager
def run_app(*engines, **settings):
    """Serve `FakeEngineClient`s in this process without a socket. The first is the default.

    The result's `service.models` is a `FakeModelRegistry`.
    """
    from starlette.testclient import TestClient

    from helpers.fake_registry import FakeModelRegistry
    from yoloserve.api import create_app
    from yoloserve.core.service import Service
    from yoloserve.settings import Settings

    service = Service(Settings(**settings), FakeModelRegistry(engines), cpu_count=2)
    with TestClient(create_app(service)) as http:
        client = ServerClient(http)
        client.service = service
        yield client

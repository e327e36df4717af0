"""The scrape, the alerts and the dashboard, against a real Prometheus and a real server."""

import json
import math
import os
import re
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml

from helpers.images import make_image
from helpers.servers import run_server, wait_until
from yolomodel import hardware
from yolomodel.inference.engines.base import EngineConfig
from yoloserve.observability.metrics import Metrics

pytestmark = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")),
    reason="requires prometheus and promtool",
)

ROOT = Path(__file__).parents[2]
CONFIG_DIRECTORY = ROOT / "deploy/monitoring"
API_KEY = "a $trange 'key\"%s"

PANELS = json.loads((CONFIG_DIRECTORY / "grafana/dashboards/yoloserve.json").read_text())["panels"]
ALERTS_PATH = CONFIG_DIRECTORY / "prometheus/alerts.yml"
[RULES] = (group["rules"] for group in yaml.safe_load(ALERTS_PATH.read_text())["groups"])
# An alert's threshold is removed, so that its query returns values on a healthy server.
QUERIES = {
    f"{panel['title']} {target['refId']}": target["expr"].replace("$__rate_interval", "1m")
    for panel in PANELS
    for target in panel["targets"]
} | {rule["alert"]: re.sub(r" (>|==) [\d.]+$", "", rule["expr"]) for rule in RULES}
GPU_QUERY_NAMES = [name for name, query in QUERIES.items() if "_gpu_" in query]


def run_promtool(*arguments, text=None):
    command = ["promtool", *arguments]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def server(toy):
    with run_server(toy, "--workers", "2", "--api-key", API_KEY) as server:
        server.http.headers["Authorization"] = f"Bearer {API_KEY}"
        yield server


@pytest.fixture(scope="module")
def prometheus(server, tmp_path_factory):
    """Started by the Compose file's command, with other paths, addresses and scrape interval."""
    directory = tmp_path_factory.mktemp("prometheus")
    shutil.copytree(CONFIG_DIRECTORY / "prometheus", directory, dirs_exist_ok=True)

    def localize_config(text):
        text = re.sub(r"/tmp(?=/api-key)|/etc/prometheus|(?<==)/prometheus", str(directory), text)
        text = text.replace("scrape_interval: 5s", "scrape_interval: 500ms")
        return text.replace("yoloserve:8000", f"127.0.0.1:{server.port}")

    config = directory / "prometheus.yml"
    config.write_text(localize_config(config.read_text()))
    service = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["prometheus"]
    arguments = service["entrypoint"] + service["command"]
    command = [localize_config(argument).replace("$$", "$") for argument in arguments]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command.append(f"--web.listen-address={address}")
    with (
        subprocess.Popen(command, env=os.environ | {"API_KEY": API_KEY}) as process,
        httpx.Client(base_url=f"http://{address}/api/v1", timeout=60) as http,
    ):

        def query_values(query):
            response = http.get("/query", params={"query": query}).raise_for_status()
            return [float(series["value"][1]) for series in response.json()["data"]["result"]]

        def has_scraped_traffic():
            assert process.poll() is None
            server.detect(make_image())
            with suppress(httpx.HTTPError):
                return any(query_values('rate(yoloserve_requests_total{route="/detect"}[1m])'))
            return False

        try:
            wait_until(has_scraped_traffic)
            yield SimpleNamespace(query_values=query_values, config=config)
        finally:
            process.kill()


@pytest.fixture
def gpu_scrape(monkeypatch):
    """The metrics that the server exports for a fake GPU."""
    stats = hardware.GpuStats(memory_used_bytes=1, memory_total_bytes=2, utilization_ratio=0.5)
    monkeypatch.setattr(hardware, "read_gpu_stats", lambda: [stats])
    config = EngineConfig(
        device="cuda",
        precision="fp16",
        runtime="ONNX Runtime",
        dynamic_shapes=False,
        max_batch=16,
        executor_count=2,
    )
    engine = SimpleNamespace(metadata=SimpleNamespace(name="toy"), config=config)
    return Metrics().render_text([engine], []).decode()


def test_promtool_accepts_live_scrape(server):
    server.detect(make_image())
    server.http.post("/detect", content=b"text")
    scrape = server.http.get("/metrics").text
    assert "yoloserve_detections_total{" in scrape
    run_promtool("check", "metrics", text=scrape)


def test_promtool_accepts_gpu_scrape(gpu_scrape):
    # promtool also accepts a scrape with no samples, so assert that they are present.
    assert {
        'yoloserve_gpu_memory_used_bytes{gpu="0"} 1.0',
        'yoloserve_gpu_memory_total_bytes{gpu="0"} 2.0',
        'yoloserve_gpu_utilization_ratio{gpu="0"} 0.5',
    } <= set(gpu_scrape.splitlines())
    run_promtool("check", "metrics", text=gpu_scrape)


def test_promtool_accepts_config_and_rules(prometheus):
    run_promtool("check", "config", prometheus.config)


@pytest.mark.parametrize("name", [name for name in QUERIES if name not in GPU_QUERY_NAMES])
def test_query_returns_finite_values(name, prometheus):
    values = prometheus.query_values(QUERIES[name])
    assert values
    assert all(map(math.isfinite, values))


@pytest.mark.parametrize("name", GPU_QUERY_NAMES)
def test_gpu_query_is_valid_and_uses_exported_metrics(name, prometheus, gpu_scrape):
    assert prometheus.query_values(QUERIES[name]) == []
    for metric in re.findall(r"yoloserve_\w+", QUERIES[name]):
        assert f'\n{metric}{{gpu="0"}}' in gpu_scrape


def test_alerts_fire_only_for_unhealthy_instance(tmp_path):
    # The unhealthy and the healthy instance's series, as `initial value+increment per minute`.
    values_by_series = {
        'up{job="yoloserve",': ("0+0", "1+0"),
        'yoloserve_rejections_total{reason="engine_error",': ("0+1", "3+0"),
        'yoloserve_rejections_total{reason="overloaded",': ("0+10", "0+1"),
        "yoloserve_model_up{": ("0+0", "1+0"),
        'yoloserve_model_reloads_total{result="failure",': ("0+1", "3+0"),
        'yoloserve_requests_total{route="/detect",': ("0+100", "0+100"),
        'yoloserve_stage_seconds_bucket{stage="queue",le="1",': ("0+50", "0+99"),
        'yoloserve_stage_seconds_bucket{stage="queue",le="2.5",': ("0+100", "0+100"),
        'yoloserve_stage_seconds_bucket{stage="queue",le="+Inf",': ("0+100", "0+100"),
        "yoloserve_gpu_memory_used_bytes{": ("95+0", "50+0"),
        "yoloserve_gpu_memory_total_bytes{": ("100+0", "100+0"),
    }
    series = [
        {"series": f'{selector_prefix}instance="{instance}"}}', "values": f"{values}x20"}
        for selector_prefix, pair in values_by_series.items()
        for instance, values in zip(("unhealthy", "healthy"), pair, strict=True)
    ]
    firing = {
        "expr": 'count by (alertname, instance) (ALERTS{alertstate="firing"})',
        "eval_time": "20m",
        "exp_samples": [
            {"labels": f'{{alertname="{rule["alert"]}",instance="unhealthy"}}', "value": 1}
            for rule in RULES
        ],
    }
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    test_path = tmp_path / "case.yml"
    test_path.write_text(json.dumps({"rule_files": [str(ALERTS_PATH)], "tests": [case]}))
    run_promtool("test", "rules", test_path)


def test_panels_use_provisioned_data_source():
    sources = yaml.safe_load((CONFIG_DIRECTORY / "grafana/datasources/prometheus.yml").read_text())
    assert {panel["datasource"]["uid"] for panel in PANELS} == {sources["datasources"][0]["uid"]}

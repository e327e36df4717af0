"""The manifests, against Kubernetes' schemas and against the server."""

import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from helpers.servers import run_server
from yoloserve.settings import Settings

MANIFEST_DIRECTORY = Path(__file__).parents[2] / "deploy/kubernetes"
FILENAMES = yaml.safe_load((MANIFEST_DIRECTORY / "kustomization.yaml").read_text())["resources"]
MANIFESTS = {
    manifest["kind"]: manifest
    for manifest in (yaml.safe_load((MANIFEST_DIRECTORY / name).read_text()) for name in FILENAMES)
}
TEMPLATE = MANIFESTS["Deployment"]["spec"]["template"]
POD = TEMPLATE["spec"]
[CONTAINER] = POD["containers"]


@pytest.mark.parametrize("version", ["1.31", "1.37"])
@pytest.mark.parametrize("kind", MANIFESTS)
def test_manifest_matches_schema(kind, version):
    assert kubernetes_validate.validate(MANIFESTS[kind], version, strict=True) == version


def test_schema_rejects_misspelled_field():
    deployment = yaml.safe_load(yaml.dump(MANIFESTS["Deployment"]).replace("preStop", "prestop"))
    with pytest.raises(kubernetes_validate.ValidationError, match="prestop"):
        kubernetes_validate.validate(deployment, "1.37", strict=True)


@pytest.mark.skipif(not shutil.which("kubectl"), reason="requires kubectl")
def test_kustomize_includes_every_file_and_sets_image():
    output = subprocess.check_output(["kubectl", "kustomize", MANIFEST_DIRECTORY], text=True)
    assert len(list(yaml.safe_load_all(output))) == len(list(MANIFEST_DIRECTORY.iterdir())) - 1
    assert "/yoloserve:yolov3-cuda" in output


def test_selectors_match_pod_labels():
    labels = TEMPLATE["metadata"]["labels"]
    assert MANIFESTS["Service"]["spec"]["selector"] == labels
    for kind in ("Deployment", "PodDisruptionBudget"):
        assert MANIFESTS[kind]["spec"]["selector"]["matchLabels"] == labels
    target = MANIFESTS["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert target["name"] == MANIFESTS[target["kind"]]["metadata"]["name"]


def test_pod_matches_default_settings():
    settings = Settings()
    pre_stop_seconds = int(CONTAINER["lifecycle"]["preStop"]["exec"]["command"][1])
    max_shutdown_seconds = pre_stop_seconds + settings.upload_timeout + settings.queue_timeout + 1
    assert POD["terminationGracePeriodSeconds"] > max_shutdown_seconds
    assert CONTAINER["ports"] == [{"name": "http", "containerPort": settings.port}]
    assert POD["enableServiceLinks"] is False, "the Service would set YOLOSERVE_PORT to a URL"


def test_container_pulls_mutable_tag_on_every_start():
    assert CONTAINER["imagePullPolicy"] == "Always"


def test_probes_pass_without_api_key(toy):
    with run_server(toy, "--api-key", "secret") as server:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert server.http.get(CONTAINER[probe]["httpGet"]["path"]).status_code == 200

"""Collects the names that users depend on, through public interfaces only.

Each collector returns a mapping from an interface to its set of names. The same code records the
snapshot from a release and checks the current version against it.
"""

import csv
import json
import os
import re
import socket
import subprocess
from pathlib import Path

import httpx
import onnx
import safetensors
from prometheus_client.parser import text_string_to_metric_families

from helpers.images import make_image
from helpers.servers import COMMAND, run_server, wait_until

RELEASE_DIRECTORY = Path(__file__).parent / "release-0.1"
MODEL_PATH = RELEASE_DIRECTORY / "model.onnx"
TRAIN_ARGUMENTS = (
    *("train", "data", "-o", "run", "--cfg", "network.cfg", "--device", "cpu"),
    *("--epochs", "60", "--learning-rate", "0.01"),
)
COMMAND_NAMES = ("serve", "detect", "export", "train", "eval", "anchors")

_API_KEY = "secret"
_MAX_BODY_BYTES = 100_000
_MAX_PIXELS = 40_000
# The keys of these objects are tensor names of one exported graph, not part of the format.
_TENSOR_KEYED_PATHS = ("int8.ranges", "int8.means")
_ENUMERATED_LABELS = ("reason", "stage")


def run_cli(*arguments, cwd=None):
    """Run `yoloserve` with `arguments`, and return its standard output."""
    environment = os.environ | {"COLUMNS": "400", "NO_COLOR": "1", "TERM": "dumb"}
    command = [*COMMAND, *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def list_key_paths(value, path=""):
    """Return the path of every key in a JSON value, such as `results[].detections[].box`."""
    if isinstance(value, list):
        return {key_path for item in value for key_path in list_key_paths(item, f"{path}[]")}
    key_paths = set()
    if isinstance(value, dict) and path not in _TENSOR_KEYED_PATHS:
        for key, item in value.items():
            key_path = f"{path}.{key}".removeprefix(".")
            key_paths |= {key_path, *list_key_paths(item, key_path)}
    return key_paths


def collect_run_names(run_directory):
    """Collect the names in the files of a finished training run."""
    model = onnx.load(run_directory / "model.onnx")
    metadata = {item.key: item.value for item in model.metadata_props}
    with (run_directory / "metrics.csv").open(newline="") as file:
        columns = set(next(csv.reader(file)))
    # A resumed run does not write the first epoch's sample batches again.
    paths = set(run_directory.glob("[!.]*")) - set(run_directory.glob("batch-*.jpg"))
    names = {
        "run files": {path.name for path in paths},
        "metrics.csv columns": columns,
        "model.onnx tensors": {item.name for item in (*model.graph.input, *model.graph.output)},
        "model.onnx metadata": list_key_paths(json.loads(metadata["yoloserve"])),
    }
    for filename in ("best.safetensors", "last.safetensors"):
        with safetensors.safe_open(run_directory / filename, "numpy") as checkpoint:
            metadata = checkpoint.metadata()
            names[f"{filename} tensors"] = set(checkpoint.keys())
        metadata["header"] = json.loads(metadata["header"])
        names[f"{filename} metadata"] = list_key_paths(metadata)
    return names


def collect_cli_names(dataset_directory, output_directory):
    """Collect options, environment variables, and the keys of the commands' JSON output."""
    names = {}
    for command_name in COMMAND_NAMES:
        help_text = run_cli(command_name, "--help")
        pattern = r"(?<![\w-])(?:--[a-z][\w-]*|-[a-z]\b|YOLOSERVE_[A-Z_]+)"
        names[f"{command_name} --help"] = set(re.findall(pattern, help_text))
    image_path = dataset_directory / "images/val/val00.png"
    for name, arguments in {
        "detect": ("detect", MODEL_PATH, image_path, "--device", "cpu", "-o", "drawn"),
        "eval --json": ("eval", MODEL_PATH, dataset_directory, "--device", "cpu", "--json"),
        "anchors --json": ("anchors", dataset_directory, "--model", MODEL_PATH, "--json"),
    }.items():
        names[name] = list_key_paths(json.loads(run_cli(*arguments, cwd=output_directory)))
    paths = output_directory.rglob("*.*")
    names["output files"] = {str(path.relative_to(output_directory)) for path in paths}
    return names


def collect_server_names(dataset_directory):
    """Collect each route's status, headers and JSON keys, and the names in metrics and logs."""
    image = (dataset_directory / "images/val/val00.png").read_bytes()
    options = (
        *("--api-key", _API_KEY, "--upload-timeout", 2),
        *("--max-body", _MAX_BODY_BYTES, "--max-pixels", _MAX_PIXELS),
    )
    headers = {"X-API-Key": _API_KEY}
    with (
        run_server(MODEL_PATH, *options) as server,
        httpx.Client(base_url=server.url, headers=headers, timeout=60) as client,
    ):
        names = {
            name: _list_response_names(response)
            for name, response in (_request_routes(client, image) | _request_errors(client)).items()
        }
        names["error: stalled upload"] = _list_stalled_upload_names(server.port)
        names["parameters"] = _list_parameters(client.get("/openapi.json").json())
        names["metrics"] = _list_metric_names(client.get("/metrics").text)
        entries = wait_until(lambda: server.find_log_entries("upload_timeout"))
        names["log keys"] = {key for entry in entries for key in entry}
    with run_server(MODEL_PATH, "--queue-timeout", 1e-9) as server:
        response = server.http.post("/detect", content=image)
        names["error: queue timeout"] = _list_response_names(response)
    return names


def _request_routes(client, image):
    size = {"width": 96, "height": 96}
    boxes = [{"box": [5, 5, 35, 45], "label": "red"}, {"box": [55, 30, 85, 70]}]
    files = {"image": ("1.png", image)}
    get_paths = ("/health", "/health/live", "/health/ready", "/model", "/anchors", "/", "/docs")
    responses = {f"GET {path}": client.get(path) for path in get_paths}
    for query in ("explain=true", "format=json", "format=coco", "format=roboflow", "format=image"):
        responses[f"POST /detect?{query}"] = client.post(f"/detect?{query}", content=image)
    for path, body in {
        "/anchors/generate": size | {"pixel": [10, 10]},
        "/anchors/iou": {"a": [[0, 0, 10, 10]], "b": [[5, 0, 15, 10]]},
        "/anchors/fit": {"sizes": [[side, 2 * side] for side in range(10, 50, 3)], "seed": 1},
        "/anchors/diagnose": size | {"boxes": boxes},
    }.items():
        responses[f"POST {path}"] = client.post(path, json=body)
    return responses | {
        "POST /anchors/generate, sizes and ratios": client.post(
            "/anchors/generate",
            json=size | {"sizes": [0.5], "ratios": [1, 2], "offset": 1, "limit": 2},
        ),
        "POST /anchors/diagnose, with an image": client.post(
            "/anchors/diagnose", files=files, data={"boxes": json.dumps(boxes)}
        ),
        "POST /detect, partial failure": client.post(
            "/detect", files=files | {"other": ("2.txt", b"text")}
        ),
        "POST /v1/vision/detection": client.post(
            "/v1/vision/detection", files=files, data={"min_confidence": 0.2}
        ),
    }


def _request_errors(client):
    responses = {
        "invalid JSON": client.post(
            "/detect", content=b"{", headers={"Content-Type": "application/json"}
        ),
        "no image in form": client.post("/detect", files={"iou": (None, "0.5")}),
        "truncated image": client.post("/detect", content=make_image(format="PNG")[:100]),
        "wrong API key": client.get("/model", headers={"X-API-Key": "wrong"}),
        "unknown route": client.get("/unknown"),
        "wrong method": client.get("/detect"),
        "large body": client.post("/detect", content=bytes(_MAX_BODY_BYTES + 1)),
        "large image": client.post("/detect", content=make_image(400, 400)),
        "not an image": client.post("/detect", content=b"text"),
        "invalid parameter": client.post("/detect?iou=2", content=make_image()),
        "DeepStack": client.post("/v1/vision/detection", files={"image": ("a.txt", b"text")}),
    }
    return {f"error: {name}": response for name, response in responses.items()}


def _list_response_names(response):
    # These headers belong to the HTTP implementation, which may change.
    header_names = response.headers.keys() - {"date", "server", "content-length", "connection"}
    if response.headers["content-type"].startswith("text/html"):
        header_names &= {"content-type", "x-request-id", "content-security-policy"}
    stages = re.findall(r"(\w+);dur=", response.headers["server-timing"])
    names = {
        f"status {response.status_code}",
        *(f"header {name}" for name in header_names),
        *(f"server-timing {stage}" for stage in stages),
    }
    if response.headers["content-type"] == "application/json":
        names |= list_key_paths(response.json()) | _list_error_codes(response.text)
    return names


def _list_error_codes(text):
    return {f"code {code}" for code in re.findall(r'"code": ?"(\w+)"', text)}


def _list_stalled_upload_names(port):
    head = f"POST /detect HTTP/1.1\r\nHost: test\r\nX-API-Key: {_API_KEY}\r\nContent-Length: 9"
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(f"{head}\r\n\r\n0".encode())
        with connection.makefile() as stream:
            response = stream.read()
    return {f"status {response.split()[1]}", *_list_error_codes(response)}


def _list_parameters(openapi):
    return {
        f"{method.upper()} {path}?{parameter['name']}"
        for path, operations in openapi["paths"].items()
        for method, operation in operations.items()
        for parameter in operation.get("parameters", ())
    }


def _list_metric_names(scrape):
    names = set()
    for family in text_string_to_metric_families(scrape):
        if family.name.endswith("_created"):
            continue
        names.add(f"{family.name} {family.type}")
        for sample in family.samples:
            for label, value in sample.labels.items():
                suffix = f"={value}" if label in _ENUMERATED_LABELS else ""
                names.add(f"{family.name}{{{label}{suffix}}}")
    return names

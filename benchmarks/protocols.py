"""The throughput of KServe's route against `/detect`, on one server."""

import json
import tempfile
from pathlib import Path

import httpx
import numpy as np
import typer

from benchmarks import servers, workloads
from benchmarks.load import run_closed_loop
from benchmarks.results import record_table

# wrk sends the same headers with every body, so each JSON part is padded to this length.
_JSON_BYTES = 192


def encode_infer_request(image: bytes) -> bytes:
    """Return the body that `tritonclient.http` sends for one image."""
    element = len(image).to_bytes(4, "little") + image
    tensor = {"name": "image", "shape": [1], "datatype": "BYTES"}
    request = {
        "inputs": [tensor | {"parameters": {"binary_data_size": len(element)}}],
        "parameters": {"binary_data_output": True},
    }
    return json.dumps(request).encode().ljust(_JSON_BYTES) + element


def main(workload: str = "overhead", seconds: int = 3, rounds: int = 5) -> None:
    """Alternate between the two routes, and report the median of the rounds' ratios."""
    images = workloads.list_images()
    with tempfile.TemporaryDirectory() as directory, servers.run_workload(workload) as server:
        bodies = [Path(directory, image.stem) for image in images]
        for body, image in zip(bodies, images, strict=True):
            body.write_bytes(encode_infer_request(image.read_bytes()))
        path = f"/v2/models/{httpx.get(f'{server.url}/model').json()['name']}/infer"
        headers = {"Inference-Header-Content-Length": str(_JSON_BYTES)}
        run_closed_loop(server, images, seconds)
        rates = np.empty((rounds, 2))
        for row in rates:
            row[0] = run_closed_loop(server, images, seconds).rate
            row[1] = run_closed_loop(server, bodies, seconds, path=path, headers=headers).rate
    record_table(
        "protocols",
        [
            {
                "Workload": workloads.WORKLOAD_TITLES[workload],
                "/detect (images/s)": np.median(rates[:, 0]),
                "KServe (images/s)": np.median(rates[:, 1]),
                "Median ratio": np.median(rates[:, 1] / rates[:, 0]),
            }
        ],
    )


if __name__ == "__main__":
    typer.run(main)

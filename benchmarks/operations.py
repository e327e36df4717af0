"""The duration of startup, of the offline commands and of the anchor routes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated

import httpx
import numpy as np
import typer

from benchmarks import servers, workloads
from benchmarks.results import Row, record_table

app = typer.Typer(help=__doc__, add_completion=False)

_ANCHORS_PER_PAGE = 1000
_FITTED_BOX_COUNT = 500_000


@app.command("startup")
def measure_startup(
    cold: Annotated[bool, typer.Option(help="Also start with an empty page cache.")] = True,
) -> None:
    """The time to the first detection, and the memory then."""
    rows: list[Row] = []
    for workload in ("starter", "tiny", "yolov3"):
        model = workloads.prepare_model(workload)
        cold_columns = {}
        if cold:
            _evict_from_page_cache(Path(sys.prefix), model.parent)
            with servers.run_workload(workload) as server:
                cold_columns["Cold start (s)"] = server.startup_seconds
        with servers.run_workload(workload) as server:
            rows.append(
                {
                    "Model": workload,
                    **cold_columns,
                    "Warm start (s)": server.startup_seconds,
                    "Memory (MB)": server.get_memory_megabytes(),
                }
            )
    record_table("operations/startup", rows)


@app.command("commands")
def measure_commands() -> None:
    """`detect` and `eval` with tiny on the COCO images, including their startup."""
    model = workloads.prepare_model("tiny")
    coco = workloads.get_data_directory() / "coco"
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as output_directory:
        commands = {
            "detect": ["detect", model, coco / "images"],
            "detect -o": ["detect", model, coco / "images", "-o", output_directory],
            "eval": ["eval", model, coco],
        }
        for name, arguments in commands.items():
            command = [sys.executable, "-m", "yoloserve", *map(str, arguments)]
            seconds = _time_call(partial(subprocess.run, command, check=True, capture_output=True))
            rows.append({"Command": name, "Images/s": len(workloads.list_images()) / seconds})
    record_table("operations/commands", rows)


@app.command("anchors")
def measure_anchors() -> None:
    """Pages of anchors for a small and a large image, and a fit to half a million boxes."""
    seconds = {}
    with (
        servers.run_workload("starter") as server,
        httpx.Client(base_url=f"{server.url}/anchors", timeout=60) as client,
    ):

        def time_request(path: str, body: object) -> float:
            request = client.build_request("POST", path, json=body)
            return _time_call(lambda: client.send(request).raise_for_status())

        for width, height in ((416, 416), (4032, 3024)):
            grid = {"width": width, "height": height, "sizes": [0.75, 0.5], "ratios": [1, 2]}
            for page, offset in (("first", 0), ("last", width * height * 3 - _ANCHORS_PER_PAGE)):
                body = grid | {"offset": offset, "limit": _ANCHORS_PER_PAGE}
                name = f"the {page} {_ANCHORS_PER_PAGE:,} anchors of {width}x{height}"
                seconds[name] = median(time_request("/generate", body) for _ in range(200))
        sizes = np.random.default_rng(0).lognormal(4, 0.8, (_FITTED_BOX_COUNT, 2)).round(1).tolist()
        seconds[f"a fit to {_FITTED_BOX_COUNT:,} boxes"] = time_request("/fit", {"sizes": sizes})
    record_table(
        "operations/anchors",
        [{"Request": name, "Latency (ms)": 1000 * value} for name, value in seconds.items()],
    )


def _time_call(function: Callable[[], object]) -> float:
    start_time = time.monotonic()
    function()
    return time.monotonic() - start_time


def _evict_from_page_cache(*directories: Path) -> None:
    """Evict all files under `directories`, except for pages that a process has mapped."""
    os.sync()
    for directory in directories:
        for path in filter(Path.is_file, directory.rglob("*")):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


if __name__ == "__main__":
    app()

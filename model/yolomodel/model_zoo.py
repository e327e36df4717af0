"""Models by name: the bundled starter, and the published weights, downloaded and exported once."""

import os
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import platformdirs
from filelock import FileLock

from yolomodel.errors import ModelError
from yolomodel.metadata import FORMAT_VERSION

STARTER_PATH = Path(__file__).parent / "starter" / "starter.onnx"
RUN_MODEL_FILENAME = "model.onnx"
"""The exported model in a training run's directory."""


@dataclass(frozen=True, kw_only=True)
class PublishedWeights:
    """One of Joseph Redmon's weights files, trained on COCO."""

    byte_count: int
    sha256: str


PUBLISHED_WEIGHTS = {
    "yolov3": PublishedWeights(
        byte_count=248_007_048,
        sha256="523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297",
    ),
    "yolov3-tiny": PublishedWeights(
        byte_count=35_434_956,
        sha256="dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",
    ),
    "yolov3-spp": PublishedWeights(
        byte_count=252_209_544,
        sha256="87a1e8c85c763316f34e428f2295e1db9ed4abcec59dd9544f8052f50de327b4",
    ),
}
WEIGHTS_URLS = (
    "https://data.pjreddie.com/files",
    "https://github.com/AlexeyAB/darknet/releases/download/darknet_yolo_v3_optimal",
    "https://github.com/ultralytics/yolov3/releases/download/v8",
)


def get_cache_directory() -> Path:
    """Return the directory for downloads and derived files. It is safe to delete."""
    return Path(os.environ.get("YOLOSERVE_CACHE") or platformdirs.user_cache_dir("yoloserve"))


def resolve_model_path(model: str | os.PathLike[str]) -> Path:
    """Return the ONNX file for a path, a run or a name. A published model is exported once."""
    name = os.fspath(model)
    if name == "starter":
        return STARTER_PATH
    if name in PUBLISHED_WEIGHTS:
        return _export_published_model(name)
    if (run_model_path := Path(name, RUN_MODEL_FILENAME)).is_file():
        return run_model_path
    if not Path(name).is_file():
        raise ModelError(
            f"{name} is neither a file nor one of starter, {', '.join(PUBLISHED_WEIGHTS)}"
        )
    return Path(name)


def download_weights(name: str) -> Path:
    """Return a published model's verified weights, from the cache or the first working URL."""
    import pooch  # It is slow to import, and seldom needed.

    published = PUBLISHED_WEIGHTS[name]
    filename = f"{name}.weights"
    sources = os.environ.get("YOLOSERVE_WEIGHTS_URLS", "").split() or WEIGHTS_URLS
    downloader = pooch.HTTPDownloader(
        progressbar=True, timeout=30, headers={"User-Agent": "yoloserve"}
    )

    def download_file(url: str, output: str, _: object) -> None:
        downloader(url, output, None)
        if (byte_count := Path(output).stat().st_size) != published.byte_count:
            raise ValueError(f"it sent {byte_count:,} bytes, not {published.byte_count:,}")

    failures = []
    for url in (f"{source.rstrip('/')}/{filename}" for source in sources):
        try:
            return Path(
                pooch.retrieve(
                    url, published.sha256, filename, get_cache_directory(), downloader=download_file
                )
            )
        except (OSError, ValueError) as error:
            failures.append(f"{url}: {error}")
    raise ModelError(
        f"could not download {filename}; if you have it, put it in {get_cache_directory()}\n  "
        + "\n  ".join(failures)
    )


def identify_weights(weights: Path) -> str | None:
    """Return the name of the published model whose weights have this file's hash, if any."""
    import pooch

    for name, published in PUBLISHED_WEIGHTS.items():
        has_same_size = weights.stat().st_size == published.byte_count
        if has_same_size and pooch.file_hash(weights) == published.sha256:
            return name
    return None


def _export_published_model(name: str) -> Path:
    path = get_cache_directory() / f"{name}.v{FORMAT_VERSION}.onnx"
    if not path.exists():
        if find_spec("torch") is None:
            raise ModelError(
                f'{name} must be exported once, which requires: pip install ".[train]"'
            )
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                download_weights(name)
                if not _run_module("yolomodel.export", name, str(path)):
                    raise ModelError(f"exporting {name} failed")
    elif os.access(path.parent, os.W_OK):
        _calibrate_cached_model(path)
    return path


def _calibrate_cached_model(path: Path) -> None:
    """Add int8 to a model that an earlier release cached. If that fails, it serves in float."""
    marker_path = path.with_suffix(".calibrated")  # It saves reading the model at every start.
    if marker_path.exists() and marker_path.stat().st_mtime >= path.stat().st_mtime:
        return
    with FileLock(path.with_suffix(".lock")):
        if _run_module("yolomodel.calibration", str(path)):
            marker_path.touch()


def _run_module(module: str, *arguments: str) -> bool:
    """Run a module in a subprocess, so that torch never enters a serving process."""
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.run(command, stdout=sys.stderr, check=False).returncode == 0

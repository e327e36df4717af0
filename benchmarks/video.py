"""`yoloserve detect` on a video: its rate against a directory of the frames, and its memory."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import typer
from PIL import Image

from benchmarks import servers, workloads
from benchmarks.results import Row, record_table
from yolomodel.arrays import Floats, Size
from yolomodel.io.video import VideoReader
from yolomodel.io.video_codec import VideoEncoder

app = typer.Typer(add_completion=False, help=__doc__)

_FRAME_RATE = 25
_FRAMES_PER_SCENE = 50
_WARMUP_FRACTION = 0.1
_TOLERANCE_PIXELS = 0.05
_MEMORY_SAMPLE_INTERVAL = 500


@dataclass(frozen=True, kw_only=True)
class Run:
    rate: float
    """Lines per second, after the warm-up."""
    detections: Floats
    """(N, 6): line number, class id and box."""
    megabytes: dict[int, float]
    """Resident memory, by line number."""


@app.command("speed")
def measure_speed(model: Path | None = None, frame_count: int = 300) -> None:
    """Detect in a 720p H.264 video, and in its frames as PNG and as JPEG files."""
    model = model or workloads.prepare_model("tiny")
    with tempfile.TemporaryDirectory() as directory:
        inputs = {name: Path(directory, name) for name in ("video.mp4", "png", "jpg")}
        _write_video(inputs["video.mp4"], (1280, 720), frame_count)
        for frame in VideoReader(inputs["video.mp4"]):
            for suffix in ("png", "jpg"):
                inputs[suffix].mkdir(exist_ok=True)
                path = inputs[suffix] / f"{frame.index:06}.{suffix}"
                Image.fromarray(frame.pixels).save(path, quality=90, compress_level=1)
        runs = {name: _run_detect(model, path) for name, path in inputs.items()}
        with servers.run_yoloserve(model) as server:
            for name in ("video.mp4", "jpg"):
                runs[f"{name}, through a server"] = _run_detect(server.url, inputs[name])
    expected = runs["video.mp4"].detections
    rows: list[Row] = [
        {
            "Input": name,
            "Frames/s": run.rate,
            "Same boxes as the video": "yes" if _are_equal(run.detections, expected) else "no",
        }
        for name, run in runs.items()
    ]
    record_table("video/speed", rows)


@app.command("memory")
def measure_memory(model: str = "starter", size: int | None = None, frames: int = 10_000) -> None:
    """Read the resident memory while the command detects in a long video and annotates it."""
    with tempfile.TemporaryDirectory() as directory:
        _write_video(path := Path(directory, "video.mp4"), (320, 180), frames)
        run = _run_detect(model, path, "-o", directory, *([f"--size={size}"] if size else []))
    samples = list(run.megabytes.items())
    rows: list[Row] = [
        {"Frame": index, "Resident MiB": megabytes}
        for index, megabytes in (samples[1], samples[len(samples) // 2], samples[-1])
    ]
    record_table("video/memory", rows)


def _are_equal(actual: Floats, expected: Floats) -> bool:
    return actual.shape == expected.shape and np.allclose(actual, expected, 0, _TOLERANCE_PIXELS)


def _write_video(path: Path, size: Size, frame_count: int) -> None:
    """Pan across one COCO image after another."""
    images = workloads.list_images()
    with closing(VideoEncoder(path, _FRAME_RATE)) as encoder:
        for index in range(frame_count):
            scene_index, x = divmod(index, _FRAMES_PER_SCENE)
            if x == 0:
                image = Image.open(images[scene_index % len(images)]).convert("RGB")
                scene = np.asarray(image.resize((size[0] + _FRAMES_PER_SCENE, size[1])))
            encoder.write_frame(
                np.ascontiguousarray(scene[:, x : x + size[0]]), index / _FRAME_RATE
            )


def _run_detect(*arguments: object) -> Run:
    command = [sys.executable, "-m", "yoloserve", "detect", *map(str, arguments)]
    times = []
    detections = []
    megabytes = {}
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        for index, line in enumerate(process.stdout):
            times.append(time.perf_counter())
            items = json.loads(line)["detections"]
            detections += [[index, item["class_id"], *item["box"]] for item in items]
            if index % _MEMORY_SAMPLE_INTERVAL == 0:
                megabytes[index] = process.memory_info().rss / (1 << 20)
    if process.wait():
        raise RuntimeError(f"{command} failed")
    del times[: round(_WARMUP_FRACTION * len(times))]
    rate = (len(times) - 1) / (times[-1] - times[0])
    return Run(rate=rate, detections=np.array(detections), megabytes=megabytes)


if __name__ == "__main__":
    app()

"""Tiled detection in 4K mosaics: accuracy and speed against SAHI, and its cost in the server.

SAHI is no dependency, and it requires a conflicting build of OpenCV. Install it with
`pip install --no-deps sahi shapely fire termcolor`.
"""

import io
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import typer
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks import servers, workloads
from benchmarks.load import run_closed_loop
from benchmarks.mosaics import MOSAIC_SIZE, LabeledImage, build_mosaics, read_coco_images
from benchmarks.results import Cell, Row, record_table
from yolomodel import Detector, Options
from yolomodel.arrays import Floats
from yolomodel.inference.preprocessing import plan_inputs

app = typer.Typer(add_completion=False, help=__doc__)

_CONFIDENCES = (0.01, 0.25)
_MAX_DETECTIONS = 3000
_AUTO_OPTIONS = Options(tile="auto")
_SAHI_BATCH_SIZES = (1, 32)
_SAHI_RULES = (("NMS", "IOU"), ("NMS", "IOS"), ("GREEDYNMM", "IOS"))
_LARGE_IMAGE_SIZE = (16320, 12240)

type _Methods = Mapping[str, Callable[[bytes, float], Floats]]
"""By name, functions from a JPEG and a confidence threshold to detections."""


@app.command("accuracy")
def measure_accuracy(model: Path | None = None, mosaic_count: int = 20) -> None:
    """Score the mosaics without tiles, and with `tile=auto`."""
    with Detector(model or workloads.prepare_model("tiny")) as detector:
        methods = {
            f"tile={options.tile}": partial(_detect_with_tiles, detector, options)
            for options in (Options(tile="off"), _AUTO_OPTIONS)
        }
        record_table("tiling/accuracy", _score_methods(methods, mosaic_count))


@app.command("sahi-accuracy")
def measure_sahi_accuracy(
    model: Path | None = None, mosaic_count: int = 20, tile_sizes: str = "416,512,640,832"
) -> None:
    """Score the same mosaics with SAHI, for each tile size and merging rule."""
    from benchmarks.baselines.sahi_model import SahiModel

    with Detector(model or workloads.prepare_model("tiny")) as detector:
        sahi_model = SahiModel(detector, min(_CONFIDENCES), _MAX_DETECTIONS, memoize=True)
        methods = {
            f"SAHI {tile_size}, {rule[0]} by {rule[1]}": partial(
                _detect_with_sahi, sahi_model, tile_size, rule, max(_SAHI_BATCH_SIZES)
            )
            for tile_size, rule in product(map(int, tile_sizes.split(",")), _SAHI_RULES)
        }
        record_table("tiling/sahi-accuracy", _score_methods(methods, mosaic_count))


@app.command("speed")
def measure_speed(
    model: Path | None = None, sahi_tile_sizes: str = "512,640", mosaic_count: int = 4
) -> None:
    """Time one mosaic after another, from JPEG to merged boxes, with the methods interleaved."""
    from benchmarks.baselines.sahi_model import SahiModel

    mosaics = _build_test_mosaics(mosaic_count)
    sahi_settings = list(product(map(int, sahi_tile_sizes.split(",")), _SAHI_BATCH_SIZES))
    rows: dict[str, dict[str, Cell]] = {}
    with Detector(model or workloads.prepare_model("tiny")) as detector:
        for confidence in _CONFIDENCES:
            sahi_model = SahiModel(detector, confidence, _MAX_DETECTIONS)
            methods = {"tile=auto": partial(_detect_with_tiles, detector, _AUTO_OPTIONS)}
            for tile_size, batch_size in sahi_settings:
                methods[f"SAHI {tile_size}, batch_size={batch_size}"] = partial(
                    _detect_with_sahi, sahi_model, tile_size, _SAHI_RULES[0], batch_size
                )
            if not rows:  # The warm-up, in which the runtime compiles each shape.
                _time_methods(methods, mosaics[:1], confidence)
            seconds = _time_methods(methods, mosaics, confidence)
            for name, value in seconds.items():
                row = rows.setdefault(name, {"Method": name})
                row[f"Seconds at confidence {confidence}"] = value
                row[f"Relative time at {confidence}"] = value / seconds["tile=auto"]
    record_table("tiling/speed", list(rows.values()))


@app.command("server")
def measure_server(model: Path | None = None, seconds: int = 10) -> None:
    """Compare a tiled request with its tiles sent as images, then send 200 megapixels."""
    model = model or workloads.prepare_model("tiny")
    [mosaic] = _build_test_mosaics(1)
    image = Image.open(io.BytesIO(mosaic.data))
    with Detector(model) as detector:
        transforms = plan_inputs(MOSAIC_SIZE, _AUTO_OPTIONS, detector.engine)
    with tempfile.TemporaryDirectory() as directory, servers.run_yoloserve(model) as server:
        paths = [Path(directory, f"{index}.jpg") for index in range(1, len(transforms))]
        for path, transform in zip(paths, transforms[1:], strict=True):
            image.crop(transform.region).save(path, quality=90)
        post = partial(httpx.post, f"{server.url}/detect?tile=auto", timeout=300)
        post(content=mosaic.data).raise_for_status()
        small_rate = run_closed_loop(server, paths, seconds).rate

        # wrk would discard the requests that are unfinished at the end, with all their tiles.
        start_time = time.perf_counter()
        request_count = 0
        while (elapsed := time.perf_counter() - start_time) < seconds:
            post(content=mosaic.data).raise_for_status()
            request_count += 1
        tiled_rate = request_count * len(transforms) / elapsed

        image.resize(_LARGE_IMAGE_SIZE, Image.Resampling.NEAREST).save(data := io.BytesIO(), "JPEG")
        idle_megabytes = server.get_memory_megabytes()
        post(content=data.getvalue()).raise_for_status()
        added_megabytes = server.get_peak_memory_megabytes() - idle_megabytes
    row = {
        "Small images/s": small_rate,
        "Tiles/s": tiled_rate,
        "Ratio": tiled_rate / small_rate,
        "Added MiB at 200 megapixels": added_megabytes,
    }
    record_table("tiling/server", [row])


def _build_test_mosaics(count: int) -> list[LabeledImage]:
    """Every third image is left out: the merging constants were chosen on those."""
    images = read_coco_images(workloads.get_data_directory() / "coco")
    del images[::3]
    return list(islice(build_mosaics(images), count))


def _score_methods(methods: _Methods, mosaic_count: int) -> list[Row]:
    mosaics = _build_test_mosaics(mosaic_count)
    rows: list[Row] = []
    for name, detect in methods.items():
        row: dict[str, Cell] = {"Method": name}
        for confidence in _CONFIDENCES:
            results = [detect(mosaic.data, confidence) for mosaic in mosaics]
            row[f"AP50 at confidence {confidence}"] = _compute_ap50(mosaics, results)
        rows.append(row)
    return rows


def _time_methods(
    methods: _Methods, mosaics: Sequence[LabeledImage], confidence: float
) -> dict[str, float]:
    """Return each method's median seconds per mosaic."""
    seconds: dict[str, list[float]] = {name: [] for name in methods}
    for mosaic, name in product(mosaics, methods):
        start_time = time.perf_counter()
        methods[name](mosaic.data, confidence)
        seconds[name].append(time.perf_counter() - start_time)
    return {name: float(np.median(values)) for name, values in seconds.items()}


def _detect_with_tiles(
    detector: Detector, options: Options, data: bytes, confidence: float
) -> Floats:
    """Return rows (N, 6) of x, y, width, height, score and class id."""
    options = replace(options, confidence=confidence, max_detections=_MAX_DETECTIONS)
    detections = detector.detect(data, options)
    corners, ends = np.hsplit(detections.boxes, 2)
    return np.column_stack([corners, ends - corners, detections.scores, detections.class_ids])


def _detect_with_sahi(
    model: Any,
    tile_size: int,
    rule: tuple[str, str],
    batch_size: int,
    data: bytes,
    confidence: float,
) -> Floats:
    from sahi.predict import get_sliced_prediction

    predictions = get_sliced_prediction(
        Image.open(io.BytesIO(data)),
        model,
        slice_height=tile_size,
        slice_width=tile_size,
        postprocess_type=rule[0],
        postprocess_match_metric=rule[1],
        force_postprocess_type=True,
        confidence_threshold=confidence,
        batch_size=batch_size,
        verbose=0,
    ).object_prediction_list
    rows = [[*item.bbox.to_xywh(), item.score.value, item.category.id] for item in predictions]
    return np.array(rows).reshape(-1, 6)


def _compute_ap50(images: Sequence[LabeledImage], results: Iterable[Floats]) -> float:
    """Score with pycocotools, without its limit of 100 detections per image."""
    annotations = [
        {"image_id": index, "bbox": [x1, y1, x2 - x1, y2 - y1], "category_id": class_id}
        for index, image in enumerate(images)
        for (x1, y1, x2, y2), class_id in zip(image.boxes, image.class_ids.tolist(), strict=True)
    ]
    dataset: Any = {
        "images": [{"id": index} for index in range(len(images))],
        "categories": [{"id": value} for value in {item["category_id"] for item in annotations}],
        "annotations": [
            item | {"id": index, "area": 1, "iscrowd": 0}
            for index, item in enumerate(annotations, start=1)
        ],
    }
    rows: Any = np.vstack([np.insert(item, 0, index, 1) for index, item in enumerate(results)])
    with redirect_stdout(io.StringIO()):
        ground_truth = COCO()
        ground_truth.dataset = dataset
        ground_truth.createIndex()
        evaluation = COCOeval(ground_truth, ground_truth.loadRes(rows), "bbox")
        evaluation.params.iouThrs = np.array([0.5])
        evaluation.params.areaRng = evaluation.params.areaRng[:1]
        evaluation.params.maxDets = [100_000]
        evaluation.evaluate()
        evaluation.accumulate()
    return 100 * float(evaluation.eval["precision"].mean())


if __name__ == "__main__":
    app()

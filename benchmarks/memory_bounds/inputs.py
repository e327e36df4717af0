"""The requests of the benchmark, as raw HTTP."""

import base64
import io
import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx
import numpy as np
import orjson
from PIL import Image

from benchmarks import workloads
from yolomodel.io.files import write_atomically

MEBIBYTE = 1 << 20

_PNG_COLOR_TYPES = {3: 2, 4: 6}
_PHOTO_SIZE = (640, 480)


@dataclass(frozen=True, kw_only=True)
class Case:
    """Clients that each send the same bytes."""

    name: str
    build_parts: Callable[[], Sequence[bytes]]
    connection_count: int = 1
    reads_response: bool = True


def encode_post(path: str, **body: Any) -> list[bytes]:
    """Return the head and the body of a request. `body` has the keywords of httpx."""
    request = httpx.Request("POST", f"http://benchmark{path}", **body)
    headers = b"".join(b"%s: %s\r\n" % header for header in request.headers.raw)
    return [b"POST %s HTTP/1.1\r\n%s\r\n" % (path.encode(), headers), request.read()]


def read_photo() -> bytes:
    return (workloads.get_data_directory() / "photos/dog.jpg").read_bytes()


def _prepare_png(side: int, pixel: bytes, channel_count: int) -> bytes:
    """Return a square PNG of one color, which is written row by row and then cached."""
    path = workloads.get_cache_directory() / f"{side}-{pixel.hex()}.png"
    if not path.exists():
        bit_depth = 8 * len(pixel) // channel_count
        header = struct.pack(">IIBB3x", side, side, bit_depth, _PNG_COLOR_TYPES[channel_count])
        compressor = zlib.compressobj()
        row = b"\0" + pixel * side
        data = b"".join(compressor.compress(row) for _ in range(side)) + compressor.flush()
        chunks = [
            struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
            for chunk in (b"IHDR" + header, b"IDAT" + data, b"IEND")
        ]
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    return path.read_bytes()


def _create_boxes(count: int) -> list[list[float]]:
    corners = np.random.default_rng(0).uniform(0, 100, (count, 2))
    return np.hstack([corners, corners + 200]).round(1).tolist()  # type: ignore[no-any-return]


def _post_json(path: str, prefix: bytes, items: Iterable[bytes], suffix: bytes) -> list[bytes]:
    return encode_post(path, content=prefix + b"".join(items) + suffix)


def _build_stalled_upload() -> list[bytes]:
    head, body = encode_post("/detect", content=bytes(128 * MEBIBYTE))
    return [head, body[:-1]]


HEAVY_CASES = (
    Case(
        name="800 MiB of headers",
        build_parts=lambda: [
            b"GET /health HTTP/1.1\r\nHost: benchmark\r\nX: ",
            *[b"x" * MEBIBYTE] * 800,
            b"\r\n\r\n",
        ],
    ),
    Case(
        name="127 MiB of JSON with an emoji",
        build_parts=lambda: _post_json(
            "/v1/vision/detection", b'{"images": ["', [b"A" * MEBIBYTE] * 127, '😀"]}'.encode()
        ),
    ),
    Case(
        name="A `classes` field of 30 MiB",
        build_parts=lambda: encode_post(
            "/detect", files={"image": read_photo()}, data={"classes": "0," * 15 * MEBIBYTE}
        ),
    ),
    Case(
        name="`/anchors/fit`, 24 MiB of unknown keys",
        build_parts=lambda: _post_json(
            "/anchors/fit", b"{", (b'"k%08d":0,' % i for i in range(1_800_000)), b'"sizes":[]}'
        ),
    ),
    Case(
        name="`/anchors/fit`, 46 MiB of nested lists",
        build_parts=lambda: _post_json(
            "/anchors/fit", b'{"sizes":[', [b"[" * 24 + b"]" * 24 + b","] * 984_000, b"[]]}"
        ),
    ),
    Case(
        name="16-bit PNG of 100 MP",
        build_parts=lambda: encode_post(
            "/detect", content=_prepare_png(10_000, b"\x90\x01" * 3, 3)
        ),
    ),
    Case(
        name="Translucent PNG of 200 MP",
        build_parts=lambda: encode_post("/detect", content=_prepare_png(14_142, b"\x80" * 4, 4)),
    ),
    Case(
        name="64 PNGs of 200 MP",
        build_parts=lambda: encode_post(
            "/detect", files=[("image", _prepare_png(14_142, b"\x80" * 3, 3))] * 64
        ),
    ),
    Case(
        name="40 unread `/anchors/iou` responses",
        build_parts=lambda: encode_post(
            "/anchors/iou", json=dict.fromkeys("ab", _create_boxes(1000))
        ),
        connection_count=40,
        reads_response=False,
    ),
    Case(
        name="4 uploads of 128 MiB, stalled",
        build_parts=_build_stalled_upload,
        connection_count=4,
        reads_response=False,
    ),
    Case(
        name="2,500 idle connections", build_parts=list, connection_count=2500, reads_response=False
    ),
)


def _encode_photo(factor: int) -> bytes:
    """Return a JPEG with `factor` times the usual number of pixels."""
    width, height = (round(side * factor**0.5) for side in _PHOTO_SIZE)
    Image.open(io.BytesIO(read_photo())).resize((width, height)).save(jpeg := io.BytesIO(), "JPEG")
    return jpeg.getvalue()


def _post_pixels(path: str, factor: int) -> list[bytes]:
    return encode_post(path, files={"image": _encode_photo(factor)})


def _repeat_base64(count: int) -> list[str]:
    return [base64.b64encode(read_photo()).decode()] * count


def _post_diagnose(factor: int) -> list[bytes]:
    boxes = orjson.dumps([{"box": box} for box in _create_boxes(10 * factor)]).decode()
    return encode_post("/anchors/diagnose", files={"image": read_photo()}, data={"boxes": boxes})


def _post_kserve(factor: int) -> list[bytes]:
    tensor = {
        "name": "image",
        "datatype": "BYTES",
        "shape": [factor],
        "data": _repeat_base64(factor),
    }
    return encode_post("/v2/models/starter/infer", json={"inputs": [tensor]})


SCALING_CASES: dict[str, Callable[[int], list[bytes]]] = {
    "`/detect`, 0.3 MP": partial(_post_pixels, "/detect"),
    "`/detect`, 4 files": lambda n: encode_post("/detect", files=[("f", read_photo())] * 4 * n),
    "`/detect`, 4 in JSON": lambda n: encode_post(
        "/detect", json={"images": _repeat_base64(4 * n)}
    ),
    "`/detect/image`, 0.3 MP": partial(_post_pixels, "/detect/image"),
    "DeepStack, 0.3 MP": partial(_post_pixels, "/v1/vision/detection"),
    "KServe, 1 image": _post_kserve,
    "`/anchors/diagnose`, 10 boxes": _post_diagnose,
    "`/anchors/iou`, 100,000 pairs": lambda n: encode_post(
        "/anchors/iou", json={"a": _create_boxes(100 * n), "b": _create_boxes(1000)}
    ),
    "`/anchors/generate`, 1,000 boxes": lambda n: encode_post(
        "/anchors/generate",
        json={"width": 640, "height": 480, "sizes": [0.5], "ratios": [1], "limit": 1000 * n},
    ),
    "`/anchors/fit`, 10,000 sizes": lambda n: encode_post(
        "/anchors/fit", json={"sizes": [[x + 1, y + 1] for x, y, *_ in _create_boxes(10_000 * n)]}
    ),
}
"""Each builds a request of a multiple of the usual size."""

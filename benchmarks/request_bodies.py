"""Request bodies of many types, made from the test images and cached."""

import base64
import io
import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

from benchmarks import workloads
from yolomodel.arrays import Size

_MULTIPART = "multipart/form-data; boundary=benchmark-boundary"
_PHOTO_COUNT = 256


@dataclass(frozen=True, kw_only=True)
class RequestType:
    """One way to call `/detect`."""

    generate_bodies: Callable[[], Iterator[bytes]]
    content_type: str = "image/jpeg"
    query: str = ""
    images_per_request: int = 1

    @property
    def is_supported_by_peers(self) -> bool:
        return self.content_type.startswith("image/") and not self.query


def prepare_bodies(name: str) -> list[Path]:
    """Return the files of a request type's bodies, and write them if they are not cached."""
    directory = workloads.get_cache_directory() / name
    if not directory.exists():
        bodies = list(REQUEST_TYPES[name].generate_bodies())
        directory.mkdir(parents=True)
        for index, body in enumerate(bodies):
            (directory / f"{index:03}").write_bytes(body)
    return sorted(directory.iterdir())


def _read_photos() -> Iterator[bytes]:
    return (path.read_bytes() for path in workloads.list_images()[:_PHOTO_COUNT])


def _resize_photos(sizes: list[Size], image_format: str) -> Iterator[bytes]:
    """Add sensor noise, without which the files would be far smaller than a camera's."""
    rng = np.random.default_rng(0)
    for photo, size in zip(_read_photos(), sizes, strict=False):
        pixels = np.asarray(Image.open(io.BytesIO(photo)).convert("RGB").resize(size))
        noisy_pixels = (pixels + rng.normal(0, 3, pixels.shape[:2])[..., None]).clip(0, 255)
        output = io.BytesIO()
        Image.fromarray(noisy_pixels.astype(np.uint8)).save(output, image_format, quality=90)
        yield output.getvalue()


def _resize_photos_randomly() -> Iterator[bytes]:
    rng = random.Random(0)
    sizes = [(rng.randint(60, 1000), rng.randint(60, 1000)) for _ in range(_PHOTO_COUNT)]
    return _resize_photos(sizes, "JPEG")


def _encode_forms(images_per_request: int) -> Iterator[bytes]:
    photos = _read_photos()
    while files := [("image", ("photo.jpg", item)) for item in islice(photos, images_per_request)]:
        yield httpx.Request("POST", "/", files=files, headers={"Content-Type": _MULTIPART}).read()


def _encode_json() -> Iterator[bytes]:
    for photo in _read_photos():
        yield json.dumps({"images": [base64.b64encode(photo).decode()]}).encode()


def _make_resized_type(size: Size, image_format: str, count: int) -> RequestType:
    return RequestType(
        generate_bodies=partial(_resize_photos, [size] * count, image_format),
        content_type=f"image/{image_format.lower()}",
    )


REQUEST_TYPES = {
    "COCO photos": RequestType(generate_bodies=_read_photos),
    "mixed aspect ratios": RequestType(generate_bodies=_resize_photos_randomly),
    "1080p JPEG": _make_resized_type((1920, 1080), "JPEG", count=16),
    "12-megapixel JPEG": _make_resized_type((4032, 3024), "JPEG", count=8),
    "640x480 PNG": _make_resized_type((640, 480), "PNG", count=32),
    "1080p PNG": _make_resized_type((1920, 1080), "PNG", count=8),
    "multipart": RequestType(generate_bodies=partial(_encode_forms, 1), content_type=_MULTIPART),
    "32 in a request": RequestType(
        generate_bodies=partial(_encode_forms, 32), content_type=_MULTIPART, images_per_request=32
    ),
    "base64 in JSON": RequestType(generate_bodies=_encode_json, content_type="application/json"),
    "confidence=0": RequestType(generate_bodies=_read_photos, query="?confidence=0"),
    "format=image": RequestType(generate_bodies=_read_photos, query="?format=image"),
}

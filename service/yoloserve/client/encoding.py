"""Encodes the images, boxes and parameters of a request."""

import io
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict
from urllib.parse import quote

from PIL import Image, ImageOps

if TYPE_CHECKING:
    from numpy.typing import NDArray

type ImageInput = bytes | str | os.PathLike[str] | Image.Image | NDArray[Any]
"""An encoded image, its path, a Pillow image, or a uint8 array (RGB, RGBA or gray)."""
type Files = list[tuple[str, tuple[str, bytes]]]

DEFAULT_URL = "http://127.0.0.1:8000"


class OptionsQuery(TypedDict, total=False):
    """The options of `/detect` and `/anchors/diagnose`. None selects the server's default."""

    model: str | None
    """By default, the client's `model`, else the server's default model."""
    confidence: float | str | Mapping[str, float] | Mapping[int, float] | None
    """A number, thresholds by class, or both as text: `"0.4,dog:0.6"`."""
    iou: float | None
    max_detections: int | None
    classes: str | Sequence[str | int] | None
    agnostic: bool
    tile: int | Literal["auto", "off"] | None
    overlap: float | None
    region: str | Sequence[float] | None


class Query(OptionsQuery, total=False):
    """All parameters of `/detect`."""

    explain: bool


class GroundTruth(TypedDict):
    """An object that the model should detect."""

    box: Sequence[float]
    """x1, y1, x2, y2 in pixels of the upright image."""
    label: NotRequired[str | int | None]


def create_headers(api_key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {api_key}"} if api_key else {}


def encode_query(query: Mapping[str, Any], default_model: str | None) -> dict[str, str]:
    query = {**query, "model": query.get("model") or default_model}
    return {name: _encode_value(value) for name, value in query.items() if value is not None}


def encode_boxes(boxes: Iterable[GroundTruth]) -> dict[str, str]:
    """Return the form field of `/anchors/diagnose`. NumPy values are converted too."""
    return {"boxes": json.dumps(list(boxes), default=lambda array: array.tolist())}


def get_reload_path(name: str) -> str:
    return f"/models/{quote(name, safe='')}/reload"


def _encode_value(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}:{item}" for key, item in value.items())
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def encode_images(images: Iterable[ImageInput]) -> Files:
    if isinstance(images, str | bytes):
        raise TypeError("detect_many expects an iterable of images; for one image, use detect")
    return [("image", _encode_image(image, str(index))) for index, image in enumerate(images)]


def _encode_image(image: ImageInput, default_filename: str) -> tuple[str, bytes]:
    if isinstance(image, bytes | bytearray | memoryview):
        return default_filename, bytes(image)
    if isinstance(image, str | os.PathLike):
        return Path(image).name, Path(image).read_bytes()
    if not isinstance(image, Image.Image):
        from yolomodel.io.image import from_array  # It is slow to import, and often unused.

        image = from_array(image)
    if image.mode in ("YCbCr", "HSV", "P", "PA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    # Uncompressed TIFF is lossless, and takes almost no time to encode or decode.
    output = io.BytesIO()
    ImageOps.exif_transpose(image).save(output, "TIFF", compression="raw")
    return default_filename, output.getvalue()

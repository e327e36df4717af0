"""Large labeled images, made by packing the COCO images into rows."""

import io
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from yolomodel.arrays import Floats, Ints, Size

MOSAIC_SIZE = (3840, 2160)


@dataclass(frozen=True, kw_only=True)
class LabeledImage:
    data: bytes
    """A JPEG."""
    boxes: Floats
    class_ids: Ints


def read_coco_images(directory: Path) -> list[LabeledImage]:
    """Read `instances.json` and its images. Class ids follow the order of the category ids."""
    document = json.loads((directory / "instances.json").read_bytes())
    category_ids = sorted(category["id"] for category in document["categories"])
    annotations = defaultdict(list)
    for annotation in document["annotations"]:
        annotations[annotation["image_id"]].append(annotation)
    images = []
    for entry in document["images"]:
        items = annotations[entry["id"]]
        boxes = np.array([item["bbox"] for item in items], float).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        images.append(
            LabeledImage(
                data=(directory / "images" / entry["file_name"]).read_bytes(),
                boxes=boxes,
                class_ids=np.array([category_ids.index(i["category_id"]) for i in items], int),
            )
        )
    return images


def build_mosaics(
    images: Iterable[LabeledImage], scale_factor: float = 1, size: Size = MOSAIC_SIZE
) -> Iterator[LabeledImage]:
    """Pack scaled images left to right, each as high as it fits, so that they follow no grid."""
    placements: list[tuple[Image.Image, int, int, LabeledImage]] = []
    skyline = np.zeros(size[0], int)
    x = 0
    for labeled in images:
        image = Image.open(io.BytesIO(labeled.data)).convert("RGB")
        image = image.resize(
            (round(image.width * scale_factor), round(image.height * scale_factor))
        )
        if x + image.width > size[0]:
            x = 0
        y = int(skyline[x : x + image.width].max())
        if y + image.height > size[1]:
            yield _paste_images(placements, scale_factor, size)
            placements = []
            skyline[:] = 0
            x = 0
            y = 0
        placements.append((image, x, y, labeled))
        skyline[x : x + image.width] = y + image.height
        x += image.width
    yield _paste_images(placements, scale_factor, size)


def _paste_images(
    placements: list[tuple[Image.Image, int, int, LabeledImage]], scale_factor: float, size: Size
) -> LabeledImage:
    mosaic = Image.new("RGB", size, "gray")
    for image, x, y, _ in placements:
        mosaic.paste(image, (x, y))
    mosaic.save(output := io.BytesIO(), "JPEG", quality=90)
    return LabeledImage(
        data=output.getvalue(),
        boxes=np.concatenate(
            [labeled.boxes * scale_factor + (x, y, x, y) for _, x, y, labeled in placements]
        ),
        class_ids=np.concatenate([labeled.class_ids for *_, labeled in placements]),
    )

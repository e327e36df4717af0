import json

import numpy as np
import pytest
from PIL import Image

COLORS = {"röt": (230, 30, 30), "blue $^$": (30, 30, 230)}
CATEGORY_IDS = (3, 17)


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    """A COCO dataset of red and blue squares on gray noise. Every eighth image has none."""
    directory = tmp_path_factory.mktemp("squares")
    rng = np.random.default_rng(0)
    images = []
    annotations = []
    for n in range(48):
        pixels = rng.integers(110, 146, (64, 64, 3), np.uint8)
        side = int(rng.integers(18, 30))
        class_id = n % 2
        x, y = rng.integers(64 - side, size=2).tolist()
        if n % 8:
            pixels[y : y + side, x : x + side] = list(COLORS.values())[class_id]
            box = [x, y, side, side]
            annotations.append({"image_id": n, "category_id": CATEGORY_IDS[class_id], "bbox": box})
        Image.fromarray(pixels).save(directory / f"{n}.png")
        images.append({"id": n, "file_name": f"{n}.png"})
    images.append({"id": "missing", "file_name": "missing.png"})
    categories = [{"id": key, "name": name} for key, name in zip(CATEGORY_IDS, COLORS, strict=True)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (directory / "labels.json").write_text(json.dumps(content, ensure_ascii=False), "utf-8")
    return directory


@pytest.fixture(scope="session")
def cfg(tmp_path_factory):
    """Five narrow convolutions and one head, for one class."""
    conv = "[convolutional]\nbatch_normalize=1\nfilters=16\nsize=3\npad=1\nactivation=leaky\n"
    path = tmp_path_factory.mktemp("cfg") / "thin.cfg"
    path.write_text(
        "[net]\nwidth=64\nheight=64\n"
        + f"{conv}stride=2\n" * 4
        + f"{conv}[convolutional]\nfilters=12\nactivation=linear\n"
        + "[yolo]\nclasses=1\nanchors=20,20,28,28\n"
    )
    return path

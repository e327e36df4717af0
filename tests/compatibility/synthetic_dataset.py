"""The seeded dataset on which the released model was trained. Its output must never change."""

import random

from PIL import Image, ImageDraw

CLASS_COLORS = {"red": (220, 40, 40), "blue": (40, 60, 220)}
IMAGE_COUNTS = {"train": 32, "val": 8}
IMAGE_SIZE = 96


def write_dataset(directory):
    """Write PNG images of colored rectangles with YOLO labels, and return `directory`."""
    rng = random.Random(0)
    for split, image_count in IMAGE_COUNTS.items():
        for kind in ("images", "labels"):
            (directory / kind / split).mkdir(parents=True)
        for index in range(image_count):
            image, labels = _draw_sample(rng)
            image.save(directory / f"images/{split}/{split}{index:02}.png")
            (directory / f"labels/{split}/{split}{index:02}.txt").write_text(labels)
    names = ", ".join(CLASS_COLORS)
    config = f"train: images/train\nval: images/val\nnames: [{names}]\n"
    (directory / "data.yaml").write_text(config)
    return directory


def _draw_sample(rng):
    def sample_integer(low, high):
        # Only `random()` is guaranteed to return the same sequence in every Python version.
        return low + int(rng.random() * (high - low))

    image = Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), (sample_integer(100, 180),) * 3)
    column_width = IMAGE_SIZE // 2
    labels = ""
    for column_offset in (0, column_width):
        class_id = sample_integer(0, len(CLASS_COLORS))
        width = sample_integer(16, 40)
        height = sample_integer(16, 56)
        x = column_offset + sample_integer(0, column_width - width)
        y = sample_integer(0, IMAGE_SIZE - height)
        color = list(CLASS_COLORS.values())[class_id]
        ImageDraw.Draw(image).rectangle((x, y, x + width - 1, y + height - 1), color)
        box = (x + width / 2, y + height / 2, width, height)
        labels += f"{class_id} {' '.join(f'{value / IMAGE_SIZE:.6f}' for value in box)}\n"
    return image, labels

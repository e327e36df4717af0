"""Labels and detections for the tests of `yolomodel.evaluation`."""

from pathlib import Path

import numpy as np
from PIL import Image

from helpers.images import make_pixels
from yolomodel import Detector, Options
from yolomodel.datasets import Sample
from yolomodel.evaluation.matching import match_detections
from yolomodel.inference.detections import Detections

CLASSES = ("cat", "dog", "cow")


def make_box(index):
    """Return a 10x10 box. Boxes of different indices are disjoint."""
    return [20 * index, 0, 20 * index + 10, 10]


def make_sample(boxes, class_ids=0, *, difficult=False, crowd=False):
    return Sample(
        path=Path("image.jpg"),
        size=(400, 400),
        boxes=np.float32(boxes).reshape(-1, 4),
        class_ids=np.broadcast_to(class_ids, len(boxes)),
        difficult=np.broadcast_to(difficult, len(boxes)),
        crowd=np.broadcast_to(crowd, len(boxes)),
    )


def make_detections(boxes, class_ids=0, scores=None, classes=CLASSES):
    """By default, the scores descend in the order of `boxes`."""
    count = len(boxes)
    return Detections(
        boxes=np.float32(boxes).reshape(-1, 4),
        scores=np.float32(np.linspace(0.9, 0.5, count) if scores is None else scores),
        class_ids=np.broadcast_to(class_ids, count),
        anchor_indices=np.zeros(count, int),
        transform_indices=np.zeros(count, int),
        transforms=(),
        size=(400, 400),
        classes=classes,
        truncated=False,
    )


def match_image(sample, detections):
    return match_detections([sample], CLASSES, [detections])


def make_random_images(seed, image_count, crowd_fraction=0.0):
    """Return samples of every size, and detections with every kind of error."""
    rng = np.random.default_rng(seed)
    samples = []
    detections = []
    for _ in range(image_count):
        count = rng.integers(7)
        corners = rng.uniform(0, 200, (count + 2, 2))
        sizes = rng.uniform(12, 150, (count + 2, 1)) * rng.uniform(0.7, 1.3, (count + 2, 2))
        boxes = np.hstack([corners, corners + sizes])  # The last two are not labeled.
        class_ids = rng.integers(len(CLASSES), size=count + 2)
        is_crowd = rng.random(count) < crowd_fraction
        samples.append(make_sample(boxes[:count], class_ids[:count], crowd=is_crowd))
        rows = np.repeat(np.arange(count + 2), rng.integers(4, size=count + 2))
        offsets = rng.uniform(-0.28, 0.28, (len(rows), 4)) * np.tile(sizes[rows], 2)
        is_confused = rng.random(len(rows)) < 0.25
        detected_ids = (class_ids[rows] + is_confused) % len(CLASSES)
        detections.append(
            make_detections(boxes[rows] + offsets, detected_ids, rng.random(len(rows)))
        )
    return samples, detections


def write_self_labeled_dataset(
    model_path, directory, splits, options=None, size=(96, 96), names=None
):
    """Write the model's own detections as YOLO labels. `splits` maps names to image counts."""
    seed = 0
    with Detector(model_path, "cpu", "fp32") as detector:
        for split, image_count in splits.items():
            for kind in ("images", "labels"):
                (directory / kind / split).mkdir(parents=True)
            for _ in range(image_count):
                seed += 1
                path = directory / "images" / split / f"{seed}.png"
                Image.fromarray(make_pixels(*size, seed)).save(path)
                detections = detector.detect(path, options or Options(confidence=0.3))
                corners = detections.boxes.reshape(-1, 2, 2) / size
                rows = np.hstack([corners.mean(axis=1), corners[:, 1] - corners[:, 0]])
                lines = (
                    " ".join(map(str, [class_id, *row]))
                    for class_id, row in zip(detections.class_ids, rows.tolist(), strict=True)
                )
                (directory / "labels" / split / f"{seed}.txt").write_text("\n".join(lines))
        (directory / "classes.txt").write_text("\n".join(names or detector.metadata.classes))
    return directory

import json
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import supervision
from PIL import ExifTags, Image
from pycocotools.coco import COCO

from helpers.datasets import IMAGE, write_files
from helpers.images import make_image, make_pixels
from yolomodel.datasets import read_dataset
from yolomodel.datasets.writers import LabelFormat, open_label_writer
from yolomodel.errors import DataError
from yolomodel.io.image import LazyImage

CLASSES = ("no", 'größe: <1> & "2"', "007")
IMAGE_NAMES = (
    "café au lait.jpg",
    "50% off #1?.jpg",
    "a.jpg",
    "a.png",
    "test/a.jpg",
    "train.jpg",
    "classes.jpg",
    "scan.v2.JPG",
)
BOXES = np.float32([[20, 10, 60, 50]])
for_each_format = pytest.mark.parametrize("label_format", get_args(LabelFormat))


def add_image(writer, path, **arguments):
    labels = {"boxes": BOXES, "class_ids": np.array([1]), "scores": np.float32([0.9])}
    writer.add(path, size=(200, 100), **labels | arguments)


def write_one_image(tmp_path, label_format, **options):
    write_files(tmp_path, {"a.jpg": IMAGE})
    with open_label_writer(label_format, tmp_path / "out", ("cat", "dog"), **options) as writer:
        add_image(writer, tmp_path / "a.jpg")
    return tmp_path / "out"


@for_each_format
@pytest.mark.parametrize("output_name", ["output", "photos"], ids=["copied", "in place"])
def test_writer_round_trip_is_within_half_pixel(tmp_path, label_format, output_name):
    rng = np.random.default_rng(0)
    paths = [tmp_path / "photos" / name for name in IMAGE_NAMES]
    for orientation, path in enumerate(paths, start=1):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(make_pixels(301, 203, seed=orientation)).save(path, exif=exif)

    expected = {}
    with open_label_writer(label_format, tmp_path / output_name, CLASSES) as writer:
        for box_count, path in enumerate(paths):
            size = LazyImage(path).size
            corners = rng.uniform(0, 0.5, (box_count, 2)) * size
            box_sizes = rng.uniform(0.1, 10, (box_count, 2)) ** 2 + 1
            boxes = np.float32(np.hstack([corners, corners + box_sizes]))
            class_ids = rng.integers(len(CLASSES), size=box_count)
            writer.add(
                path, size=size, boxes=boxes, class_ids=class_ids, scores=rng.random(box_count)
            )
            expected[path.read_bytes()] = (boxes, [CLASSES[class_id] for class_id in class_ids])

    dataset = read_dataset(tmp_path / output_name)
    assert dataset.issues == []
    assert len(dataset.samples) == len(paths)
    assert {sample.size for sample in dataset.samples} == {(301, 203), (203, 301)}
    for sample in dataset.samples:
        boxes, class_names = expected[sample.path.read_bytes()]
        np.testing.assert_allclose(sample.boxes, boxes, atol=0.5, rtol=0)
        assert [dataset.classes[class_id] for class_id in sample.class_ids] == class_names


@for_each_format
@pytest.mark.parametrize("existing_format", ["yolo", "coco"])
def test_writer_rejects_directory_with_labels(tmp_path, label_format, existing_format):
    output_directory = write_one_image(tmp_path, existing_format)
    with pytest.raises(DataError, match="never overwritten"):
        open_label_writer(label_format, output_directory, CLASSES)


def test_writer_never_overwrites_label_file_created_after_opening(tmp_path):
    with open_label_writer("yolo", tmp_path, CLASSES) as writer:
        write_files(tmp_path, {"a.jpg": IMAGE, "a.txt": "edited"})
        with pytest.raises(FileExistsError):
            add_image(writer, tmp_path / "a.jpg")
    assert (tmp_path / "a.txt").read_text() == "edited"


@for_each_format
def test_writer_leaves_readable_dataset_of_frames_after_interrupt(tmp_path, label_format):
    def write_frames():
        with open_label_writer(label_format, tmp_path, CLASSES) as writer:
            for seed in range(2):
                add_image(writer, Path("frame.jpg"), image_data=make_image(200, 100, seed))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_frames()
    assert [sample.path.name for sample in read_dataset(tmp_path).samples] == [
        "frame-2.jpg",
        "frame.jpg",
    ]


def test_yolo_writer_matches_supervision(tmp_path):
    root = write_one_image(tmp_path, "yolo")
    paths = [str(root / name) for name in ("images", "labels", "data.yaml")]
    dataset = supervision.DetectionDataset.from_yolo(*paths)
    (detections,) = dataset.annotations.values()
    np.testing.assert_allclose(detections.xyxy, BOXES, atol=1e-3)
    assert dataset.classes[detections.class_id[0]] == "dog"


def test_voc_writer_matches_supervision(tmp_path):
    root = write_one_image(tmp_path, "voc")
    paths = [str(root / name) for name in ("images", "annotations")]
    (detections,) = supervision.DetectionDataset.from_pascal_voc(*paths).annotations.values()
    assert detections.xyxy.tolist() == BOXES.tolist()


def test_coco_writer_matches_pycocotools_and_keeps_category_ids(tmp_path):
    root = write_one_image(tmp_path, "coco", category_ids=(17, 18))
    coco = COCO(root / "annotations.json")
    (annotation,) = coco.loadAnns(coco.getAnnIds(catIds=coco.getCatIds("dog")))
    assert (annotation["category_id"], annotation["bbox"]) == (18, [20, 10, 40, 40])
    assert (root / coco.imgs[annotation["image_id"]]["file_name"]).is_file()


def test_label_studio_writer_stores_percentages(tmp_path):
    (task,) = json.loads((write_one_image(tmp_path, "label-studio") / "tasks.json").read_text())
    assert task["data"] == {"image": "/data/local-files/?d=images/a.jpg"}
    assert task["predictions"][0]["result"][0]["value"] == {
        "x": 10,
        "y": 10,
        "width": 20,
        "height": 40,
        "rotation": 0,
        "rectanglelabels": ["dog"],
    }

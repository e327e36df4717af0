"""`yoloserve check`."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from yolomodel.errors import DataError
from yolomodel.io.files import write_atomically
from yolomodel.io.image import LazyImage
from yolomodel.visualization import draw_boxes
from yoloserve.cli.options import Data, Json
from yoloserve.cli.tables import print_table

if TYPE_CHECKING:
    from yolomodel.datasets import Dataset, Issue, Sample

type Splits = Mapping[str, Sequence[Sample]]

_MAX_EXAMPLES_PER_ISSUE = 5
_PREVIEWS_PER_SPLIT = 8
_PREVIEW_SIZE = (1024, 768)
_BOX_SIZE_PERCENTILES = (0, 10, 50, 90, 100)


def check(
    data: Data,
    output_directory: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write sample images with their boxes here."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Read a dataset as `train` would, and show its splits, classes, box sizes and issues."""
    from yolomodel.datasets import Issue, read_dataset

    try:
        dataset = read_dataset(data)
    except DataError as error:
        if as_json:
            _print_json(None, {}, [Issue(kind=str(error), path=data)])
        raise
    splits = dataset.assign_splits()
    issues = [*dataset.issues, *_find_training_issues(dataset, splits["train"])]
    if output_directory:
        _write_previews(dataset, splits, output_directory)
    if as_json:
        _print_json(dataset, splits, issues)
        return
    _print_summary(dataset, splits, issues)
    if output_directory:
        print(f"sample images are in {output_directory}")


def _find_training_issues(dataset: Dataset, train: Sequence[Sample]) -> list[Issue]:
    from yolomodel.datasets import Issue
    from yolomodel.datasets.box_sizes import describe_small_boxes

    issues: list[Issue] = []
    try:
        dataset.get_training_splits()
        issues += dataset.find_untrained_classes(train)
    except DataError as error:
        issues.append(Issue(kind="cannot be trained on", path=dataset.root, detail=str(error)))
    if warning := describe_small_boxes(train or dataset.samples):
        issues.append(Issue(kind="small boxes", path=dataset.root, detail=warning))
    return issues


def _print_json(dataset: Dataset | None, splits: Splits, issues: Sequence[Issue]) -> None:
    classes = dataset.classes if dataset else ()
    images: list[dict[str, Any]] = []
    for split, samples in splits.items():
        for sample in samples:
            rounded_boxes = sample.boxes.astype(float).round(2).tolist()
            rows = zip(sample.class_ids.tolist(), rounded_boxes, strict=True)
            boxes = [{"label": classes[class_id], "box": box} for class_id, box in rows]
            images.append({"path": str(sample.path), "split": split, "boxes": boxes})
    document = {
        "format": dataset.format if dataset else None,
        "classes": classes,
        "images": sorted(images, key=lambda image: image["path"]),
        "issues": [{"path": str(issue.path), "message": issue.message} for issue in issues],
    }
    print(json.dumps(document))


def _print_summary(dataset: Dataset, splits: Splits, issues: Sequence[Issue]) -> None:
    from yolomodel.datasets import format_issues
    from yolomodel.datasets.box_sizes import DEFAULT_INPUT_SIZE, compute_box_sides

    image_count = len(dataset.samples)
    print(f"{dataset.root}: {dataset.format}, {image_count} images, {len(dataset.classes)} classes")
    if any(sample.declared_splits - {"trainval"} != {"val"} for sample in splits["val"]):
        print("val is held out from the training images")

    box_counts = [
        Counter(class_id for sample in samples for class_id in sample.class_ids.tolist())
        for samples in splits.values()
    ]
    print_table(
        ["", *splits],
        [
            ["images", *map(len, splits.values())],
            ["background images", *map(_count_background_images, splits.values())],
            ["boxes", *(counts.total() for counts in box_counts)],
            *(
                [f"  {name}", *(counts[class_id] for counts in box_counts)]
                for class_id, name in enumerate(dataset.classes)
            ),
        ],
    )

    sides_by_unit = {
        "in the image": compute_box_sides(dataset.samples),
        "at {}x{}".format(*DEFAULT_INPUT_SIZE): compute_box_sides(
            dataset.samples, DEFAULT_INPUT_SIZE
        ),
    }
    print_table(
        ["box size in pixels", "min", "10%", "median", "90%", "max"],
        [
            [unit, *(f"{side:.0f}" for side in np.percentile(sides, _BOX_SIZE_PERCENTILES))]
            for unit, sides in sides_by_unit.items()
            if len(sides)
        ],
    )
    print("\n".join(format_issues(issues, _MAX_EXAMPLES_PER_ISSUE)) or "no issues")


def _count_background_images(samples: Sequence[Sample]) -> int:
    return sum(not len(sample.boxes) for sample in samples)


def _write_previews(dataset: Dataset, splits: Splits, output_directory: Path) -> None:
    """Draw the boxes on labeled images that are evenly spaced through each split."""
    for split, samples in splits.items():
        labeled = [sample for sample in samples if len(sample.boxes)]
        preview_count = min(len(labeled), _PREVIEWS_PER_SPLIT)
        for index in range(preview_count):
            sample = labeled[index * len(labeled) // preview_count]
            pixels = LazyImage(sample.path).decode(_PREVIEW_SIZE)
            boxes = sample.boxes * (pixels.shape[1] / sample.size[0])
            captions = [dataset.classes[class_id] for class_id in sample.class_ids.tolist()]
            output_path = output_directory / f"{split}-{index + 1}-{sample.path.stem}.jpg"
            with write_atomically(output_path) as temporary_path:
                draw_boxes(pixels, boxes, sample.class_ids, captions).save(
                    temporary_path, quality=88
                )

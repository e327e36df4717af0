"""The output formats of `/detect`."""

import re
from collections.abc import Sequence
from typing import Any

from yolomodel.class_names import COCO_CLASSES, to_coco_name
from yolomodel.diagnostics.assignment import describe_origins
from yolomodel.errors import OptionError
from yolomodel.inference.detections import Detections
from yolomodel.metadata import ModelMetadata
from yolomodel.ops.boxes import get_box_centers, get_box_sizes

# COCO numbers its 80 classes from 1 to 90, with gaps.
_UNUSED_COCO_IDS = frozenset({12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
_COCO_CATEGORY_IDS = [number for number in range(1, 91) if number not in _UNUSED_COCO_IDS]
# A file manager appends ` (1)` or ` copy` to the name of a copy.
_NUMBERED_FILENAME = re.compile(
    r"(?:.*[/\\_])?(\d{1,15})(?: ?\(\d+\)|(?: -)? copy(?: \d+)?)?\.\w+", re.ASCII | re.IGNORECASE
)


def format_native(
    filename: str | None, detections: Detections, metadata: ModelMetadata, *, explain: bool
) -> dict[str, Any]:
    """Return one entry of `results`."""
    entry = {"filename": filename, **detections.to_dict()}
    if explain:
        origins = describe_origins(metadata.scales, detections)
        for item, origin in zip(entry["detections"], origins, strict=True):
            item["origin"] = origin
    return entry


def format_coco(
    filenames: Sequence[str | None], results: Sequence[Detections], metadata: ModelMetadata
) -> list[dict[str, Any]]:
    """Return a COCO results list for all images of a request."""
    category_ids = _get_category_ids(metadata)
    return [
        {
            "image_id": image_id,
            "category_id": category_ids[item["class_id"]],
            "bbox": item["box"][:2] + size,
            "score": item["score"],
        }
        for image_id, detections in zip(_get_image_ids(filenames), results, strict=True)
        for item, size in zip(
            detections.to_dict()["detections"],
            get_box_sizes(detections.boxes).round(2).tolist(),
            strict=True,
        )
    ]


def format_roboflow(detections: Detections) -> dict[str, Any]:
    """Return one image's result in the format of Roboflow Inference, which supervision reads."""
    predictions = [
        {"x": x, "y": y, "width": width, "height": height}
        | {"confidence": item["score"], "class": item["label"], "class_id": item["class_id"]}
        for item, (x, y), (width, height) in zip(
            detections.to_dict()["detections"],
            get_box_centers(detections.boxes).round(2).tolist(),
            get_box_sizes(detections.boxes).round(2).tolist(),
            strict=True,
        )
    ]
    image = {"width": detections.size[0], "height": detections.size[1]}
    return {"image": image, "predictions": predictions}


def _get_image_ids(filenames: Sequence[str | None]) -> list[int]:
    """Return the number in each filename, or the index of an image that has none.

    Raises:
        OptionError: Two images have the same id, so their results would be merged.
    """
    indices_by_id: dict[int, int] = {}
    for index, filename in enumerate(filenames):
        match = _NUMBERED_FILENAME.fullmatch(filename or "")
        image_id = int(match[1]) if match else index
        if image_id in indices_by_id:
            raise OptionError(
                f"format=coco: images {indices_by_id[image_id]} and {index} both have image id "
                f"{image_id}; give each file a name with its own number, such as 000139.jpg"
            )
        indices_by_id[image_id] = index
    return list(indices_by_id)


def _get_category_ids(metadata: ModelMetadata) -> Sequence[int]:
    """Return the stored ids, else COCO's for a model of its 80 classes, else the class ids."""
    if metadata.category_ids:
        return metadata.category_ids
    is_coco = tuple(map(to_coco_name, metadata.classes)) == COCO_CLASSES
    return _COCO_CATEGORY_IDS if is_coco else range(len(metadata.classes))

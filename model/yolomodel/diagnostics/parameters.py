"""Changing detection options, and expressing a change as `/detect` query parameters."""

from dataclasses import replace

import numpy as np

from yolomodel.arrays import Floats
from yolomodel.inference.request import Options
from yolomodel.metadata import ModelMetadata

type Parameters = dict[str, bool | int | float | str]


def get_thresholds(options: Options, metadata: ModelMetadata) -> Floats:
    """Return the confidence threshold (C,) of every class, whether `classes` lists it or not."""
    return replace(options, classes=None).resolve_thresholds(metadata)


def with_confidence(
    options: Options, metadata: ModelMetadata, class_id: int | None, confidence: float
) -> Options:
    """Set the common threshold or, if thresholds differ by class, only that of `class_id`."""
    if class_id is None or not np.ptp(get_thresholds(options, metadata)):
        return replace(options, confidence=confidence, class_confidence=None)
    class_confidence = _resolve_class_confidence(options, metadata) | {class_id: confidence}
    return replace(options, class_confidence=class_confidence)


def with_class(options: Options, metadata: ModelMetadata, class_id: int | None) -> Options:
    """Add a class to `classes`, or every class if `class_id` is None."""
    if class_id is None:
        return replace(options, classes=None)
    is_included = np.isfinite(options.resolve_thresholds(metadata))
    if is_included[class_id]:
        return options
    return replace(options, classes=(*np.flatnonzero(is_included).tolist(), class_id))


def get_changed_parameters(old: Options, new: Options, metadata: ModelMetadata) -> Parameters:
    """Return the query parameters that turn a request with options `old` into one with `new`."""
    old_parameters = _to_parameters(old, metadata)
    new_parameters = _to_parameters(new, metadata)
    return {name: value for name, value in new_parameters.items() if value != old_parameters[name]}


def format_parameters(parameters: Parameters) -> str:
    """Return text such as `confidence=0.1, iou=0.5 and agnostic=true`."""
    *items, last_item = (
        f"{name}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in parameters.items()
    )
    return f"{', '.join(items)} and {last_item}" if items else last_item


def _to_parameters(options: Options, metadata: ModelMetadata) -> Parameters:
    class_ids = metadata.resolve_class_ids(options.classes) if options.classes else ()
    return {
        "confidence": _format_confidence(options, metadata),
        "iou": options.iou,
        "agnostic": options.agnostic,
        "classes": ",".join(_format_class(class_id, metadata) for class_id in class_ids),
        "max_detections": options.max_detections,
        "tile": options.tile or "",
        "region": ",".join(map(str, options.region or ())),
    }


def _format_confidence(options: Options, metadata: ModelMetadata) -> float | str:
    items = [
        f"{_format_class(class_id, metadata)}:{confidence}"
        for class_id, confidence in _resolve_class_confidence(options, metadata).items()
    ]
    if options.confidence is None:
        return ",".join(items)
    return ",".join([str(options.confidence), *items]) if items else options.confidence


def _format_class(class_id: int, metadata: ModelMetadata) -> str:
    """Return the name of a class, or its id if a query could not identify it by that name."""
    name = metadata.classes[class_id]
    is_parsable = name == name.strip() and not {",", ":"} & set(name)
    return name if is_parsable and metadata.classes.count(name) == 1 else str(class_id)


def _resolve_class_confidence(options: Options, metadata: ModelMetadata) -> dict[int, float]:
    if not (class_confidence := options.class_confidence):
        return {}
    class_ids = metadata.resolve_class_ids(class_confidence)
    return dict(zip(class_ids, class_confidence.values(), strict=True))

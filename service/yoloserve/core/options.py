"""Converts validated query parameters to the pipeline's `Options`."""

from yolomodel.inference.request import Options
from yolomodel.metadata import ModelMetadata
from yoloserve.schemas.detection import OptionsQuery, split_classes
from yoloserve.schemas.parameters import ConfidenceThresholds

_STORED_THRESHOLDS = ConfidenceThresholds()


def build_options(query: OptionsQuery, metadata: ModelMetadata) -> Options:
    """Resolve the class names too, so that an unknown one fails the request, not each image."""
    confidence = query.confidence or _STORED_THRESHOLDS
    class_confidence = None
    if confidence.by_class:
        names, thresholds = zip(*confidence.by_class, strict=True)
        class_confidence = dict(zip(metadata.resolve_class_ids(names), thresholds, strict=True))
    class_names = split_classes(query.classes)
    return Options(
        confidence=confidence.default,
        iou=query.iou,
        max_detections=query.max_detections,
        classes=metadata.resolve_class_ids(class_names) if class_names else None,
        agnostic=query.agnostic,
        class_confidence=class_confidence,
        tile=query.tile,
        overlap=query.overlap,
        region=query.region,
    )

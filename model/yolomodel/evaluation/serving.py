"""What the server would return for an image, replayed from the logits of the scoring run.

Thresholding the scored detections is only an approximation of it: the limits per image differ,
and low-scored boxes take part in the merging of tiles.
"""

from dataclasses import replace

from yolomodel.inference.detections import Detections
from yolomodel.inference.pipeline import InferenceResult
from yolomodel.inference.postprocessing import Postprocessor
from yolomodel.inference.request import Options
from yolomodel.metadata import ModelMetadata

SERVING_MAX_DETECTIONS = Options().max_detections


def to_serving_options(options: Options) -> Options:
    """Return `options` with the default thresholds, classes and limit of a request."""
    return replace(options, confidence=None, classes=None, max_detections=SERVING_MAX_DETECTIONS)


def replay_detections(
    result: InferenceResult, metadata: ModelMetadata, options: Options
) -> Detections:
    """Postprocess the logits of `result` with other `options`."""
    detections = result.detections
    postprocessor = Postprocessor.from_metadata(metadata, options)
    return postprocessor.run_on_logits(result.logits, detections.transforms, detections.size)

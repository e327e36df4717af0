"""Our engine as a SAHI model, so that a comparison with SAHI differs only in the tiling."""

import hashlib
from typing import Any

from sahi.models.base import DetectionModel
from sahi.prediction import ObjectPrediction

from yolomodel import Detections, Detector, Options
from yolomodel.arrays import Pixels


class SahiModel(DetectionModel):  # type: ignore[misc]
    def __init__(
        self, detector: Detector, confidence: float, max_detections: int, *, memoize: bool = False
    ) -> None:
        """With `memoize`, several merging rules and thresholds share one inference per tile."""
        super().__init__(confidence_threshold=confidence, load_at_init=False)
        self._detector = detector
        self._options = Options(confidence, max_detections=max_detections)
        self._cache: dict[bytes, Detections] | None = {} if memoize else None

    def set_device(self, device: str | None = None) -> None:
        self.device = "cpu"

    def perform_inference(self, image: Pixels) -> None:
        self.perform_batch_inference([image])

    def perform_batch_inference(self, images: list[Pixels]) -> None:
        if self._cache is None:
            futures = [self._detector.submit(image, self._options) for image in images]
            self._original_predictions = [future.result() for future in futures]
            return
        keys = [hashlib.sha256(image[::8, ::8].tobytes()).digest() for image in images]
        pending = {
            key: self._detector.submit(image, self._options)
            for key, image in zip(keys, images, strict=True)
            if key not in self._cache
        }
        self._cache |= {key: future.result() for key, future in pending.items()}
        self._original_predictions = [self._cache[key] for key in keys]

    def _create_object_prediction_list_from_original_predictions(
        self, shift_amount_list: list[Any], full_shape_list: list[Any] | None = None
    ) -> None:
        self._object_prediction_list_per_image = [
            [
                ObjectPrediction(
                    bbox=box,
                    category_id=class_id,
                    category_name=detections.classes[class_id],
                    score=score,
                    shift_amount=shift_amount_list[index],
                    full_shape=full_shape_list and full_shape_list[index],
                )
                for box, class_id, score in zip(
                    detections.boxes.tolist(),
                    detections.class_ids.tolist(),
                    detections.scores.tolist(),
                    strict=True,
                )
                if score >= self.confidence_threshold
            ]
            for index, detections in enumerate(self._original_predictions)
        ]

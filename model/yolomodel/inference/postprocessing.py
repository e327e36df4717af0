"""From an engine's candidates to detections: box decoding, thresholds, mapping and NMS."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from yolomodel.arrays import Floats, Ints, Size
from yolomodel.inference.candidates import Candidates, select_candidates
from yolomodel.inference.detections import Detections
from yolomodel.inference.request import Options
from yolomodel.metadata import MAX_CANDIDATES, ModelMetadata
from yolomodel.ops.anchors import Scale, get_anchor_grid
from yolomodel.ops.box_coder import (
    BOX_COLUMNS,
    compute_class_scores,
    compute_min_logit,
    decode_predictions,
)
from yolomodel.ops.boxes import compute_box_area
from yolomodel.ops.nms import NmsOverlap
from yolomodel.ops.resize import ResizeTransform
from yolomodel.ops.tile_merging import merge_tile_boxes

MAX_NMS_PAIRS = 4096
"""NMS considers at most this many (box, class) pairs of a model input: the highest-scored."""
MAX_MERGED_BOXES = 32768
"""Merging considers at most this many boxes of all tiles: the highest-scored."""

# An object in the corner of a tile is in four tiles.
_BOXES_PER_OBJECT = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class Postprocessor:
    """Applies one request's options to the outputs of one model."""

    scales: tuple[Scale, ...]
    classes: tuple[str, ...]
    thresholds: Floats
    """(C,) as `Options.resolve_thresholds` returns them."""
    options: Options
    diou_exponent: float | None

    @classmethod
    def from_metadata(cls, metadata: ModelMetadata, options: Options) -> Self:
        return cls(
            scales=metadata.scales,
            classes=metadata.classes,
            thresholds=options.resolve_thresholds(metadata),
            options=options,
            diou_exponent=metadata.diou_exponent,
        )

    @property
    def min_objectness_logit(self) -> float:
        """No anchor with a lower objectness logit can reach any of the thresholds."""
        return compute_min_logit(float(self.thresholds.min()))

    def run(
        self,
        candidates: Sequence[Candidates],
        transforms: Sequence[ResizeTransform],
        image_size: Size,
    ) -> Detections:
        """Return an image's detections, from the candidates of each of its model inputs."""
        parts = [
            self._detect_in_input(*pair, image_size)
            for pair in zip(candidates, transforms, strict=True)
        ]
        return parts[0] if len(parts) == 1 else self._merge_tiles(Detections.concatenate(parts))

    def run_on_logits(
        self, logits: Sequence[Floats], transforms: Sequence[ResizeTransform], image_size: Size
    ) -> Detections:
        """Like `run`, from every anchor's logits (A, 5 + classes) for each model input."""
        candidates = [select_candidates(item, self.min_objectness_logit) for item in logits]
        return self.run(candidates, transforms, image_size)

    def _detect_in_input(
        self, candidates: Candidates, transform: ResizeTransform, image_size: Size
    ) -> Detections:
        """As in Darknet, one box may be reported for several classes."""
        priors = get_anchor_grid(self.scales, transform.input_size).priors
        if len(candidates) > MAX_CANDIDATES:  # The request asked for every anchor's logits.
            candidates = select_candidates(candidates.logits, self.min_objectness_logit)
        predictions = decode_predictions(
            candidates.logits.astype(np.float32, copy=False),
            priors.take(candidates.anchor_indices, 0),
        )
        scores = compute_class_scores(predictions)
        pair_indices = (scores >= self.thresholds).ravel().nonzero()[0]
        pair_scores = scores.ravel()[pair_indices]
        truncated = len(priors) > len(candidates) == MAX_CANDIDATES
        if len(pair_indices) > MAX_NMS_PAIRS:
            truncated = True
            top_pairs = np.argpartition(-pair_scores, MAX_NMS_PAIRS)[:MAX_NMS_PAIRS]
            pair_indices = pair_indices[top_pairs]
            pair_scores = pair_scores[top_pairs]
        pair_indices = pair_indices[(-pair_scores).argsort(kind="stable")]
        rows, class_ids = np.divmod(pair_indices, len(self.classes))

        unclipped_boxes = transform.to_image(predictions[rows, BOX_COLUMNS])
        boxes = transform.clip_boxes(unclipped_boxes)
        kept = (compute_box_area(boxes) > 0).nonzero()[0]  # Other boxes lie in the padding.
        max_count = self.options.max_detections
        groups = np.zeros_like(kept) if self.options.agnostic else class_ids[kept]
        kept = kept[self._apply_nms(unclipped_boxes[kept], groups, transform)]
        truncated |= len(kept) > max_count
        kept = kept[:max_count]
        return Detections(
            boxes=boxes[kept],
            scores=scores.ravel()[pair_indices[kept]],
            class_ids=class_ids[kept],
            anchor_indices=candidates.anchor_indices[rows[kept]],
            transform_indices=np.zeros(len(kept), np.intp),
            transforms=(transform,),
            size=image_size,
            classes=self.classes,
            truncated=truncated,
        )

    def _apply_nms(self, boxes: Floats, groups: Ints, transform: ResizeTransform) -> Ints:
        """Keep one box more than `max_detections`, which shows that the result is truncated."""
        overlap = NmsOverlap(image_size=transform.image_size, diou_exponent=self.diou_exponent)
        return overlap.apply_nms(boxes, groups, self.options.iou, self.options.max_detections + 1)

    def _merge_tiles(self, detections: Detections) -> Detections:
        """Each merged detection keeps the score and the anchor of its highest-scored box."""
        max_count = self.options.max_detections
        max_box_count = min(MAX_NMS_PAIRS + _BOXES_PER_OBJECT * max_count, MAX_MERGED_BOXES)
        truncated = detections.truncated or len(detections) > max_box_count
        detections = detections[(-detections.scores).argsort(kind="stable")[:max_box_count]]
        groups = detections.class_ids * (not self.options.agnostic)
        indices, boxes = merge_tile_boxes(
            detections.boxes,
            detections.scores,
            groups,
            detections.transform_indices,
            np.array([transform.region for transform in detections.transforms]),
        )
        kept = self._apply_nms(boxes, groups[indices], detections.transforms[0])
        truncated |= len(kept) > max_count
        kept = kept[:max_count]
        boxes = detections.transforms[0].clip_boxes(boxes[kept])
        return replace(detections[indices[kept]], boxes=boxes, truncated=truncated)

"""The result of detection in one image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from yolomodel.arrays import Bools, Floats, Ints, Size
from yolomodel.ops.resize import ResizeTransform

if TYPE_CHECKING:
    import supervision

_PER_DETECTION_FIELDS = ("boxes", "scores", "class_ids", "anchor_indices", "transform_indices")


@dataclass(frozen=True, slots=True, kw_only=True)
class Detections:
    """N detections. The pipeline returns them sorted by descending score.

    Indexing selects detections: `detections[detections.scores > 0.5]`, `detections[:3]`.
    """

    boxes: Floats
    """(N, 4) in xyxy format, in pixels of the upright image, clipped to it."""
    scores: Floats
    class_ids: Ints
    anchor_indices: Ints
    """(N,) the anchor that predicted each box, in the grid of its transform's input size."""
    transform_indices: Ints
    """(N,) indices into `transforms`."""
    transforms: tuple[ResizeTransform, ...]
    """One for each model input: the whole image or region first, then its tiles."""
    size: Size
    """The size of the upright image."""
    classes: tuple[str, ...]
    """The model's class names."""
    truncated: bool
    """Whether a limit may have removed detections that pass the thresholds."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | Sequence[int] | Ints | Bools) -> Self:
        indices = np.atleast_1d(np.arange(len(self))[index])
        arrays = {name: getattr(self, name)[indices] for name in _PER_DETECTION_FIELDS}
        return replace(self, **arrays)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the detections of one model in one image, in order, without sorting or NMS."""
        if len({(part.size, part.classes) for part in parts}) != 1:
            raise ValueError("expected one or more Detections with equal image size and classes")
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in _PER_DETECTION_FIELDS
        }
        transform_offsets = np.cumsum([0, *(len(part.transforms) for part in parts[:-1])])
        arrays["transform_indices"] += transform_offsets.repeat([len(part) for part in parts])
        return replace(
            parts[0],
            transforms=tuple(transform for part in parts for transform in part.transforms),
            truncated=any(part.truncated for part in parts),
            **arrays,
        )

    @property
    def rounded_boxes(self) -> Floats:
        """The boxes as `to_dict` reports them."""
        return self.boxes.round(2)

    @property
    def labels(self) -> list[str]:
        """The class name of each detection."""
        return [self.classes[class_id] for class_id in self.class_ids.tolist()]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form: scores rounded to four decimals, and coordinates to two."""
        scores = self.scores.astype(float).round(4).tolist()
        rows = zip(self.class_ids.tolist(), scores, self.rounded_boxes.tolist(), strict=True)
        return {
            "width": self.size[0],
            "height": self.size[1],
            "truncated": self.truncated,
            "detections": [
                {"label": self.classes[class_id], "class_id": class_id, "score": score, "box": box}
                for class_id, score, box in rows
            ],
        }

    def to_supervision(self) -> supervision.Detections:
        """Convert to the result type of the `supervision` package, which must be installed."""
        import supervision

        return supervision.Detections(
            xyxy=self.boxes.astype(np.float32),
            confidence=self.scores.astype(np.float32),
            class_id=self.class_ids.astype(int),
            data={"class_name": np.array(self.labels, str)},
        )

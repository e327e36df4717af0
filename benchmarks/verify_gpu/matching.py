"""Compares two lists of detections of one image, within tolerances."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

type Detection = Mapping[str, Any]
"""The JSON form, with `class_id`, `score` and `box`."""


class VerificationError(Exception):
    """A result is wrong."""


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """The maximum differences between matching detections."""

    score: float
    pixels: float
    min_score: float = 0
    """A detection below this score needs no match, since rounding can move it over a threshold."""


def check_detections(
    actual: Sequence[Detection], expected: Sequence[Detection], tolerance: Tolerance, name: str
) -> None:
    """Raise unless each detection of either list has a match in the other. `name` is the image."""
    for kind, detections, others in (("missing", expected, actual), ("extra", actual, expected)):
        for detection in detections:
            is_required = detection["score"] >= tolerance.min_score
            if is_required and not any(_is_match(detection, other, tolerance) for other in others):
                same_class = [item for item in others if item["class_id"] == detection["class_id"]]
                nearest = min(
                    same_class, key=lambda item: _get_box_distance(detection, item), default=None
                )
                raise VerificationError(f"{name}: {kind} detection {detection}; nearest: {nearest}")


def _is_match(first: Detection, second: Detection, tolerance: Tolerance) -> bool:
    return bool(
        first["class_id"] == second["class_id"]
        and abs(first["score"] - second["score"]) <= tolerance.score
        and _get_box_distance(first, second) <= tolerance.pixels
    )


def _get_box_distance(first: Detection, second: Detection) -> float:
    return float(max(abs(a - b) for a, b in zip(first["box"], second["box"], strict=True)))

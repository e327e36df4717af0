"""The columns of a YOLO label line: a box, and what may follow or replace it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np

from yolomodel.arrays import Floats
from yolomodel.datasets.annotations import Box, compute_bounding_box
from yolomodel.errors import DataError
from yolomodel.io.files import read_text

BOX_VALUE_COUNT = 4
_TRIANGLE_VALUE_COUNT = 6
_SAMPLED_FILE_COUNT = 100
_COORDINATE_TOLERANCE = 0.002


@dataclass(frozen=True, kw_only=True)
class KeypointEvidence:
    """A file whose polygons can be read as a box and keypoints, like most in its dataset."""

    file: Path
    is_likely: bool


def split_fields(line: str) -> list[str]:
    """Split at whitespace or semicolons, where a comma is a decimal mark, or else at commas."""
    fields = line.partition("#")[0].replace(";", " ").split()
    if "," not in line:
        return fields
    if len(fields) == 1:
        return fields[0].replace(",", " ").split()
    return [field.strip(",").replace(",", ".") for field in fields]


def parse_box(values: Sequence[float]) -> tuple[Box, str | None]:
    """Return the box of the values after the class id and, if they are ambiguous, their reading."""
    x, y, width, height, *extra = values
    box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    if not extra:
        return box, None
    if len(extra) == 1:
        return box, "a box and a score or track id"
    if len(values) == _TRIANGLE_VALUE_COUNT and any(value.is_integer() for value in extra):
        return box, "a box, a score and a track id"
    visibility_flags = set(extra[2::3])
    if (
        len(extra) % 3 == 0
        and visibility_flags <= {0, 1, 2}
        and (2 in visibility_flags or not any(extra))
    ):
        return box, "a box and keypoints"
    polygon_box = compute_bounding_box(batched(values[: len(values) // 2 * 2], 2, strict=True))
    if len(values) % 2:
        return polygon_box, "a polygon and a score"
    return polygon_box, "a triangle" if len(values) == _TRIANGLE_VALUE_COUNT else None


def find_undeclared_keypoints(files: Sequence[Path]) -> KeypointEvidence | None:
    """Check a sample of `files` for keypoints without visibility flags, which look like polygons.

    Keypoints have the same column count on every line, and lie in the box that precedes them.
    """
    lines = []
    for file in files[:: 1 + len(files) // _SAMPLED_FILE_COUNT]:
        with suppress(ValueError, DataError):
            for line in read_text(file, warn=lambda _: None).splitlines():
                values = [float(field) for field in split_fields(line)[1:]]
                if len(values) > _TRIANGLE_VALUE_COUNT and len(values) % 2 == 0:
                    lines.append((file, np.reshape(values, (-1, 2))))
    matches = [(file, pairs) for file, pairs in lines if _could_be_keypoints(pairs)]
    if 2 * len(matches) <= len(lines) or len({len(pairs) for _, pairs in lines}) > 1:
        return None
    # A polygon's second vertex is near its others, so it would lie in the box too.
    outside_count = sum(not _is_inside_box(pairs[1], pairs) for _, pairs in matches)
    return KeypointEvidence(file=matches[0][0], is_likely=2 * outside_count > len(matches))


def _could_be_keypoints(pairs: Floats) -> bool:
    """`pairs` (N, 2) are a center, a size and keypoints, of which hidden ones are at 0, 0."""
    is_oriented_box = len(pairs) == 4 and np.allclose(
        pairs[0] + pairs[2], pairs[1] + pairs[3], atol=_COORDINATE_TOLERANCE
    )
    return not is_oriented_box and _is_inside_box(pairs[2:][pairs[2:].any(axis=1)], pairs)


def _is_inside_box(points: Floats, pairs: Floats) -> bool:
    return bool((np.abs(points - pairs[0]) <= pairs[1] / 2 + _COORDINATE_TOLERANCE).all())

"""One validated image and its boxes."""

from dataclasses import dataclass
from pathlib import Path

from yolomodel.arrays import Bools, Floats, Ints, Size


@dataclass(frozen=True, slots=True, kw_only=True)
class Sample:
    """An image and its N objects. A background image has none."""

    path: Path
    size: Size
    """The size of the upright image."""
    boxes: Floats
    """(N, 4) in xyxy format, in pixels of the upright image, clipped to it."""
    class_ids: Ints
    difficult: Bools
    """Pascal VOC's flag: trained on, but neither required nor penalized in scoring."""
    crowd: Bools
    """COCO's flag for a box around many objects: not trained on, and ignored in scoring."""
    declared_splits: frozenset[str] = frozenset()
    """The splits that the dataset's files put it in. `Dataset.assign_splits` selects one."""
    digest: bytes = b""
    """The SHA-256 of the image file."""

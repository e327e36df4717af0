"""What the reader of a format returns: annotations that have not been validated."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from yolomodel.arrays import Size
from yolomodel.datasets.issues import IssueLog
from yolomodel.errors import DataError
from yolomodel.io.files import read_text

type Box = tuple[float, float, float, float]
type Point = tuple[float, float]


@dataclass(slots=True, kw_only=True)
class Annotation:
    """One object."""

    class_name: str | None
    """None for a class id that has no name."""
    box: Box
    """In xyxy format."""
    location: str
    """Its position in the label file, such as `line 3`."""
    difficult: bool = False
    crowd: bool = False


@dataclass(slots=True, kw_only=True)
class ImageRecord:
    """The annotations of one image."""

    image: Path
    label_file: Path
    annotations: list[Annotation]
    splits: frozenset[str] = frozenset()
    stated_size: Size | None = None
    """The image size according to the label file."""
    is_normalized: bool = False
    """Whether boxes are in fractions of the image size rather than in pixels."""


@dataclass(kw_only=True)
class ParsedLabels:
    """All the labels of a dataset that are in one format."""

    has_file_per_image: bool
    """If so, an image without a label file is a background image."""
    classes: list[str] = field(default_factory=list)
    records: list[ImageRecord] = field(default_factory=list)
    category_ids: dict[str, int] | None = None
    """COCO's id for each class name."""
    skipped_images: set[Path] = field(default_factory=set)
    """Images whose labels are unusable, and which must not become background images."""
    issues: IssueLog = field(default_factory=IssueLog)

    def read_text(self, file: Path) -> str:
        return read_reported_text(file, self.issues)

    def add_annotated_classes(self) -> None:
        """Append, in sorted order, the annotations' class names that `classes` lacks."""
        names = {item.class_name for record in self.records for item in record.annotations}
        self.classes += sorted(name for name in names.difference(self.classes) if name)

    def skip_image(self, image: Path | None, label_file: Path, reason: object) -> None:
        self.issues.report("unreadable labels, image skipped", label_file, reason)
        if image:
            self.skipped_images.add(image)


def read_reported_text(file: Path, issues: IssueLog) -> str:
    """Read a text file, and report an issue if its encoding is a guess."""
    return read_text(file, lambda warning: issues.report("ambiguous encoding", file, warning))


@contextmanager
def translate_schema_errors(file: Path, format_name: str) -> Iterator[None]:
    """Raise a `DataError` that names the first invalid field in place of a `ValidationError`."""
    try:
        yield
    except ValidationError as error:
        first_error = error.errors()[0]
        field_path = ".".join(map(str, first_error["loc"]))
        reason = f"{field_path} {first_error['msg']}".strip()
        raise DataError(f"{file} is not valid {format_name}: {reason}") from error


def compute_bounding_box(points: Iterable[Sequence[float]]) -> Box:
    xs, ys = zip(*points, strict=True)
    if any(map(math.isnan, (*xs, *ys))):  # `min` and `max` would ignore them.
        return (math.nan,) * 4
    return min(xs), min(ys), max(xs), max(ys)


def rotate_box(box: Box, degrees: float, origin: Point) -> Box:
    """Return the bounding box of `box` after a clockwise rotation around `origin`."""
    if not degrees:
        return box
    rotation = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    center = complex(*origin)
    corners = [(complex(x, y) - center) * rotation + center for x in box[::2] for y in box[1::2]]
    return compute_bounding_box((corner.real, corner.imag) for corner in corners)

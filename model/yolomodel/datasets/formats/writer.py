"""The base class of label writers, which stores the images and protects existing files."""

import shutil
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Self

from yolomodel.arrays import Floats, Ints, Size
from yolomodel.datasets.annotations import Box
from yolomodel.datasets.file_index import filter_images
from yolomodel.errors import DataError
from yolomodel.io.files import list_files, normalize_path_name
from yolomodel.io.image import SUFFIXES

_IMAGE_DIRECTORY_NAME = "images"
_LABEL_SUFFIXES = (".txt", ".xml", ".json", ".yaml", ".yml", ".names", ".data")


@dataclass(frozen=True, slots=True, kw_only=True)
class ScoredBox:
    box: Box
    """In xyxy format, in pixels of the upright image."""
    class_id: int
    score: float


class LabelWriter(ABC):
    """Writes images and their boxes as a dataset. It never overwrites a file."""

    def __init__(
        self, output_directory: Path, classes: Sequence[str], category_ids: Sequence[int] | None
    ) -> None:
        self.output_directory = output_directory.resolve()
        self.classes = tuple(classes)
        self.category_ids = tuple(category_ids or range(1, len(classes) + 1))
        files = list_files(self.output_directory)
        for file in files:
            if file.suffix.lower() in _LABEL_SUFFIXES and file.stem.lower() != "readme":
                raise DataError(
                    f"{output_directory} already has label files, such as {file.name}, which are "
                    "never overwritten: choose another output directory"
                )
        self.output_directory.mkdir(parents=True, exist_ok=True)
        self._stem_counts = Counter(map(_get_stem_key, filter_images(files)))
        self._added_paths: set[Path] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def add(
        self,
        image_path: Path,
        *,
        size: Size,
        boxes: Floats,
        class_ids: Ints,
        scores: Floats,
        image_data: bytes | None = None,
    ) -> None:
        """Add an image, which is copied unless it is already in the output directory.

        Args:
            image_path: The image file, or only a name for it if `image_data` is provided.
            size: The size of the upright image.
            boxes: (N, 4) in xyxy format, in pixels of the upright image. Empty ones are skipped.
            class_ids: (N,).
            scores: (N,). Only COCO and Label Studio store them.
            image_data: The encoded image, if it is not a file.
        """
        if image_data is None:
            image_path = image_path.parent.resolve() / image_path.name
            if image_path in self._added_paths:
                return
            self._added_paths.add(image_path)
        if image_data is not None or not image_path.is_relative_to(self.output_directory):
            image_path = self._store_image(image_path, image_data)
        rows = zip(boxes.tolist(), class_ids.tolist(), scores.tolist(), strict=True)
        scored_boxes = [
            ScoredBox(box=(x1, y1, x2, y2), class_id=class_id, score=round(score, 4))
            for (x1, y1, x2, y2), class_id, score in rows
            if x1 < x2 and y1 < y2
        ]
        self._write_labels(image_path.relative_to(self.output_directory), size, scored_boxes)

    def close(self) -> None:
        """Write the files that describe the whole dataset, if any image was added."""
        if self._added_paths:
            self._write_index()
            self._added_paths.clear()

    @abstractmethod
    def _write_labels(self, image: Path, size: Size, boxes: Sequence[ScoredBox]) -> None:
        """Write or record the labels of `image`, which is relative to the output directory."""

    def _write_index(self) -> None:  # noqa: B027
        """Write the format's files for the whole dataset, if it has any."""

    def _get_label_path(self, image: Path, label_directory_name: str, suffix: str) -> Path:
        """Return the path of an image's own label file, relative to the output directory."""
        has_unique_stem = self._stem_counts[_get_stem_key(self.output_directory / image)] <= 1
        label_path = image.with_name((image.stem if has_unique_stem else image.name) + suffix)
        if image.parts[0] == _IMAGE_DIRECTORY_NAME:
            return Path(label_directory_name, *label_path.parts[1:])
        return label_path

    def _create_file(self, relative_path: Path | str, text: str) -> None:
        path = self.output_directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)

    def _store_image(self, source: Path, image_data: bytes | None) -> Path:
        """Copy an image to `images/`, under a stem that no other image there has."""
        # Readers list images by suffix, while the decoder goes by content.
        has_image_suffix = source.suffix.lower() in SUFFIXES
        stem = (source.stem if has_image_suffix else source.name).lstrip(".").replace("\\", "_")
        suffix = source.suffix if has_image_suffix else ".jpg"
        directory = self.output_directory / _IMAGE_DIRECTORY_NAME
        names = (f"{stem}-{number}{suffix}" if number > 1 else stem + suffix for number in count(1))
        paths = (directory / name for name in names)
        destination = next(path for path in paths if not self._stem_counts[_get_stem_key(path)])
        self._stem_counts[_get_stem_key(destination)] += 1
        self._added_paths.add(destination)
        directory.mkdir(exist_ok=True)
        if image_data is None:
            shutil.copyfile(source, destination)
        else:
            destination.write_bytes(image_data)
        return destination


def _get_stem_key(image: Path) -> tuple[Path, str]:
    return image.parent, normalize_path_name(image.stem)

"""An index of a dataset's files, which resolves the image names in its label files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from yolomodel.datasets.split_names import (
    contains_split_name,
    parse_sibling_split_names,
    parse_split_name,
)
from yolomodel.io.files import normalize_path_name
from yolomodel.io.image import SUFFIXES

# Pascal VOC's masks have the same stems as its images.
_MASK_DIRECTORY_NAMES = ("SegmentationClass", "SegmentationObject")
_LABEL_DIRECTORY_NAMES = ("labels", "annotations")
_IMAGE_DIRECTORY_NAMES = ("images", "jpegimages")
# A directory with a smaller fraction of images is a label directory with a few stray images.
_MIN_IMAGE_FRACTION = 0.25
# Label Studio prefixes the names of uploaded files.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")

type PathKey = tuple[str, ...]


def normalize_path(path: Path) -> PathKey:
    """Return a key that is equal for paths that Windows or macOS treat as the same."""
    return tuple(normalize_path_name(os.path.normpath(path)).split(os.sep))  # noqa: PTH206


def filter_images(files: Sequence[Path]) -> list[Path]:
    return [
        file
        for file in files
        if file.suffix.lower() in SUFFIXES and file.parent.name not in _MASK_DIRECTORY_NAMES
    ]


class FileIndex:
    """The files of a dataset. All paths are absolute."""

    def __init__(self, root: Path, files: Sequence[Path]) -> None:
        self.root = root
        self.files = files
        self.images = filter_images(files)
        self.images_by_directory: dict[Path, list[Path]] = {}
        self._images_by_stem: dict[str, list[Path]] = defaultdict(list)
        self._images_by_location: dict[tuple[PathKey, str], list[Path]] = defaultdict(list)
        self._directories_by_suffix: dict[PathKey, list[PathKey]] = defaultdict(list)
        for image in self.images:
            self.images_by_directory.setdefault(image.parent, []).append(image)
        for directory, images in self.images_by_directory.items():
            directory_key = normalize_path(directory)
            for length in range(1, len(self._get_relative_names(directory)) + 1):
                self._directories_by_suffix[directory_key[-length:]].append(directory_key)
            for image in images:
                stem = _normalize_stem(image.stem)
                self._images_by_stem[stem].append(image)
                self._images_by_location[directory_key, stem].append(image)
        self._index_directory_names()

    def _index_directory_names(self) -> None:
        file_counts = Counter(file.parent for file in self.files)
        self._image_directories_by_name: dict[str, list[PathKey]] = defaultdict(list)
        child_names: dict[PathKey, set[str]] = defaultdict(set)
        for directory, images in self.images_by_directory.items():
            names = self._get_relative_names(directory)
            for depth, name in enumerate(names):
                child_names[names[:depth]].add(name)
                if len(images) >= _MIN_IMAGE_FRACTION * file_counts[directory]:
                    self._image_directories_by_name[name].append(names)

        name_sets = [set(self._get_relative_names(path)) for path in self.images_by_directory]
        self._common_names = set.intersection(*name_sets) if name_sets else set()
        self._splits_by_name: dict[str, str] = {}
        for siblings in child_names.values():
            self._splits_by_name |= parse_sibling_split_names(siblings)
        self._split_cache: dict[Path, str | None] = {}
        self.directory_splits = set(map(self.infer_split, self.images_by_directory))
        """The split of every image directory. None stands for those in no split."""

    def filter_by_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def infer_split(self, directory: Path) -> str | None:
        """Return the split that the outermost directory name denotes.

        Names that every image has in its path come last, so `test_data/train` is `train`.
        """
        if directory not in self._split_cache:
            names = self._get_relative_names(directory)
            ordered = [*(name for name in names if name not in self._common_names), *names[::-1]]
            splits = (self._splits_by_name.get(name) or parse_split_name(name) for name in ordered)
            self._split_cache[directory] = next(filter(None, splits), None)
        return self._split_cache[directory]

    def has_ambiguous_name(self, directory: Path) -> bool:
        """Whether a directory is in no split despite a name such as `test_tube` in its path."""
        names = set(self._get_relative_names(directory)) - self._common_names
        return not self.infer_split(directory) and any(map(contains_split_name, names))

    def find_image(self, name: str, directory: Path) -> Path | None:
        """Return the image that a label file in `directory` refers to, unless it is ambiguous.

        Args:
            name: A stem, a file name or a path, possibly of another machine.
            directory: An absolute path, which need not exist.
        """
        *parents, filename = name.replace("\\", "/").split("/")
        stem, suffix = os.path.splitext(filename)  # noqa: PTH122
        stems = [stem, filename] if suffix.lower() in SUFFIXES else [filename]
        for candidate_stem in (*stems, _UPLOAD_PREFIX.sub("", stems[0])):
            stem_key = _normalize_stem(candidate_stem)
            if stem_key not in self._images_by_stem:
                continue
            for directory_key in self._list_expected_directories(parents, directory):
                if images := self._images_by_location.get((directory_key, stem_key)):
                    return max(images, key=lambda image: filename in (image.name, image.stem))
            return self._select_image(self._images_by_stem[stem_key], parents, filename, directory)
        return None

    def _list_expected_directories(self, parents: list[str], directory: Path) -> Iterator[PathKey]:
        """Yield the directories where conventions put the image, in order of precedence."""
        if parents:
            relative_path = "/".join([*parents, ""])
            for base in (directory, *takewhile(self._contains_path, directory.parents)):
                yield normalize_path(base / relative_path)
            names = tuple(map(normalize_path_name, parents))
            matches = (
                self._directories_by_suffix.get(names[start:]) for start in range(len(names))
            )
            longest_matches = next(filter(None, matches), ())
            if len(longest_matches) == 1:
                yield from longest_matches
            return
        key = normalize_path(directory)
        for depth in reversed(range(len(key))):
            if key[depth] in _LABEL_DIRECTORY_NAMES:
                for image_directory_name in _IMAGE_DIRECTORY_NAMES:
                    yield (*key[:depth], image_directory_name, *key[depth + 1 :])
                break
        yield key

    def _select_image(
        self, images: list[Path], parents: list[str], filename: str, directory: Path
    ) -> Path | None:
        """Return the image whose path best matches the reference, among those with its stem."""
        split = self.infer_split(directory)
        if not parents and split and split in self.directory_splits:
            # Each split may number its images from 1, so the same stem elsewhere is another image.
            images = [image for image in images if self.infer_split(image.parent) in (split, None)]
        hints = {*map(normalize_path_name, parents), *self._get_relative_names(directory)}
        images = [image for image in images if not self._is_in_sibling_directory(image, hints)]
        if len(images) < 2:
            return images[0] if images else None

        def compute_similarity(image: Path) -> tuple[int, ...]:
            return (
                _count_common_suffix(image.parts, [*parents, filename]),
                self.infer_split(image.parent) == split,
                len(set(image.parent.parts).intersection(directory.parts)),
                _count_common_suffix(image.parent.parts, directory.parts),
                "images" in image.parent.name.lower(),
            )

        best, second, *_ = sorted(images, key=compute_similarity, reverse=True)
        similarity = compute_similarity(best)
        is_tie = best.parent != second.parent and similarity == compute_similarity(second)
        names_other_directory = bool(parents) and similarity[0] < 2
        return None if is_tie and names_other_directory else best

    def _is_in_sibling_directory(self, image: Path, hints: set[str]) -> bool:
        """Whether the hints name a sibling of the image's directory, as `cam1` does for `cam2`."""
        names = self._get_relative_names(image.parent)
        matched_hints = hints.intersection(names)
        return any(
            len(other_names) == len(names) and matched_hints.issubset(other_names)
            for hint in hints - matched_hints
            for other_names in self._image_directories_by_name.get(hint, ())
        )

    def _contains_path(self, path: Path) -> bool:
        return path.parts[: len(self.root.parts)] == self.root.parts

    def _get_relative_names(self, directory: Path) -> PathKey:
        """Return the normalized names in a directory's path that it does not share with `root`."""
        pairs = zip(directory.parts, self.root.parts, strict=False)
        shared_count = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        return tuple(map(normalize_path_name, directory.parts[shared_count:]))


def _normalize_stem(stem: str) -> str:
    return normalize_path_name(unquote(stem))


def _count_common_suffix(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = zip(reversed(first), reversed(second), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

"""Determines the splits that a dataset declares for each image.

In order of precedence: manifests, split lists, label files, then the names of directories.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from yolomodel.datasets.annotations import ImageRecord, read_reported_text
from yolomodel.datasets.file_index import FileIndex
from yolomodel.datasets.issues import IssueLog
from yolomodel.datasets.layout import Layout
from yolomodel.datasets.split_names import (
    TRAINING_SPLITS,
    contains_split_name,
    parse_sibling_split_names,
    parse_split_list_name,
)
from yolomodel.errors import DataError

# Pascal VOC has lists with the same names for its other tasks.
_OTHER_TASK_DIRECTORIES = ("Layout", "Segmentation", "Action")
# PaddleDetection follows each image with its label file.
_LABEL_FILE_COLUMN = re.compile(r"\s+\S+\.xml$")

type SplitMembers = dict[str, set[Path]]
"""The images of each split. No split is empty."""


class SplitDeclarations:
    """The splits that a dataset's manifests and list files define."""

    def __init__(self, layout: Layout, issues: IssueLog) -> None:
        self._layout = layout
        self._index = layout.index
        self._issues = issues
        self._manifest_members = self._collect_members(self._list_manifest_sources())
        self._list_members = self._collect_members(self._list_split_files())
        self._remove_training_images_from_test()
        if not self.members:
            self._report_unread_lists()

    @property
    def members(self) -> SplitMembers:
        return self._list_members | self._manifest_members

    def is_in_scope(self, image: Path) -> bool:
        """Whether an image is part of the dataset, which a manifest's `path` may restrict."""
        manifests = self._layout.manifests
        return (
            not self._manifest_members
            or any(image in images for images in self._manifest_members.values())
            or any(image.is_relative_to(manifest.base_directory) for manifest in manifests)
        )

    def apply(self, records: Sequence[ImageRecord], classes: Collection[str]) -> None:
        """Set the `splits` of each record."""
        declared_names = set(self.members)
        if "train" in declared_names:
            declared_names.add("trainval")
        # In a dataset that is sorted by class, `train/` is one of the classes.
        is_train_a_class = self._index.directory_splits == {"train", None} and any(
            name.lower() == "train" for name in classes
        )
        ambiguous_directories = set()
        for record in records:
            splits = _find_splits(self._manifest_members, record.image)
            splits = splits or _find_splits(self._list_members, record.image)
            if not splits:
                inferred = () if is_train_a_class else _infer_splits(self._index, record)
                splits = (record.splits or frozenset(inferred)) - declared_names
            if not splits and self._index.has_ambiguous_name(record.image.parent):
                ambiguous_directories.add(record.image.parent)
            record.splits = splits
        for directory in sorted(ambiguous_directories):
            detail = "if it is a split, name it train, val or test"
            self._issues.report("directory name not read as a split", directory, detail)
        self._check_test_split_is_separate(records)

    def _remove_training_images_from_test(self) -> None:
        """A manifest whose `test` contains all of `train` only repeats a path, to fill the key."""
        members = self._manifest_members
        if "train" in members and members["train"] <= members.get("test", set()):
            members["test"] -= members["train"] | members.get("val", set())
            detail = f"{len(members['test'])} images outside train and val remain in test"
            self._issues.report("test split contains the training split", self._index.root, detail)
            if not members["test"]:
                del members["test"]

    def _report_unread_lists(self) -> None:
        """Report files such as `pets_train.txt` and `pets_val.txt`, which no manifest names."""
        files = {
            file.stem: file
            for file in self._index.filter_by_suffix(".txt")
            if contains_split_name(file.stem)
            and not parse_split_list_name(file)
            and not self._index.find_image(file.stem, file.parent)
        }
        for stem in sorted(parse_sibling_split_names(files)):
            detail = "if it lists a split, name it train.txt, val.txt or test.txt"
            self._issues.report("file name not read as a split", files[stem], detail)

    def _check_test_split_is_separate(self, records: Sequence[ImageRecord]) -> None:
        split_names = {split for record in records for split in record.splits}
        for resolved in self._layout.manifests:
            has_test = "test" in resolved.manifest.split_paths
            if records and has_test and split_names.isdisjoint({*TRAINING_SPLITS, "test"}):
                raise DataError(
                    f"the `train` and `test` paths in {resolved.manifest.file} match no images, "
                    "so the two splits cannot be distinguished: correct the paths"
                )

    def _list_manifest_sources(self) -> Iterator[tuple[str, Path]]:
        for resolved in self._layout.manifests:
            for split, sources in resolved.split_sources.items():
                for source in sources:
                    yield self._override_split(split, resolved.manifest.file), source

    def _list_split_files(self) -> Iterator[tuple[str, Path]]:
        manifest_sources = {source for _, source in self._list_manifest_sources()}
        for file in self._index.filter_by_suffix(".txt"):
            if not (split := parse_split_list_name(file)) or file in manifest_sources:
                continue
            is_label_file = self._index.find_image(file.stem, file.parent) is not None
            if is_label_file or file.parent.name in _OTHER_TASK_DIRECTORIES:
                continue
            if (split := self._override_split(split, file)) not in self._manifest_members:
                yield split, file

    def _override_split(self, split: str, declaring_file: Path) -> str:
        """CVAT calls every export `train`, so in `val/train.txt` the directory decides."""
        directory_split = self._index.infer_split(declaring_file.parent)
        has_other_splits = len(self._index.directory_splits) > 1
        if split == "train" and directory_split in ("val", "test") and has_other_splits:
            return directory_split or split
        return split

    def _collect_members(self, sources: Iterator[tuple[str, Path]]) -> SplitMembers:
        members: SplitMembers = defaultdict(set)
        for split, source in sources:
            if source.is_file():
                images = list(self._read_image_list(source))
            else:
                images = [
                    image
                    for directory, directory_images in self._index.images_by_directory.items()
                    if directory.is_relative_to(source)
                    for image in directory_images
                ]
            if images:
                members[split].update(images)
            else:
                self._issues.report("split without images", source, split)
        return dict(members)

    def _read_image_list(self, file: Path) -> Iterator[Path]:
        for line in read_reported_text(file, self._issues).splitlines():
            name = _LABEL_FILE_COLUMN.sub("", line.strip()).strip('"')
            if image := self._index.find_image(name, file.parent):
                yield image
            elif name and not name.startswith("#"):
                self._issues.report("missing image", file, name)


def _find_splits(members: SplitMembers, image: Path) -> frozenset[str]:
    return frozenset(split for split, images in members.items() if image in images)


def _infer_splits(index: FileIndex, record: ImageRecord) -> tuple[str, ...]:
    split = index.infer_split(record.label_file.parent) or index.infer_split(record.image.parent)
    return (split,) if split else ()

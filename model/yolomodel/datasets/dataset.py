"""A validated dataset, and the assignment of its images to splits."""

import logging
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from yolomodel.datasets.issues import Issue, format_issues
from yolomodel.datasets.sample import Sample
from yolomodel.datasets.split_names import SPLIT_ALIASES, TRAINING_SPLITS
from yolomodel.errors import DataError

logger = logging.getLogger(__name__)

SPLIT_NAMES = ("train", "val", "test")
# Changing these changes the validation images of existing runs.
_MAX_HELD_OUT_COUNT = 250
_HOLD_OUT_SEED = 0


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """The result of `read_dataset`."""

    root: Path
    format: str
    classes: tuple[str, ...]
    samples: list[Sample]
    """Sorted by path."""
    issues: list[Issue] = field(default_factory=list)
    category_ids: tuple[int, ...] | None = None
    """The id of each class in the COCO JSON files. None for other formats."""

    @property
    def declared_split_names(self) -> list[str]:
        """The splits that the dataset's own files define."""
        return sorted({name for sample in self.samples for name in sample.declared_splits})

    def log_issues(self) -> None:
        """Log the count of each kind of issue, and its first few files."""
        for line in format_issues(self.issues, max_examples=5):
            logger.warning("%s", line)

    def assign_splits(self, train_split: str | None = None) -> dict[str, list[Sample]]:
        """Return the disjoint `train`, `val` and `test` samples, any of which may be empty.

        An image that is declared in several splits goes to `test` first, then to `train`, except
        that a `val` which is a proper subset of `train` is removed from it. If `val` is then empty,
        a seeded tenth of the training images is held out for it.

        Args:
            train_split: The split to train on, such as `trainval` or `all`.
        """
        test = self._get_declared_samples("test")
        train = self._get_training_candidates(train_split)
        train = _exclude_samples(train, test)
        val = _exclude_samples(self._get_declared_samples("val"), [*train, *test])
        if not val:
            labeled = [sample for sample in train if len(sample.boxes)]
            held_out_count = min(max(1, len(train) // 10), _MAX_HELD_OUT_COUNT, len(labeled))
            val = random.Random(_HOLD_OUT_SEED).sample(labeled, held_out_count)
            train = _exclude_samples(train, val)
        return {"train": train, "val": val, "test": test}

    def get_split(self, name: str) -> list[Sample]:
        """Return a split of `assign_splits`, the declared `trainval`, or `all` the samples."""
        name = self._resolve_split_name(name)
        if name == "all":
            return self.samples
        samples = self.assign_splits().get(name, self._get_declared_samples(name))
        if not samples:
            raise DataError(f"split {name!r} of {self.root} has no images of its own")
        return samples

    def get_training_splits(
        self, train_split: str | None = None
    ) -> tuple[list[Sample], list[Sample]]:
        """Return the `train` and `val` of `assign_splits`, or raise if either has no boxes."""
        splits = self.assign_splits(train_split)
        for name in ("train", "val"):
            if not any(len(sample.boxes) for sample in splits[name]):
                raise DataError(
                    f"split {name!r} of {self.root} has no boxes: training needs labeled images "
                    "outside the test split, both to train on and to validate on"
                )
        return splits["train"], splits["val"]

    def find_untrained_classes(self, train: Sequence[Sample]) -> Iterator[Issue]:
        """Yield an issue for each class that has no box in `train`."""
        kind = "class in no training image, not learned"
        seen_ids = {class_id for sample in train for class_id in sample.class_ids.tolist()}
        for sample in self.samples:
            for class_id in sorted(set(sample.class_ids.tolist()) - seen_ids):
                seen_ids.add(class_id)
                split = " and ".join(sorted(sample.declared_splits)) or "none"
                detail = f"it shows {self.classes[class_id]!r}, and its split is {split}"
                yield Issue(kind=kind, path=sample.path, detail=detail)
        for class_id, name in enumerate(self.classes):
            if class_id not in seen_ids:
                yield Issue(kind=kind, path=self.root, detail=f"no image shows {name!r}")

    def _resolve_split_name(self, name: str) -> str:
        name = SPLIT_ALIASES.get(name.lower(), name)
        valid_names = [*sorted({"train", "val", *self.declared_split_names}), "all"]
        if name not in valid_names:
            raise DataError(
                f"{self.root} has no split {name!r}: expected one of {', '.join(valid_names)}"
            )
        return name

    def _get_declared_samples(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if name in sample.declared_splits]

    def _get_training_candidates(self, train_split: str | None) -> list[Sample]:
        if train_split:
            name = self._resolve_split_name(train_split)
            return self._get_declared_samples(name) or self.get_split(name)
        val = self._get_declared_samples("val")
        if TRAINING_SPLITS.isdisjoint(self.declared_split_names):
            return _exclude_samples(self.samples, val)
        train = [
            sample
            for sample in self.samples
            if "train" in sample.declared_splits or sample.declared_splits == {"trainval"}
        ]
        is_val_inside_train = len(val) < len(train) and not _exclude_samples(val, train)
        return _exclude_samples(train, val) if is_val_inside_train else train


def _exclude_samples(samples: Sequence[Sample], excluded: Sequence[Sample]) -> list[Sample]:
    excluded_paths = {sample.path for sample in excluded}
    return [sample for sample in samples if sample.path not in excluded_paths]

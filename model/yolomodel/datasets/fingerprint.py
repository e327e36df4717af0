"""A fingerprint of the data that a run trains on. It is independent of file names and formats."""

import base64
import hashlib
import json
from collections.abc import Iterable, Sequence

from pydantic import BaseModel, Field

from yolomodel.datasets.sample import Sample

# Six bytes are eight characters of base64. Among a million training images, another image is
# mistaken for one of them with a probability of 4e-9.
_IMAGE_KEY_BYTES = 6
_IMAGE_KEY_LENGTH = 8


class DatasetFingerprint(BaseModel, frozen=True):
    """Stored in checkpoints, so its keys and hashes are part of the file format."""

    classes: tuple[str, ...]
    train_images: str = Field(repr=False)
    """The concatenated, truncated hashes of the image files."""
    val_images: str = Field(repr=False)
    label_digests: tuple[str, ...] = Field(repr=False)
    """For each class, a hash of its boxes in both splits."""

    def describe_changes(self, current: DatasetFingerprint) -> list[str]:
        """Return a description of each difference in `current`."""
        changes = []
        if self.classes != current.classes:
            changes.append(f"the classes were {list(self.classes)}, now {list(current.classes)}")
        for split, before, after in (
            ("training", _split_keys(self.train_images), _split_keys(current.train_images)),
            ("validation", _split_keys(self.val_images), _split_keys(current.val_images)),
        ):
            if before != after:
                counts = f"{len(after - before)} added, {len(before - after)} removed"
                changes.append(f"the {split} images changed ({counts})")
        if changes:  # These also change the label digests.
            return changes
        digests = zip(self.classes, self.label_digests, current.label_digests, strict=True)
        changed_classes = [repr(name) for name, before, after in digests if before != after]
        return [f"the labels of {', '.join(changed_classes)} changed"] if changed_classes else []


def compute_fingerprint(
    classes: Sequence[str], train: Sequence[Sample], val: Sequence[Sample]
) -> DatasetFingerprint:
    rows_by_class: list[list[str]] = [[] for _ in classes]
    for sample in (*train, *val):
        image_key = _encode_image_key(sample)
        columns = (sample.class_ids, sample.boxes, sample.crowd, sample.difficult)
        for class_id, box, *flags in zip(*(column.tolist() for column in columns), strict=True):
            rounded_box = [round(10 * value) for value in box]
            rows_by_class[class_id].append(json.dumps([image_key, rounded_box, *flags]))
    return DatasetFingerprint(
        classes=tuple(classes),
        train_images="".join(sorted(map(_encode_image_key, train))),
        val_images="".join(sorted(map(_encode_image_key, val))),
        label_digests=tuple(
            hashlib.sha256("".join(sorted(rows)).encode()).hexdigest() for rows in rows_by_class
        ),
    )


def find_trained_samples(samples: Iterable[Sample], train_images: str | None) -> list[Sample]:
    """Return the samples whose image files are among a fingerprint's `train_images`."""
    trained_keys = _split_keys(train_images or "")
    return [sample for sample in samples if _encode_image_key(sample) in trained_keys]


def merge_train_images(first: str, second: str) -> str:
    """Return the union of two fingerprints' `train_images`."""
    return "".join(sorted(_split_keys(first) | _split_keys(second)))


def _encode_image_key(sample: Sample) -> str:
    return base64.b64encode(sample.digest[:_IMAGE_KEY_BYTES]).decode()


def _split_keys(keys: str) -> set[str]:
    starts = range(0, len(keys), _IMAGE_KEY_LENGTH)
    return {keys[start : start + _IMAGE_KEY_LENGTH] for start in starts}

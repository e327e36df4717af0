"""The choice of images to score and to tune on. Trained-on images never count as held out."""

import logging
from dataclasses import dataclass, replace

from yolomodel.datasets import Dataset, Sample
from yolomodel.datasets.fingerprint import find_trained_samples
from yolomodel.datasets.split_names import SPLIT_ALIASES, TRAINING_SPLITS
from yolomodel.errors import DataError
from yolomodel.metadata import ModelMetadata

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Selection:
    split: str
    samples: list[Sample]
    trained_image_count: int
    """How many of `samples` the model is known to have trained on."""


def select_samples(dataset: Dataset, metadata: ModelMetadata, split: str | None) -> Selection:
    """Select `split`: by default the dataset's `test`, else its `val`, else all images.

    The images that the model trained on are removed, unless `split` is train, trainval or all.
    """
    declared_names = dataset.declared_split_names
    name = split or next((name for name in ("test", "val") if name in declared_names), "all")
    name = SPLIT_ALIASES.get(name.lower(), name)
    samples = dataset.get_split(name)
    trained_paths = {sample.path for sample in find_trained_samples(samples, metadata.train_images)}
    if split and name in {*TRAINING_SPLITS, "all"}:
        if trained_paths:
            logger.warning(
                "the model trained on %d of these %d images, so the scores are optimistic",
                len(trained_paths),
                len(samples),
            )
        return Selection(split=name, samples=samples, trained_image_count=len(trained_paths))
    if name == "all" and metadata.train_images is None:
        logger.warning(
            "the dataset has no val or test split; if the model trained on it, use --split val"
        )
    held_out_samples = [sample for sample in samples if sample.path not in trained_paths]
    if not held_out_samples:
        raise DataError(
            f"the model trained on all {len(samples)} images of the split {name!r}, so none is "
            "held out; `yoloserve eval --split all` scores trained-on images too"
        )
    if trained_paths:
        logger.warning(
            "skipping %d of the %d images of the split %r, because the model trained on them",
            len(trained_paths),
            len(samples),
            name,
        )
    return Selection(split=name, samples=held_out_samples, trained_image_count=0)


def select_tuning_samples(dataset: Dataset, metadata: ModelMetadata) -> list[Sample]:
    """Select the validation images that the model did not train on, and never a test image.

    Without a declared `val` split, those are the images outside `test` for a model that records
    its training images, and otherwise the ones that training would hold out.
    """
    if "val" in dataset.declared_split_names or metadata.train_images is None:
        return select_samples(dataset, metadata, "val").samples
    samples = [sample for sample in dataset.samples if "test" not in sample.declared_splits]
    if not samples:
        raise DataError(f"{dataset.root} has only test images, which are never tuned on")
    return select_samples(replace(dataset, samples=samples), metadata, None).samples

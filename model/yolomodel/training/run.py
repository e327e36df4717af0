"""A training run from start to end: read the dataset, start or resume, train, and export."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from yolomodel.datasets import Dataset, Sample, format_issues, read_dataset
from yolomodel.datasets.box_sizes import describe_small_boxes
from yolomodel.datasets.fingerprint import (
    DatasetFingerprint,
    compute_fingerprint,
    find_trained_samples,
    merge_train_images,
)
from yolomodel.io.files import remove_temporary_files
from yolomodel.model_zoo import RUN_MODEL_FILENAME
from yolomodel.modeling.checkpoint import LAST_FILENAME, Checkpoint
from yolomodel.modeling.network import Model
from yolomodel.training.crops import Crop, select_training_crops
from yolomodel.training.distributed import (
    DistributedContext,
    TrainingDevice,
    initialize_distributed,
)
from yolomodel.training.finalization import finalize_run
from yolomodel.training.initialization import initialize_model
from yolomodel.training.options import TrainingOptions
from yolomodel.training.progress import Progress
from yolomodel.training.run_directory import (
    ISSUES_FILENAME,
    check_directory_is_unused,
    check_run_is_unchanged,
    load_resume_checkpoint,
    lock_directory,
)
from yolomodel.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train(
    dataset_path: Path,
    run_directory: Path,
    options: TrainingOptions | None = None,
    *,
    resume: bool = False,
    device: TrainingDevice = "auto",
) -> Path:
    """Train on a labeled dataset, and return the path of the exported model."""
    options = options or TrainingOptions()
    with initialize_distributed(device) as context:
        is_main = context.is_main_process
        logging.getLogger(__package__).setLevel(logging.NOTSET if is_main else logging.ERROR)
        resumed = context.broadcast(
            load_resume_checkpoint(run_directory, options, resume=resume) if is_main else None
        )
        if resumed:
            options = Progress.model_validate(resumed.progress).options
        dataset = read_dataset(dataset_path)
        train_samples, val_samples = dataset.get_training_splits(options.split)
        dataset.issues.extend(dataset.find_untrained_classes(train_samples))
        if is_main:
            _log_dataset(dataset, train_samples, val_samples)
        crops = select_training_crops(train_samples, options.tile)
        fingerprint = compute_fingerprint(dataset.classes, train_samples, val_samples)
        checkpoint = resumed or _create_checkpoint(
            options, run_directory.resolve().name, dataset, crops, fingerprint, context
        )
        check_run_is_unchanged(
            checkpoint,
            fingerprint=fingerprint,
            classes=dataset.classes,
            image_count=len(crops),
            world_size=context.world_size,
        )
        _warn_about_small_boxes(checkpoint.model, train_samples)
        _warn_about_trained_samples(checkpoint.model, val_samples)
        if not is_main:
            Trainer(checkpoint, run_directory, context).fit(crops, val_samples)
            return run_directory / RUN_MODEL_FILENAME
        with lock_directory(run_directory):
            if resumed is None:  # Another run may have used the directory in the meantime.
                has_checkpoint = (run_directory / LAST_FILENAME).exists()
                check_directory_is_unused(run_directory, resume=resume and not has_checkpoint)
            remove_temporary_files(run_directory)
            if dataset.issues:
                text = "\n".join(format_issues(dataset.issues))
                (run_directory / ISSUES_FILENAME).write_text(text, "utf-8")
            progress = Trainer(checkpoint, run_directory, context).fit(crops, val_samples)
    return finalize_run(run_directory, progress, train_samples, val_samples)


def _log_dataset(
    dataset: Dataset, train_samples: Sequence[Sample], val_samples: Sequence[Sample]
) -> None:
    logger.info(
        "%s: %s, %d classes; of %d images, %d for training and %d for validation",
        *(dataset.root, dataset.format, len(dataset.classes)),
        *(len(dataset.samples), len(train_samples), len(val_samples)),
    )
    dataset.log_issues()


def _create_checkpoint(
    options: TrainingOptions,
    name: str,
    dataset: Dataset,
    crops: Sequence[Crop],
    fingerprint: DatasetFingerprint,
    context: DistributedContext,
) -> Checkpoint:
    """Return the state of a new run before its first step."""
    torch.manual_seed(options.seed)
    model, pretrained_count = initialize_model(options, name, dataset.classes, crops)
    model = replace(
        model,
        tile=options.tile,
        category_ids=dataset.category_ids,
        train_images=merge_train_images(model.train_images or "", fingerprint.train_images),
    )
    schedule = options.resolve_schedule(
        len(crops),
        is_gpu=context.is_gpu,
        world_size=context.world_size,
        has_new_neck=0 < pretrained_count < len(model.network.get_conv_blocks()),
    )
    logger.info(
        "%d epochs of %d %s on %s, with a batch size of %d",
        *(schedule.epochs, len(crops), "images and tiles" if options.tile else "images"),
        *(context.device, schedule.batch_size),
    )
    progress = Progress(
        options=options,
        schedule=schedule,
        pretrained_count=pretrained_count,
        fingerprint=fingerprint,
    )
    return Checkpoint(model, progress=progress.model_dump(mode="json"))


def _warn_about_small_boxes(model: Model, samples: Sequence[Sample]) -> None:
    architecture = model.network.architecture
    cell_size = architecture.get_scales()[-1].stride
    if not model.tile and (warning := describe_small_boxes(samples, architecture.size, cell_size)):
        logger.warning("%s", warning)


def _warn_about_trained_samples(model: Model, val_samples: Sequence[Sample]) -> None:
    if trained_samples := find_trained_samples(val_samples, model.train_images):
        logger.warning(
            "%d of the %d validation images are also training images, of this run or of the "
            "--from run: validation scores are optimistic, and `yoloserve eval` skips these images",
            len(trained_samples),
            len(val_samples),
        )

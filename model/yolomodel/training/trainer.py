"""The training loop: epochs, validation and checkpoints."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import torch
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from yolomodel.datasets import Sample
from yolomodel.errors import TrainingError
from yolomodel.modeling.checkpoint import BEST_FILENAME, LAST_FILENAME, Checkpoint, save_checkpoint
from yolomodel.training import reports
from yolomodel.training.crops import Crop
from yolomodel.training.data_loading import Batch, TrainingBatches
from yolomodel.training.distributed import DistributedContext
from yolomodel.training.progress import EpochMetrics, Progress, track_steps
from yolomodel.training.train_step import TrainStep
from yolomodel.training.validation import Validator

logger = logging.getLogger(__name__)

_VALIDATION_COUNT = 10
# An epoch without validation is saved only if the last checkpoint is this old.
_SAVE_INTERVAL_SECONDS = 20
# Reading the loss synchronizes with the GPU, so it is not checked at every step.
_STEPS_PER_LOSS_CHECK = 20
_PREVIEW_BATCH_COUNT = 2


class Trainer:
    """Trains from a checkpoint to the last epoch of its schedule."""

    def __init__(
        self, checkpoint: Checkpoint, run_directory: Path, context: DistributedContext
    ) -> None:
        self._progress = Progress.model_validate(checkpoint.progress)
        self._schedule = self._progress.schedule
        self._directory = run_directory
        self._context = context
        self._train_step = TrainStep(
            checkpoint.model, self._progress.pretrained_count, self._schedule, context
        )
        if checkpoint.tensors:
            self._train_step.load_state_dict(checkpoint.tensors)
        self._model = self._train_step.ema_model
        self._last_save_time = -math.inf

    def fit(self, crops: Sequence[Crop], val_samples: Sequence[Sample]) -> Progress:
        """Run the remaining epochs, and return the final progress."""
        schedule = self._schedule
        context = self._context
        history = self._progress.history
        dataset = TrainingBatches(crops, self._model, schedule, context.rank)
        validator = Validator(self._model, val_samples, context)
        if context.is_main_process and not history:
            self._save_last_checkpoint()
            for step in range(_PREVIEW_BATCH_COUNT):
                path = self._directory / f"batch-{step + 1}.jpg"
                reports.draw_batch(dataset.make_batch(step), self._model.classes, path)
        dataset.image_cache.preload(context.image_cache_bytes, context.cpu_count)
        steps = range(len(history) * schedule.steps_per_epoch, schedule.step_count)
        batches = dataset.load_batches(
            steps, worker_count=context.loader_worker_count, pin_memory=context.is_gpu
        )
        if context.is_main_process:
            batches = track_steps(batches, steps, schedule.images_per_step)
        with logging_redirect_tqdm(), closing(batches):
            while len(history) < schedule.epochs:
                history.append(self._train_epoch(len(history), batches))
                if context.is_main_process:
                    self._record_epoch(validator)
        return self._progress

    def _train_epoch(self, epoch_index: int, batches: Iterator[Batch]) -> EpochMetrics:
        schedule = self._schedule
        step_count = schedule.steps_per_epoch
        steps = range(epoch_index * step_count, (epoch_index + 1) * step_count)
        start_time = time.monotonic()
        loss_sums = torch.zeros(len(reports.LOSS_COLUMNS), device=self._context.device)
        for step in steps:
            loss_sums += self._train_step.run(next(batches), step)
            is_check_due = (step + 1) % _STEPS_PER_LOSS_CHECK == 0 or step == steps[-1]
            if is_check_due and not loss_sums.isfinite().all():
                raise TrainingError(
                    f"the loss is not finite at step {step + 1}, with a learning rate of "
                    f"{schedule.get_learning_rate(step):.2g}: "
                    "use another output directory and a lower --learning-rate"
                )
        seconds = time.monotonic() - start_time
        return {
            "epoch": epoch_index + 1,
            "seconds": seconds,
            "pictures_per_second": step_count * schedule.images_per_step / seconds,
            "learning_rate": schedule.get_learning_rate(steps[-1]),
            **dict(zip(reports.LOSS_COLUMNS, (loss_sums / step_count).tolist(), strict=True)),
        }

    def _record_epoch(self, validator: Validator) -> None:
        """Validate the last epoch if that is due, and write the checkpoints and reports."""
        history = self._progress.history
        epoch_count = self._schedule.epochs
        remaining_count = epoch_count - len(history)
        row = history[-1]
        summary = f"loss {sum(row[name] for name in reports.LOSS_COLUMNS):.2f}"
        is_validation_due = remaining_count % math.ceil(epoch_count / _VALIDATION_COUNT) == 0
        if is_validation_due:
            self._validate_epoch(validator, row)
            summary += f", AP50 {100 * row['ap50']:.1f}, AP {100 * row['ap']:.1f}"
        if is_validation_due or time.monotonic() - self._last_save_time > _SAVE_INTERVAL_SECONDS:
            self._save_last_checkpoint()
        reports.write_metrics(history, self._directory / "metrics.csv")
        remaining = tqdm.format_interval(remaining_count * row["seconds"])
        logger.info("epoch %d/%d: %s, about %s left", len(history), epoch_count, summary, remaining)

    def _validate_epoch(self, validator: Validator, row: EpochMetrics) -> None:
        scores = validator.compute_scores()
        row |= {name: scores.get_means()[name] for name in ("ap", "ap50")}
        if self._progress.find_best_epoch() is row:
            save_checkpoint(Checkpoint(self._model), self._directory / BEST_FILENAME)
            reports.plot_precision_recall(scores, self._directory / "precision-recall.png")
        reports.plot_curves(self._progress.history, self._directory / "curves.png")

    def _save_last_checkpoint(self) -> None:
        checkpoint = Checkpoint(
            self._model,
            progress=self._progress.model_dump(mode="json"),
            tensors=self._train_step.state_dict(),
        )
        save_checkpoint(checkpoint, self._directory / LAST_FILENAME)
        self._last_save_time = time.monotonic()

"""The progress of a run: as its checkpoint stores it, and as the user sees it."""

import logging
import time
from collections.abc import Generator, Iterable

from pydantic import BaseModel, Field
from tqdm import tqdm

from yolomodel.datasets.fingerprint import DatasetFingerprint
from yolomodel.training.options import Schedule, TrainingOptions

logger = logging.getLogger(__name__)

# The first steps start the loader and compile kernels, so speed estimates exclude them.
_WARMUP_STEPS = 2
_ESTIMATE_DELAY_SECONDS = 15.0
_LOG_INTERVAL_SECONDS = 30.0

type EpochMetrics = dict[str, float]
"""A row of `metrics.csv`. It has `ap` and `ap50` only if the epoch was validated."""


class Progress(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """The JSON that the last checkpoint stores. Its keys are part of the file format."""

    options: TrainingOptions = Field(validation_alias="recipe", serialization_alias="recipe")
    schedule: Schedule
    pretrained_count: int = Field(validation_alias="pretrained", serialization_alias="pretrained")
    """The number of leading convolutions that started from pretrained weights."""
    fingerprint: DatasetFingerprint | None = None
    """None in the runs of earlier releases."""
    history: list[EpochMetrics] = []
    """One row for each finished epoch."""

    def find_best_epoch(self) -> EpochMetrics:
        """Return the row with the highest sum of AP and AP50; in a tie, the latest."""
        return max(reversed(self.history), key=lambda row: row.get("ap", -1) + row.get("ap50", -1))


def track_steps[T](items: Iterable[T], steps: range, images_per_step: int) -> Generator[T]:
    """Yield the item of each step, and report the progress.

    This logs the expected duration once. It then shows a progress bar in a terminal, and logs
    progress lines if standard error is not one.
    """
    start_time = time.monotonic()
    next_log_time = start_time + _ESTIMATE_DELAY_SECONDS
    has_logged_duration = False
    with tqdm(items, "training", steps.stop, initial=steps.start, unit="step", disable=None) as bar:
        for finished_count, item in enumerate(bar):
            now = time.monotonic()
            if finished_count <= _WARMUP_STEPS:
                start_time = now
            elif now >= next_log_time:
                next_log_time = now + _LOG_INTERVAL_SECONDS
                step_seconds = (now - start_time) / (finished_count - _WARMUP_STEPS)
                remaining = tqdm.format_interval(step_seconds * (len(steps) - finished_count))
                rate = f"{images_per_step / step_seconds:.1f} images/s"
                if not has_logged_duration:
                    has_logged_duration = True
                    logger.info(
                        "expected duration: about %s at %s, plus validation", remaining, rate
                    )
                elif bar.disable:
                    step = steps[finished_count]
                    logger.info("step %d/%d: %s, about %s left", step, steps.stop, rate, remaining)
            yield item

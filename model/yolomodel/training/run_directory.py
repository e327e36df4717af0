"""The output directory of a run: locking it, and deciding whether a run may start or resume."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from yolomodel.datasets.fingerprint import DatasetFingerprint
from yolomodel.errors import TrainingError
from yolomodel.modeling.checkpoint import LAST_FILENAME, Checkpoint, load_checkpoint
from yolomodel.training.options import TrainingOptions
from yolomodel.training.progress import Progress

ISSUES_FILENAME = "problems.txt"

# The loader workers of a killed run hold its lock for up to five more seconds.
_LOCK_TIMEOUT_SECONDS = 8


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    try:
        with filelock.FileLock(directory / ".lock", timeout=_LOCK_TIMEOUT_SECONDS):
            yield
    except filelock.Timeout as error:
        raise TrainingError(f"another process is training in {directory}") from error


def check_directory_is_unused(directory: Path, *, resume: bool) -> None:
    """Raise `TrainingError` if a new run in `directory` would overwrite a file."""
    if directory.is_file():
        raise TrainingError(f"{directory} is a file: expected a directory for the run")
    # A run that was killed before its first checkpoint has written only the dataset's issues.
    allowed_names = {ISSUES_FILENAME} if resume else set()
    if any(path.name not in allowed_names for path in directory.glob("[!.]*")):
        advice = f"it has no {LAST_FILENAME} to resume" if resume else "add --resume to continue"
        raise TrainingError(f"{directory} is not empty: {advice}, or choose another directory")


def load_resume_checkpoint(
    directory: Path, options: TrainingOptions, *, resume: bool
) -> Checkpoint | None:
    """Return the checkpoint to resume from, or None if a new run may start in `directory`."""
    if not (resume and (directory / LAST_FILENAME).exists()):
        check_directory_is_unused(directory, resume=resume)
        return None
    checkpoint = load_checkpoint(directory / LAST_FILENAME)
    stored_options = Progress.model_validate(checkpoint.progress).options.model_dump()
    stored_options["loss"] = checkpoint.model.loss
    for name, value in options.model_dump(exclude_defaults=True).items():
        if value != stored_options[name]:
            raise TrainingError(
                f"{directory} started with {name}={stored_options[name]}, not {value}: "
                "resume with the same options, or choose another directory"
            )
    return checkpoint


def check_run_is_unchanged(
    checkpoint: Checkpoint,
    *,
    fingerprint: DatasetFingerprint,
    classes: tuple[str, ...],
    image_count: int,
    world_size: int,
) -> None:
    """Raise `TrainingError` unless the dataset and the process count are those of `checkpoint`."""
    progress = Progress.model_validate(checkpoint.progress)
    changes = progress.fingerprint.describe_changes(fingerprint) if progress.fingerprint else []
    changes = changes or [
        f"the {name} changed from {stored} to {current}"
        for name, stored, current in (
            ("classes", checkpoint.model.classes, classes),
            ("number of training images", progress.schedule.image_count, image_count),
            ("number of processes", progress.schedule.world_size, world_size),
        )
        if stored != current
    ]
    if changes:
        raise TrainingError(
            f"cannot resume: {'; '.join(changes)}. Undo the change, or start a new run "
            "with --from set to this run"
        )

"""The end of a run: export its best checkpoint, tune the thresholds, and write a report."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Final

from yolomodel.calibration.inputs import MIN_IMAGES
from yolomodel.datasets import Sample
from yolomodel.evaluation.analysis import analyze_model
from yolomodel.evaluation.report import write_report
from yolomodel.evaluation.tuning import tune_model
from yolomodel.export import export_model
from yolomodel.metadata import read_model
from yolomodel.model_zoo import RUN_MODEL_FILENAME
from yolomodel.modeling.checkpoint import (
    BEST_FILENAME,
    Checkpoint,
    load_checkpoint,
    save_checkpoint,
)
from yolomodel.training.progress import Progress

logger = logging.getLogger(__name__)

# Tuning and the report use the CPU: ONNX Runtime supports fewer GPUs than PyTorch does.
_EVALUATION_DEVICE: Final = "cpu"
_MIN_USEFUL_AP50 = 0.02
# Rules of thumb, only for naming the likely causes of a run that learned nothing.
_MIN_STEP_COUNT = 300
_MIN_DATASET_SIZE = 50


def finalize_run(
    run_directory: Path,
    progress: Progress,
    train_samples: Sequence[Sample],
    val_samples: Sequence[Sample],
) -> Path:
    """Export, calibrate, tune and evaluate the best checkpoint. Return the path of the model."""
    best_epoch = progress.find_best_epoch()
    logger.info("exporting the best epoch, %d", best_epoch["epoch"])
    model = load_checkpoint(run_directory / BEST_FILENAME).model
    model_path = run_directory / RUN_MODEL_FILENAME
    image_paths = [sample.path for sample in train_samples]
    metadata = export_model(
        model, model_path, image_paths if len(image_paths) >= MIN_IMAGES else []
    )
    if metadata.int8:
        logger.info("%s", metadata.int8.describe())
    if best_epoch["ap50"] < _MIN_USEFUL_AP50:
        logger.warning(
            "the model learned nothing: its best validation AP50 is %.1f. Possible causes:\n- %s",
            100 * best_epoch["ap50"],
            "\n- ".join(_list_failure_causes(run_directory, progress)),
        )
        return model_path

    tuning = tune_model(
        model_path, model_path, val_samples, model.classes, device=_EVALUATION_DEVICE
    )
    logger.info("%s", tuning.describe())
    # The checkpoint stores the thresholds too, so that exporting it again keeps them.
    model = replace(model, thresholds=read_model(model_path)[1].thresholds)
    save_checkpoint(Checkpoint(model), run_directory / BEST_FILENAME)

    analysis = analyze_model(
        model_path,
        val_samples,
        model.classes,
        split="val",
        device=_EVALUATION_DEVICE,
        trial_image_count=0,
    )
    logger.info("validation report: %s", write_report(analysis, run_directory / "report"))
    logger.info("done; next: yoloserve serve %s", shlex.quote(str(model_path)))
    return model_path


def _list_failure_causes(run_directory: Path, progress: Progress) -> Iterator[str]:
    schedule = progress.schedule
    if schedule.step_count < _MIN_STEP_COUNT:
        yield f"the run had only {schedule.step_count} steps: increase --epochs"
    if schedule.image_count < _MIN_DATASET_SIZE:
        yield f"there are only {schedule.image_count} training images: label more"
    if progress.pretrained_count == 0:
        yield "the run started from random weights: use --from"
    if progress.options.learning_rate:
        yield f"--learning-rate {schedule.learning_rate:g} is unsuitable: try the default"
    yield (
        f"the boxes are wrong or too small: see {run_directory / 'batch-1.jpg'}, "
        "and run `yoloserve check` on the dataset"
    )

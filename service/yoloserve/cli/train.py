"""`yoloserve train`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from yolomodel.ops.assignment import LossName
from yoloserve.cli.options import Cfg, Data, ResizeOption, SizeOption, parse_size


def train(
    data: Data,
    run_directory: Annotated[
        Path, typer.Option("--output", "-o", help="A new directory for the run.")
    ],
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            help="A run, a checkpoint, Darknet weights, a published name, or a timm ResNet. "
            "By default, timm/resnet18.a1_in1k.",
        ),
    ] = None,
    cfg: Cfg = None,
    arch: Annotated[
        str | None,
        typer.Option(help="yolov3, yolov3-tiny, yolov3-spp, resnet18, resnet34 or resnet50."),
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(help="By default, chosen from the dataset's size.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted run.")] = False,
    size: SizeOption = None,
    resize: ResizeOption = None,
    tile: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Also train on tiles of N pixels a side, for small objects in large images. "
            "The model is then served with the same tiles.",
        ),
    ] = None,
    split: Annotated[str | None, typer.Option(help="The split to train on.")] = None,
    batch_size: Annotated[
        int | None, typer.Option("--batch", help="The batch size per process.")
    ] = None,
    learning_rate: Annotated[float | None, typer.Option(help="AdamW's peak learning rate.")] = None,
    mixup: Annotated[
        float | None, typer.Option(help="The probability of blending two images.")
    ] = None,
    loss: Annotated[
        LossName | None, typer.Option(help="By default, that of the --from model, or else ciou.")
    ] = None,
    flip: Annotated[bool, typer.Option(help="Flip images horizontally at random.")] = True,
    label_smoothing: Annotated[bool, typer.Option(help="Smooth the class targets.")] = True,
    ignore_thresh: Annotated[
        float | None,
        typer.Option(
            help="Selects --loss yolov3, in which a prediction above this IoU with a box is not a "
            "negative. By default, 0.7."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="Seeds initialization, order and augmentation.")] = 0,
    device: Annotated[
        Literal["auto", "cpu", "cuda"], typer.Option(help="auto selects a GPU if one is visible.")
    ] = "auto",
) -> None:
    """Train on a labeled dataset, and export the best epoch to the run's directory."""
    from yolomodel.training import TrainingOptions, train

    loss_options: dict[str, Any] = {} if ignore_thresh is None else {"ignore_thresh": ignore_thresh}
    options = TrainingOptions(
        source=source,
        cfg=cfg,
        arch=arch,
        size=parse_size(size),
        resize=resize,
        tile=tile,
        split=split,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        mixup=mixup,
        loss=loss,
        flip=flip,
        label_smoothing=label_smoothing,
        seed=seed,
        **loss_options,
    )
    train(data, run_directory, options, resume=resume, device=device)

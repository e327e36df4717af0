"""From a model's path or name to a running scheduler."""

import os
from typing import get_args

from yolomodel.arrays import Size
from yolomodel.errors import OptionError
from yolomodel.inference.engines import create_engine
from yolomodel.inference.engines.base import Device, Precision
from yolomodel.inference.scheduler import Scheduler
from yolomodel.metadata import read_model
from yolomodel.model_zoo import resolve_model_path


def start_scheduler(
    model: str | os.PathLike[str],
    device: Device = "auto",
    precision: Precision = "auto",
    *,
    max_batch: int | None = None,
    input_size: int | Size | None = None,
) -> Scheduler:
    """Load a model, and return once every executor has passed the self-test."""
    _check_choice("device", device, get_args(Device))
    _check_choice("precision", precision, get_args(Precision))
    graph, metadata = read_model(resolve_model_path(model))
    if input_size is not None:
        width, height = (input_size, input_size) if isinstance(input_size, int) else input_size
        metadata = metadata.with_input_size((width, height))
    engine = create_engine(graph, metadata, device, precision, max_batch)
    del graph  # Free it before the executors compile their own copies of the weights.
    return Scheduler(engine, metadata)


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise OptionError(f"invalid {name} {value!r}: expected one of {', '.join(choices)}")

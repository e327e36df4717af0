"""Checkpoints: safetensors files with a JSON header, so that loading one runs no code."""

from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from pydantic import BaseModel
from torch import Tensor

from yolomodel.errors import ModelError
from yolomodel.io.files import write_atomically
from yolomodel.modeling.architecture import Architecture
from yolomodel.modeling.network import Model, Network
from yolomodel.ops.assignment import LossName
from yolomodel.ops.resize import ResizeMode

FORMAT_VERSION = 1
BEST_FILENAME = "best.safetensors"
LAST_FILENAME = "last.safetensors"

_MODEL_PREFIX = "model."


@dataclass(frozen=True)
class Checkpoint:
    """A model and, if training can resume from it, the trainer's state."""

    model: Model
    _: KW_ONLY
    progress: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)


class _Header(BaseModel):
    """The JSON document in a checkpoint. Its keys are part of the file format."""

    name: str
    classes: tuple[str, ...]
    resize: ResizeMode
    loss: LossName = "yolov3"
    thresholds: tuple[float, ...] | None = None
    tile: int | None = None
    category_ids: tuple[int, ...] | None = None
    train_images: str | None = None
    architecture: Architecture
    progress: dict[str, Any]


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    """Write a checkpoint atomically."""
    network = checkpoint.model.network
    header = _Header(
        **checkpoint.model.get_attributes(),
        architecture=network.architecture,
        progress=checkpoint.progress,
    )
    tensors = {_MODEL_PREFIX + name: tensor for name, tensor in network.state_dict().items()}
    tensors |= checkpoint.tensors
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {
        "format": "pt",
        "yoloserve": str(FORMAT_VERSION),
        "header": header.model_dump_json(),
    }
    with write_atomically(path) as temporary_path:
        safetensors.torch.save_file(tensors, temporary_path, metadata)


def load_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint. Its network is in evaluation mode."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        if "yoloserve" not in metadata:
            raise ModelError(f"{path} is a safetensors file that `yoloserve train` did not create")
        if (version := int(metadata["yoloserve"])) > FORMAT_VERSION:
            raise ModelError(f"{path} has format {version}, which requires a newer yoloserve")
        header = _Header.model_validate_json(metadata["header"])
        tensors = safetensors.torch.load_file(path)
        network = Network(header.architecture)
        network.load_state_dict(
            {name: tensors.pop(_MODEL_PREFIX + name) for name in network.state_dict()}
        )
    except KeyError as error:
        raise ModelError(f"cannot read the checkpoint {path}: it lacks {error}") from error
    except (OSError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        raise ModelError(f"cannot read the checkpoint {path}: {error}") from error
    model = Model(network.eval(), **header.model_dump(exclude={"architecture", "progress"}))
    return Checkpoint(model, progress=header.progress, tensors=tensors)

"""Identifies the format of a model file by its content, for dispatch and for error messages."""

import re
from enum import Enum
from pathlib import Path

_PREFIX_BYTES = 256
_FOREIGN_ADVICE = (
    "Models of other frameworks cannot be converted: use Darknet weights, or `yoloserve train`"
)
_DOWNLOAD_ADVICE = "The download probably failed: download the model again"


class ModelFileFormat(Enum):
    """Each value describes the format, and what the user can do with such a file."""

    SAFETENSORS = "a safetensors checkpoint. `yoloserve export` converts one from `yoloserve train`"
    DARKNET_WEIGHTS = "a Darknet weights file. `yoloserve export` converts it"
    DARKNET_CONFIG = "a Darknet cfg. Pass it as --cfg to `yoloserve export`, with its weights"
    ONNX = (
        "an ONNX model. `yoloserve serve` runs it if `yoloserve export` created it; "
        "export itself needs the checkpoint or the Darknet weights"
    )
    PICKLE = f"a PyTorch pickle, which can run code when loaded. {_FOREIGN_ADVICE}"
    HDF5 = f"an HDF5 file, such as a Keras model. {_FOREIGN_ADVICE}"
    TFLITE = f"a TensorFlow Lite model. {_FOREIGN_ADVICE}"
    ARCHIVE = "a ZIP or gzip archive. Extract it, and pass the model that it contains"
    HTML = f"an HTML or XML page. {_DOWNLOAD_ADVICE}"
    GIT_LFS_POINTER = "a Git LFS pointer. `git lfs pull` downloads the model"
    EMPTY = f"empty. {_DOWNLOAD_ADVICE}"
    UNKNOWN = "in no known model format"


# The first pattern that matches the start of the file decides.
_SIGNATURES = {
    ModelFileFormat.EMPTY: rb"\Z",
    ModelFileFormat.SAFETENSORS: rb'.{4}\0{4}\{"',
    ModelFileFormat.DARKNET_WEIGHTS: rb"(?:[\0-\x09]\0\0\0){3}",
    ModelFileFormat.PICKLE: rb"\x80[\x02-\x05]|PK\x03\x04.*data\.pkl",
    ModelFileFormat.ARCHIVE: rb"PK\x03\x04|\x1f\x8b",
    ModelFileFormat.HDF5: rb"\x89HDF",
    ModelFileFormat.TFLITE: rb".{4}TFL3",
    ModelFileFormat.ONNX: rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a]",
    ModelFileFormat.HTML: rb"(?:\xef\xbb\xbf)?\s*<",
    ModelFileFormat.GIT_LFS_POINTER: rb"version https://git-lfs",
    ModelFileFormat.DARKNET_CONFIG: rb"(?:\xef\xbb\xbf)?\s*(?:#[^\n]*\n\s*)*\[net(?:work)?\]",
}


def identify_model_file(path: Path) -> ModelFileFormat:
    """Return the format that the first bytes of a file indicate."""
    with path.open("rb") as file:
        prefix = file.read(_PREFIX_BYTES)
    for file_format, pattern in _SIGNATURES.items():
        if re.match(pattern, prefix, re.DOTALL):
            return file_format
    return ModelFileFormat.UNKNOWN

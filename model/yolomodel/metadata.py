"""The metadata stored in a model file, and the tensor names of its graph."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Self

import onnx
from google.protobuf.message import DecodeError
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from yolomodel.arrays import Size
from yolomodel.class_names import normalize_class_name
from yolomodel.errors import MAX_QUOTED_LENGTH, ModelError, OptionError
from yolomodel.io.model_files import ModelFileFormat, identify_model_file
from yolomodel.ops.anchors import Scale
from yolomodel.ops.assignment import LossName
from yolomodel.ops.resize import ResizeMode, ResizeTransform, compute_resize_transform

FORMAT_VERSION = 1
METADATA_KEY = "yoloserve"

IMAGES_TENSOR = "images"
"""The input: uint8 (batch, height, width, 3)."""
LOGITS_TENSOR = "logits"
"""The intermediate tensor between the network and box decoding: (batch, anchors, 5 + classes)."""
PREDICTIONS_TENSOR = "predictions"
"""An output: the top K predictions (batch, K, 5 + classes), by descending objectness."""
ANCHOR_INDICES_TENSOR = "slots"
"""An output: the anchor index (batch, K) of each prediction."""

PREDICTION_COUNT = 1024
"""K. The engines replace these outputs with their own selection."""
MAX_CANDIDATES = 3072
"""Nine anchors for each of 300 objects, and within the limit of TensorRT's TopK."""

MAX_INPUT_SIDE = 4096


type Probability = Annotated[float, Field(ge=0, le=1)]


class Int8Calibration(BaseModel, frozen=True):
    """The result of calibration. The stored weights remain in floating point."""

    ranges: dict[str, tuple[float, float]]
    """The quantization range of each convolution's input tensor."""
    means: dict[str, tuple[float, ...]]
    """The per-channel means of those tensors, for bias correction."""
    deviation: float
    """The relative error of a correct int8 engine on the `ReferenceOutput`."""
    agreement: float
    """The agreement of int8 with fp32 on held-out images, from 0 to 1."""
    approved: bool
    """Whether the agreement is high enough for precision `auto` to select int8."""

    def describe(self) -> str:
        decision = "will use it" if self.approved else "will not use it"
        return f"int8 agrees with fp32 to {self.agreement:.1%}, so auto {decision} on a CPU"


class ReferenceOutput(BaseModel, frozen=True):
    """A sample of PyTorch's logits for the test pattern, which the self-test must reproduce."""

    positions: tuple[int, ...]
    logits: tuple[float, ...]
    input_size: Size | None = None
    """The size of the test pattern, if it differs from the model's input size."""


class ModelMetadata(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The JSON document in a model file. Its keys are part of the file format."""

    format: int = FORMAT_VERSION
    name: str
    classes: tuple[str, ...] = Field(min_length=1)
    size: tuple[PositiveInt, PositiveInt]
    """The input's width and height."""
    resize: ResizeMode
    scales: tuple[Scale, ...] = Field(min_length=1)
    """Coarsest first."""
    max_stride: PositiveInt = Field(validation_alias="multiple", serialization_alias="multiple")
    """The network's largest stride, which divides both sides of every input size."""
    reference: ReferenceOutput = Field(repr=False)
    int8: Int8Calibration | None = Field(default=None, repr=False)
    loss: LossName = "yolov3"
    """The training loss, whose positive anchors the diagnostics report."""
    thresholds: tuple[Probability, ...] | None = None
    """The default confidence threshold of each class."""
    tile: PositiveInt | None = None
    """The default tile size in image pixels, for a model that was trained on tiles."""
    diou_exponent: PositiveFloat | None = None
    """Selects DIoU-NMS, with this exponent of the center distance, instead of NMS by IoU."""
    category_ids: tuple[int, ...] | None = None
    """The id of each class in the COCO JSON dataset that the model was trained on."""
    train_images: str | None = Field(default=None, repr=False)
    """Truncated content hashes of the training images, so that `eval` can exclude them."""
    weights_sha256: str | None = Field(default=None, repr=False)
    """The checksum of the graph's initializers, which `read_model` verifies."""

    @model_validator(mode="after")
    def _check_per_class_lengths(self) -> Self:
        for name in ("thresholds", "category_ids"):
            values = getattr(self, name)
            if values is not None and len(values) != len(self.classes):
                raise ValueError(f"{name} has {len(values)} values for {len(self.classes)} classes")
        return self

    def with_input_size(self, input_size: Size) -> Self:
        """Return the metadata for running the same graph at another input size."""
        if any(not 0 < side <= MAX_INPUT_SIDE or side % self.max_stride for side in input_size):
            raise OptionError(
                f"invalid size {input_size[0]}x{input_size[1]}: "
                f"expected positive multiples of the model's max stride, {self.max_stride}, "
                f"up to {MAX_INPUT_SIDE}"
            )
        reference_size = self.reference.input_size or self.size
        reference = self.reference.model_copy(update={"input_size": reference_size})
        return self.model_copy(update={"size": input_size, "reference": reference})

    def compute_resize_transform(
        self, image_size: Size, *, dynamic_shapes: bool, origin: tuple[int, int] = (0, 0)
    ) -> ResizeTransform:
        """Fit an image to the full input or, with `dynamic_shapes`, to the smallest possible."""
        max_stride = self.max_stride if dynamic_shapes else None
        transform = compute_resize_transform(image_size, self.size, self.resize, max_stride)
        return transform if origin == (0, 0) else replace(transform, origin=origin)

    def resolve_class_ids(self, classes: Iterable[str | int]) -> tuple[int, ...]:
        """Return the ids of classes that are specified by id, or by name in any spelling."""
        ids_by_name = _index_class_names(self.classes)
        class_ids = []
        for name in map(str, classes):
            class_id = ids_by_name.get(name, ids_by_name.get(normalize_class_name(name)))
            if class_id is None:
                raise OptionError(f"the model has no class {name[:MAX_QUOTED_LENGTH]!r}")
            class_ids.append(class_id)
        return tuple(class_ids)

    def write_to_graph(self, graph: onnx.ModelProto) -> None:
        """Store this metadata in `graph`, with the checksum of its current weights."""
        metadata = self.model_copy(update={"weights_sha256": _compute_weights_checksum(graph)})
        onnx.helper.set_model_props(graph, {METADATA_KEY: metadata.model_dump_json()})

    @classmethod
    def from_graph(cls, graph: onnx.ModelProto, path: Path) -> Self:
        """Parse the metadata stored in `graph`. `path` is used in error messages."""
        text = next((item.value for item in graph.metadata_props if item.key == METADATA_KEY), None)
        if text is None:
            if (file_format := identify_model_file(path)) is not ModelFileFormat.ONNX:
                raise ModelError(f"{path} is {file_format.value}")
            raise ModelError(
                f"{path} is an ONNX model that `yoloserve export` did not create, so its anchors "
                "and classes are unknown: export Darknet weights, or use `yoloserve train`"
            )
        try:
            if (version := _VersionHeader.model_validate_json(text).format) > FORMAT_VERSION:
                raise ModelError(f"{path} has format {version}, which requires a newer yoloserve")
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise ModelError(f"{path} has corrupt metadata: {error.errors()[0]['msg']}") from error


class _VersionHeader(BaseModel):
    format: int


def read_model(path: Path) -> tuple[onnx.ModelProto, ModelMetadata]:
    """Read a model file's graph and metadata, and verify its checksum if it has one."""
    try:
        graph = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}") from error
    except DecodeError as error:
        file_format = identify_model_file(path)
        is_onnx = file_format is ModelFileFormat.ONNX
        description = "a truncated or corrupt ONNX file" if is_onnx else file_format.value
        raise ModelError(f"{path} is {description}") from error
    metadata = ModelMetadata.from_graph(graph, path)
    if metadata.weights_sha256 and metadata.weights_sha256 != _compute_weights_checksum(graph):
        raise ModelError(f"{path} is corrupt: its weights do not match the stored checksum")
    return graph, metadata


@lru_cache(maxsize=32)
def _index_class_names(classes: tuple[str, ...]) -> dict[str, int]:
    """Map ids, normalized names and exact names to class ids. In a conflict, the later wins."""
    ids_by_name = {str(index): index for index in range(len(classes))}
    ids_by_name |= {normalize_class_name(name): index for index, name in enumerate(classes)}
    return ids_by_name | {name: index for index, name in enumerate(classes)}


def _compute_weights_checksum(graph: onnx.ModelProto) -> str:
    digest = hashlib.sha256()
    for tensor in graph.graph.initializer:
        digest.update(tensor.raw_data)
    return digest.hexdigest()

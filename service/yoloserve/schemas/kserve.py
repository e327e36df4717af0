"""The requests and responses of KServe's v2 inference protocol.

Requests are msgspec structs, because `msgspec.Raw` refers to a base64 string without copying it.
"""

from typing import Annotated, Any, Literal

import msgspec
from pydantic import BaseModel, Field

OutputName = Literal["num_detections", "boxes", "scores", "class_ids"]
Count = Annotated[int, msgspec.Meta(ge=0)]


class TensorParameters(msgspec.Struct, frozen=True):
    """From Triton's binary tensor extension."""

    binary_data_size: Count | None = None
    binary_data: bool | None = None


class InputData(msgspec.Struct, kw_only=True):
    data: list[msgspec.Raw] | None = None
    """BYTES elements in base64, unless the tensor is sent as binary data."""


class InferRequestData(msgspec.Struct):
    """Only the part of an `InferRequest` that may be large."""

    inputs: tuple[InputData]


class RequestInput(InputData, kw_only=True):
    """Encoded images: BYTES [N] or [N, 1], or UINT8 [N, n] with one image in each row."""

    name: Literal["image"]
    datatype: Literal["BYTES", "UINT8"]
    shape: Annotated[list[Count], msgspec.Meta(min_length=1, max_length=2)]
    parameters: TensorParameters = TensorParameters()


class RequestOutput(msgspec.Struct):
    name: OutputName
    parameters: TensorParameters = TensorParameters()


class InferRequest(msgspec.Struct):
    inputs: tuple[RequestInput]
    id: str | None = None
    parameters: dict[str, bool | int | float | str] | None = None
    outputs: Annotated[list[RequestOutput], msgspec.Meta(max_length=4)] | None = None


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class ResponseOutput(TensorMetadata):
    data: list[float] | None = Field(default=None, description="Flattened, in row-major order.")
    parameters: dict[str, int] | None = Field(default=None, description="`binary_data_size`.")


class InferResponse(BaseModel):
    model_name: str
    id: str | None = None
    parameters: dict[str, Any] = Field(description="`truncated`, as in `/detect`.")
    outputs: list[ResponseOutput]


class KServeModelMetadata(BaseModel):
    name: str
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class KServeFailure(BaseModel):
    """An error in this protocol's format."""

    error: str

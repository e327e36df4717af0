"""The responses of the health routes."""

from typing import Literal

from pydantic import BaseModel, Field

Status = Literal["ok", "stopping", "failed"]


class State(BaseModel):
    """The response of a probe."""

    status: Status


class Health(State):
    """The status, and the model, device and precision in use."""

    model: str = Field(examples=["yolov3"])
    device: str = Field(examples=["cuda"])
    precision: str = Field(examples=["fp16"])
    runtime: str = Field(examples=["ONNX Runtime"])
    version: str

"""The responses of `/models` and of a reload."""

from datetime import datetime

from pydantic import BaseModel, Field


class ModelEntry(BaseModel, from_attributes=True):
    """One served model."""

    name: str = Field(examples=["yolov3"])
    default: bool = Field(description="Whether it serves the requests that name no model.")
    sha256: str = Field(description="Of the file that is being served.")
    loaded_at: datetime
    device: str = Field(examples=["cuda"])
    precision: str = Field(examples=["fp16"])
    last_error: str | None = Field(description="Why the last reload or the engine failed.")
    is_serving: bool


class ModelList(BaseModel):
    """All served models. The first is the default."""

    models: list[ModelEntry]

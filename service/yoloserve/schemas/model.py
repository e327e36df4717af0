"""The response of `/model`."""

from pydantic import BaseModel, Field

from yolomodel.ops.anchors import Scale
from yolomodel.ops.assignment import LossName
from yolomodel.ops.resize import ResizeMode


class Limits(BaseModel):
    """The limits of one request."""

    max_body: int
    max_pixels: int
    max_images: int


class ModelDescription(BaseModel):
    """The model's metadata, and the configuration of its engine."""

    name: str
    format: int
    classes: list[str]
    category_ids: list[int] | None = Field(
        description="The id of each class, if the model was trained on a COCO JSON dataset."
    )
    size: tuple[int, int] = Field(description="The input's width and height.")
    resize: ResizeMode
    scales: list[Scale]
    loss: LossName = Field(description="The training loss. An imported model reports `yolov3`.")
    thresholds: dict[str, float] | None = Field(
        description="The stored confidence threshold of each class, if the model is tuned."
    )
    tile: int | None = Field(description="The stored tile size in image pixels, if any.")
    int8_agreement: float | None = Field(description="With fp32, if the model is calibrated.")
    device: str
    precision: str
    runtime: str
    max_batch: int
    limits: Limits

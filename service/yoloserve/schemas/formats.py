"""The responses of `/detect` in the formats that other tools define."""

from pydantic import BaseModel, Field


class CocoResult(BaseModel):
    """One entry of a COCO results list."""

    image_id: int = Field(examples=[139])
    category_id: int = Field(examples=[18])
    bbox: list[float] = Field(
        description="x, y, width and height in pixels.", examples=[[123.4, 222.1, 196.6, 319.7]]
    )
    score: float = Field(examples=[0.99])


class RoboflowImage(BaseModel):
    """The size of the upright image."""

    width: int
    height: int


class RoboflowPrediction(BaseModel):
    """One object. `x` and `y` are the center of its box."""

    x: float
    y: float
    width: float
    height: float
    confidence: float
    class_name: str = Field(alias="class")
    class_id: int


class RoboflowResult(BaseModel):
    """One image's result, as Roboflow Inference returns it."""

    image: RoboflowImage
    predictions: list[RoboflowPrediction]

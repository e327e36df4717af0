"""The request and the responses of the DeepStack protocol."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field


def _replace_comma(text: str) -> str:
    """Windows clients format numbers in the user's locale, which may have a decimal comma."""
    return text.replace(",", ".")


class DeepStackFields(BaseModel):
    """The form fields besides the image."""

    min_confidence: Annotated[float, Field(ge=0, le=1), BeforeValidator(_replace_comma)] | None = (
        Field(default=None, description="By default, the model's stored thresholds, else 0.4.")
    )
    api_key: str = ""


class DeepStackPrediction(BaseModel):
    """One object, in integer pixels."""

    label: str = Field(examples=["person"])
    confidence: float
    x_min: int
    y_min: int
    x_max: int
    y_max: int


class DeepStackResponse(BaseModel):
    """The objects, by descending confidence. Without `min_confidence`, at most 20."""

    success: bool
    predictions: list[DeepStackPrediction]
    truncated: bool = Field(description="Whether a limit may have removed objects.")
    count: int
    message: str = Field(examples=["Found person, dog"])
    duration: int = Field(description="In milliseconds.")
    process_ms: int = Field(alias="processMs")
    inference_ms: int = Field(alias="inferenceMs")


class CustomModelList(BaseModel):
    """The names that `/v1/vision/custom/{name}` accepts."""

    success: bool
    models: list[str]


class CodeProjectStatus(BaseModel):
    """The response that CodeProject.AI's clients expect from any status route."""

    success: bool
    message: str = Field(description="The server's version.")
    update_available: bool = Field(alias="updateAvailable")


class DeepStackFailure(BaseModel):
    """An error in this protocol's format."""

    success: bool = Field(examples=[False])
    error: str

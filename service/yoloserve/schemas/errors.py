"""The body of an error response."""

from pydantic import BaseModel, Field


class Problem(BaseModel):
    """The reason that a request, or one of its images, failed."""

    code: str = Field(examples=["invalid_image"])
    message: str = Field(examples=["the image is empty"])


class ErrorResponse(BaseModel):
    """The body of every 4xx and 5xx response."""

    error: Problem

"""The query, the JSON body and the response of `/detect`."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, Field, WithJsonSchema

from yoloserve.schemas.errors import Problem
from yoloserve.schemas.parameters import ConfidenceParameter, RegionParameter, TileParameter

if TYPE_CHECKING:
    import supervision

Format = Literal["json", "image", "coco", "roboflow"]


def split_classes(text: str) -> list[str]:
    """Return the names or ids in a list such as `person, dog`."""
    return [name for part in text.split(",") if (name := part.strip())]


class ModelQuery(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The query of every route that uses a model."""

    model: str | None = Field(
        default=None, description="The name of a model in `/models`. By default, the first."
    )


class OptionsQuery(ModelQuery, frozen=True):
    """The query parameters that select a model and become the pipeline's `Options`."""

    confidence: ConfidenceParameter | None = Field(
        default=None,
        description="The minimum score, for all classes or by class: 0.4,dog:0.6. "
        "By default, the model's stored thresholds, else 0.25.",
    )
    iou: float = Field(
        default=0.45,
        ge=0,
        le=1,
        description="NMS suppresses a box whose IoU with a higher-scored box exceeds this value.",
    )
    max_detections: int = Field(
        default=300, ge=1, description="The maximum number of detections per image."
    )
    classes: str = Field(
        default="", description="The comma-separated names or ids of the classes to report."
    )
    agnostic: bool = Field(default=False, description="Apply NMS across classes.")
    tile: TileParameter | None = Field(
        default=None,
        description="Also search tiles, for small objects: auto, off, or a size in image pixels. "
        "By default, the model's stored tile size, else off.",
    )
    overlap: float = Field(
        default=0.2,
        ge=0,
        le=0.9,
        description="The minimum overlap of adjacent tiles, as a fraction of the tile size.",
    )
    region: RegionParameter | None = Field(
        default=None,
        description="Search only x1,y1,x2,y2. Boxes remain in pixels of the whole image.",
    )


class DetectQuery(OptionsQuery, frozen=True):
    """The query of `/detect`."""

    # A generated client parses one media type per operation, so `image` has its own operation.
    format: Annotated[
        Format, WithJsonSchema({"type": "string", "enum": ["json", "coco", "roboflow"]})
    ] = Field(
        default="json",
        description="The schema of the response. `image` is the same as `/detect/image`.",
    )
    explain: bool = Field(default=False, description="Report the anchor of each detection.")


class DetectRequest(BaseModel):
    """Images in a JSON body. Its other keys are the query's parameters."""

    images: Annotated[list[str], Field(description="Base64, or `data:` URIs.")]


class Origin(BaseModel):
    """The anchor that predicted a detection."""

    scale: str = Field(examples=["P0"])
    stride: int = Field(examples=[32])
    cell: tuple[int, int] = Field(examples=[(3, 6)])
    anchor: tuple[float, float] = Field(examples=[(156, 198)])
    anchor_box: tuple[float, float, float, float] = Field(
        description="In image pixels.", examples=[(62.8, 105.2, 350.8, 470.8)]
    )
    region: tuple[int, int, int, int] = Field(
        description="The tile, region or whole image that the model input showed.",
        examples=[(0, 0, 768, 576)],
    )


class Detection(BaseModel):
    """One object."""

    label: str = Field(examples=["dog"])
    class_id: int = Field(examples=[16])
    score: float = Field(examples=[0.99])
    box: tuple[float, float, float, float] = Field(
        description="x1, y1, x2, y2 in pixels of the upright image.",
        examples=[(123.4, 222.1, 320.0, 541.8)],
    )
    origin: Origin | None = Field(default=None, description="Present with `explain=true`.")


class Result(BaseModel):
    """The detections of one image."""

    filename: str | None = Field(examples=["dog.jpg"])
    width: int = Field(examples=[768])
    height: int = Field(examples=[576])
    truncated: bool = Field(
        description="Whether a limit may have removed detections.", examples=[False]
    )
    detections: list[Detection] = Field(description="By descending score.")

    def to_supervision(self) -> supervision.Detections:
        """Convert to the result type of the `supervision` package, which must be installed."""
        import numpy as np
        import supervision

        return supervision.Detections(
            xyxy=np.array([item.box for item in self.detections], np.float32).reshape(-1, 4),
            confidence=np.array([item.score for item in self.detections], np.float32),
            class_id=np.array([item.class_id for item in self.detections], int),
            data={"class_name": np.array([item.label for item in self.detections], str)},
        )


class Failure(BaseModel):
    """An image that failed, in a request whose other images succeeded."""

    filename: str | None
    error: Problem


class DetectResponse(BaseModel):
    """The response of `/detect`, in upload order."""

    model: str = Field(examples=["yolov3"])
    results: list[Result | Failure]

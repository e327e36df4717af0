"""The requests and responses of the `/anchors` routes."""

from typing import Annotated, Any, Self

import msgspec
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from yolomodel.diagnostics import fields
from yolomodel.diagnostics.assignment import Assignment
from yolomodel.diagnostics.explanations import Explanation
from yolomodel.diagnostics.false_positives import FalsePositive
from yolomodel.diagnostics.fit import Fit
from yolomodel.inference.request import Options
from yoloserve.schemas.detection import ModelQuery, OptionsQuery
from yoloserve.schemas.parameters import RegionParameter, TileParameter

MAX_SIDE = 1_000_000
MAX_PAGE_SIZE = 10_000
MAX_BOXES = 1000
MAX_SIZES = 1_000_000
MIN_BOX_SIDE = 1e-6

_MAX_FACTORS = 64
# Within these bounds, every product and ratio of two values is finite.
_MIN_MAGNITUDE = 1e-6
_MAX_MAGNITUDE = 1e9


def _check_corner_order(box: fields.Box) -> fields.Box:
    if box[0] > box[2] or box[1] > box[3]:
        raise ValueError("the box is inverted: expected x1, y1, x2, y2 with x1 <= x2 and y1 <= y2")
    return box


def _check_area(box: fields.Box) -> fields.Box:
    if min(box[2] - box[0], box[3] - box[1]) < MIN_BOX_SIDE:
        raise ValueError("the box has no area")
    return box


def _build_config(example: dict[str, Any]) -> ConfigDict:
    return ConfigDict(extra="forbid", json_schema_extra={"examples": [example]})


Side = Annotated[int, Field(ge=1, le=MAX_SIDE, description="Of the image, in pixels.")]
Coordinate = Annotated[float, Field(ge=-_MAX_MAGNITUDE, le=_MAX_MAGNITUDE, allow_inf_nan=False)]
Positive = Annotated[float, Field(ge=_MIN_MAGNITUDE, le=_MAX_MAGNITUDE, allow_inf_nan=False)]
Box = Annotated[
    tuple[Coordinate, Coordinate, Coordinate, Coordinate], AfterValidator(_check_corner_order)
]
Factors = Annotated[list[Positive], Field(min_length=1, max_length=_MAX_FACTORS, fail_fast=True)]
Tiles = Annotated[list[fields.Region], Field(description="In image pixels. Empty without tiling.")]


class AnchorsQuery(ModelQuery, frozen=True):
    """The image to lay the grids and the tiles over."""

    width: Side | None = Field(default=None, description="The image's width. Requires height.")
    height: Side | None = Field(default=None, description="By default, the model's input size.")
    tile: Annotated[TileParameter | None, OptionsQuery.model_fields["tile"]] = None
    overlap: Annotated[float, OptionsQuery.model_fields["overlap"]] = Options().overlap
    region: Annotated[RegionParameter | None, OptionsQuery.model_fields["region"]] = None

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if (self.width is None) != (self.height is None):
            raise ValueError("width and height: expected both or neither")
        return self


class InputLayout(BaseModel):
    """The position of the whole image or region in its model input, in input pixels."""

    size: tuple[int, int] = Field(examples=[(416, 320)])
    content: tuple[int, int] = Field(description="The resized image.", examples=[(416, 312)])
    offset: tuple[int, int] = Field(description="The left and top padding.", examples=[(0, 4)])


class ScaleDescription(BaseModel):
    """One detection head."""

    name: str = Field(examples=["P0"])
    stride: int = Field(examples=[32])
    grid: tuple[int, int] = Field(examples=[(13, 13)])
    anchors: list[fields.BoxSize] = Field(description="Sizes in input pixels.")
    count: int = Field(examples=[507])


class AnchorsResponse(BaseModel):
    """The model's anchors, coarsest scale first."""

    total: int = Field(examples=[10647])
    scales: list[ScaleDescription]
    canvas: InputLayout
    tiles: Tiles


class GenerateRequest(BaseModel):
    """The anchors to compute: those of one pixel, or a page."""

    model_config = _build_config(
        {"width": 728, "height": 561, "sizes": [0.75, 0.5, 0.25], "ratios": [1, 2, 0.5]}
        | {"pixel": [250, 250]}
    )

    width: Side
    height: Side
    sizes: Factors | None = Field(default=None, description="Sides, as fractions of the height.")
    ratios: Factors | None = Field(default=None, description="Widths over heights.")
    pixel: tuple[int, int] | None = None
    offset: int = Field(default=0, ge=0)
    limit: int = Field(default=100, ge=0, le=MAX_PAGE_SIZE)

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if (self.sizes is None) != (self.ratios is None):
            raise ValueError("sizes and ratios: expected both, or neither for the model's anchors")
        if self.pixel and not (
            0 <= self.pixel[0] < self.width and 0 <= self.pixel[1] < self.height
        ):
            raise ValueError(f"pixel: outside the {self.width}x{self.height} image")
        if self.pixel and self.model_fields_set & {"offset", "limit"}:
            raise ValueError("pixel: cannot be combined with offset or limit")
        return self


class GenerateResponse(BaseModel):
    """Anchor boxes."""

    total: int = Field(description="For the whole image.", examples=[2042040])
    boxes: list[tuple[float, float, float, float]] = Field(
        description="Normalized and unclipped.", examples=[[(0.0551, 0.0715, 0.6331, 0.8215)]]
    )


class IouRequest(BaseModel):
    """Two lists of boxes, in the same unit."""

    model_config = _build_config({"a": [[0, 0, 10, 10]], "b": [[5, 0, 15, 10], [20, 20, 30, 30]]})

    a: list[Box] = Field(max_length=MAX_BOXES, fail_fast=True)
    b: list[Box] = Field(max_length=MAX_BOXES, fail_fast=True)


class IouResponse(BaseModel):
    """A row for each box of `a`, and a column for each box of `b`."""

    iou: list[list[float]] = Field(examples=[[[0.3333, 0]]])


class GroundTruthBox(BaseModel, extra="forbid"):
    """An object. Without a label, any class matches it."""

    box: Annotated[Box, AfterValidator(_check_area)]
    label: str | int | None = None


class DiagnoseRequest(BaseModel):
    """An image's objects. `width` and `height` are optional if the image is uploaded too."""

    model_config = _build_config(
        {"width": 768, "height": 576, "boxes": [{"box": [123, 222, 320, 542]}]}
    )

    width: Side | None = None
    height: Side | None = None
    boxes: list[GroundTruthBox] = Field(max_length=MAX_BOXES, fail_fast=True)


class LabeledAssignment(Assignment):
    """A box's responsible anchor."""

    label: str | int | None = Field(description="As in the request.", examples=["dog"])


class ExplainedAssignment(LabeledAssignment, Explanation):
    """A box's responsible anchor, verdict and remedy."""


class DiagnoseResponse(BaseModel):
    """An entry for each box, in order. With an image, each also has a verdict and a remedy."""

    width: int = Field(examples=[768])
    height: int = Field(examples=[576])
    canvas: InputLayout
    tiles: Tiles
    boxes: list[ExplainedAssignment | LabeledAssignment]
    summary: Fit
    false_positives: list[FalsePositive] = Field(
        default=[], description="With an image: the 100 highest-scored."
    )
    false_positive_count: int = Field(default=0, description="With an image.")


class FitRequest(BaseModel):
    """The boxes to fit anchors to."""

    model_config = _build_config({"sizes": [[side, 2 * side] for side in range(10, 200, 15)]})

    sizes: list[tuple[Positive, Positive]] = Field(
        max_length=MAX_SIZES, description="Widths and heights, in input pixels."
    )
    seed: int = Field(default=0, ge=0)


_FitSide = Annotated[float, msgspec.Meta(ge=_MIN_MAGNITUDE, le=_MAX_MAGNITUDE)]


class FitBody(msgspec.Struct, forbid_unknown_fields=True):
    """`FitRequest` as the route parses it.

    Pydantic builds a tree of the whole document before it validates, which takes gigabytes for a
    large invalid body. msgspec validates while it parses, and stops at the first error.
    """

    sizes: Annotated[list[tuple[_FitSide, _FitSide]], msgspec.Meta(max_length=MAX_SIZES)]
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0

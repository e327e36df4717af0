"""Field types of the diagnostic results. Swagger UI shows a tuple without an example as nulls."""

from typing import Annotated

from pydantic import Field

Box = Annotated[tuple[float, float, float, float], Field(examples=[(123.4, 222.1, 320.0, 541.8)])]
BoxSize = Annotated[tuple[float, float], Field(examples=[(156, 198)])]
Cell = Annotated[tuple[int, int], Field(examples=[(3, 6)])]
Region = Annotated[tuple[int, int, int, int], Field(examples=[(0, 0, 768, 576)])]

"""The types of query parameters that have a syntax of their own."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import PlainValidator, WithJsonSchema


@dataclass(frozen=True, slots=True, kw_only=True)
class ConfidenceThresholds:
    """The value of `confidence=0.4,dog:0.6`."""

    default: float | None = None
    """For the classes that are not in `by_class`. None selects the model's stored thresholds."""
    by_class: tuple[tuple[str, float], ...] = ()
    """Pairs of a class name or id and its threshold."""


def parse_confidence(value: object) -> ConfidenceThresholds:
    """Parse a number, `CLASS:NUMBER` entries, or both, separated by commas."""
    defaults = []
    by_class = []
    for entry in str(value).split(","):
        name, separator, number = entry.rpartition(":")
        threshold = _parse_number(number)
        if not 0 <= threshold <= 1:
            raise ValueError("expected thresholds from 0 to 1, such as 0.4 or 0.4,dog:0.6")
        if separator:
            by_class.append((name.strip(), threshold))
        else:
            defaults.append(threshold)
    if len(defaults) > 1:
        raise ValueError("expected at most one threshold without a class, such as 0.4,dog:0.6")
    return ConfidenceThresholds(default=defaults[0] if defaults else None, by_class=tuple(by_class))


def parse_tile(value: object) -> int | Literal["auto", "off"]:
    """Parse `auto`, `off` or a tile size."""
    match text := str(value).strip().lower():
        case "auto":
            return "auto"
        case "off":
            return "off"
    if not text.isdecimal():
        raise ValueError("expected auto, off or a tile size in pixels")
    return int(text)


def parse_region(value: object) -> tuple[int, int, int, int]:
    """Parse `x1,y1,x2,y2`. Fractions are rounded outward, so a detection's box is valid."""
    items = value if isinstance(value, list | tuple) else str(value).split(",")
    numbers = [_parse_number(str(item)) for item in items]
    if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
        raise ValueError("expected four numbers, x1,y1,x2,y2, in image pixels")
    x1, y1, x2, y2 = numbers
    if x1 >= x2 or y1 >= y2:
        raise ValueError("expected x1,y1,x2,y2 with x1 < x2 and y1 < y2")
    return math.floor(x1), math.floor(y1), math.ceil(x2), math.ceil(y2)


def _parse_number(text: str) -> float:
    """Return NaN for invalid text, which the caller's range check then rejects."""
    try:
        return float(text)
    except ValueError:
        return math.nan


ConfidenceParameter = Annotated[
    ConfidenceThresholds,
    PlainValidator(parse_confidence),
    WithJsonSchema({"anyOf": [{"type": "number", "minimum": 0, "maximum": 1}, {"type": "string"}]}),
]
TileParameter = Annotated[
    int | Literal["auto", "off"],
    PlainValidator(parse_tile),
    WithJsonSchema({"anyOf": [{"type": "integer"}, {"type": "string", "enum": ["auto", "off"]}]}),
]
RegionParameter = Annotated[
    tuple[int, int, int, int], PlainValidator(parse_region), WithJsonSchema({"type": "string"})
]

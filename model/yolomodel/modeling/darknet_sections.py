"""The syntax of Darknet's `.cfg` files: sections of options, with line numbers for errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from yolomodel.errors import ModelError
from yolomodel.io.files import read_text

_SECTION_ALIASES = {"network": "net", "conv": "convolutional", "max": "maxpool"}


@dataclass(kw_only=True)
class Section:
    """A `[name]` and its options. Options are popped when read, so that unknown ones remain."""

    path: Path
    name: str
    line_number: int
    options: dict[str, str] = field(default_factory=dict)
    option_line_numbers: dict[str, int] = field(default_factory=dict)

    def make_error(self, message: str, key: str = "") -> ModelError:
        """Return an error that names the line of option `key`, or else of this section."""
        line_number = self.option_line_numbers.get(key, self.line_number)
        return ModelError(f"{self.path}, line {line_number}: [{self.name}] {message}")

    def pop_floats(self, key: str, default: list[float] | None = None) -> list[float]:
        if key not in self.options:
            if default is None:
                raise self.make_error(f"lacks {key}=")
            return default
        text = self.options.pop(key)
        try:
            return [float(part) for part in text.rstrip(",").split(",")]
        except ValueError:
            raise self.make_error(f"{key}={text} is not numeric", key) from None

    def pop_float(self, key: str, default: float | None = None) -> float:
        text = self.options.get(key)
        values = self.pop_floats(key, None if default is None else [default])
        if len(values) > 1:
            raise self.make_error(f"{key}={text} is not supported: expected one number", key)
        return values[0]

    def pop_int(self, key: str, default: int | None = None) -> int:
        text = self.options.get(key)
        if (value := self.pop_float(key, default)) % 1:
            raise self.make_error(f"{key}={text} is not an integer", key)
        return int(value)

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Convert validation errors to a `ModelError` that names this section's line."""
        try:
            yield
        except ValidationError as error:
            details = error.errors()[0]
            raise self.make_error(f"{details['loc'][0]}: {details['msg']}") from error
        except (ValueError, OverflowError) as error:
            raise self.make_error(str(error)) from error


def read_sections(path: Path) -> list[Section]:
    """Return the sections of a cfg file, of which the first is `[net]`."""
    sections: list[Section] = []
    for line_number, raw_line in enumerate(read_text(path).splitlines(), start=1):
        line = "".join(raw_line.split("#")[0].split(";")[0].split()).lower()
        key, separator, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            name = _SECTION_ALIASES.get(line[1:-1], line[1:-1])
            sections.append(Section(path=path, name=name, line_number=line_number))
        elif separator and sections:  # Of duplicate keys, Darknet reads the first.
            sections[-1].options.setdefault(key, value)
            sections[-1].option_line_numbers.setdefault(key, line_number)
        elif line:
            raise ModelError(
                f"{path}, line {line_number}: expected [section] or key=value: {raw_line[:60]!r}"
            )
    if not sections or sections[0].name != "net":
        raise ModelError(f"{path} is not a Darknet cfg: it does not start with [net]")
    return sections

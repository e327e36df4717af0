"""Parses the `model` setting: paths, built-in names, `NAME=PATH` entries and directories."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from yolomodel.errors import ModelError, OptionError
from yolomodel.model_zoo import PUBLISHED_WEIGHTS, RUN_MODEL_FILENAME, resolve_model_path

# A name is a segment of URL paths.
_NAMED_ENTRY = re.compile(r"(?P<name>\w[\w.-]*)=(?P<location>.+)")


@dataclass(frozen=True, kw_only=True)
class ModelSource:
    """One model to serve."""

    location: str
    """A file, a training run's directory, or a built-in name."""
    name: str | None = None
    """None selects the name in the file's metadata."""


def parse_model_sources(setting: str | Sequence[str]) -> list[ModelSource]:
    """Return the models in order. Raise `ModelError` for a missing file, before any is loaded."""
    entries = _split_entries(setting) if isinstance(setting, str) else setting
    sources = [source for entry in entries for source in _parse_entry(entry)]
    if not sources:
        raise OptionError("invalid model '': expected at least one path or name")
    check_unique_names(sources)
    for source in sources:
        if source.location not in PUBLISHED_WEIGHTS:  # Resolving those may start a download.
            resolve_model_path(source.location)
    return sources


def check_unique_names(sources: Sequence[ModelSource]) -> None:
    """Raise `OptionError` if two sources have the same name."""
    locations: dict[str, str] = {}
    for source in sources:
        if source.name in locations:
            raise OptionError(
                f"duplicate model name {source.name!r}, for {locations[source.name]} and "
                f"{source.location}: rename one with NAME=PATH"
            )
        if source.name:
            locations[source.name] = source.location


def _split_entries(text: str) -> list[str]:
    """Split at whitespace outside quotes, unless the whole text names one existing path."""
    match = _NAMED_ENTRY.fullmatch(text)
    # Unlike `Path.exists`, it is false for the empty string.
    if os.path.exists(text) or (match and os.path.exists(match["location"])):  # noqa: PTH110
        return [text]
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.escape = ""  # A backslash separates the components of a Windows path.
    try:
        return list(lexer)
    except ValueError as error:
        raise OptionError(f"invalid model {text!r}: {str(error).lower()}") from error


def _is_built_in(location: str) -> bool:
    return location == "starter" or location in PUBLISHED_WEIGHTS


def _is_model_collection(path: Path) -> bool:
    """A directory with a model.onnx is a training run, and its other files are not served."""
    return path.is_dir() and not (path / RUN_MODEL_FILENAME).is_file()


def _parse_entry(entry: str) -> list[ModelSource]:
    if _is_built_in(entry):
        return [ModelSource(location=entry, name=entry)]
    path = Path(entry)
    if not path.exists() and (match := _NAMED_ENTRY.fullmatch(entry)):
        # A shell does not expand the tilde in `NAME=~/model.onnx`, unless it is bash.
        location = os.path.expanduser(match["location"])  # noqa: PTH111
        if not _is_built_in(location) and _is_model_collection(Path(location)):
            raise ModelError(f"{location} has no {RUN_MODEL_FILENAME}: NAME=PATH names one model")
        return [ModelSource(location=location, name=match["name"])]
    if not _is_model_collection(path):
        return [ModelSource(location=entry)]
    # Kubernetes volumes and macOS add entries that start with a dot.
    files = sorted(
        path.glob("[!.]*.onnx", case_sensitive=False), key=lambda file: file.stem.lower()
    )
    if not files:
        raise ModelError(f"the directory {entry} contains no .onnx file")
    return [ModelSource(location=str(file), name=file.stem) for file in files]

"""Listing files, decoding text, and atomic writes."""

import logging
import os
import unicodedata
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from yolomodel.errors import DataError

logger = logging.getLogger(__name__)

_LEGACY_ENCODING = "cp1252"
_TEMPORARY_ID_LENGTH = 8


def read_text(path: Path, warn: Callable[[str], None] = logger.warning) -> str:
    """Read a text file in UTF-8, UTF-16, the encoding that it declares, or Windows-1252.

    Args:
        path: The file.
        warn: Called with a message if the file is read as Windows-1252, which is a guess.
    """
    import charset_normalizer.utils  # Serving reads no text files.

    try:
        data = path.read_bytes()
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from error
    # In order of precedence. The library's own ranking misreads some short UTF-8 files.
    declared_encoding = charset_normalizer.utils.any_specified_encoding(data)
    encodings = ["utf_8", "utf_16", declared_encoding or _LEGACY_ENCODING, _LEGACY_ENCODING]
    if not (matches := charset_normalizer.from_bytes(data, cp_isolation=encodings)):
        raise DataError(f"{path} is not text in a known encoding: save it as UTF-8")
    match = min(matches, key=lambda match: encodings.index(match.encoding))
    if match.encoding == _LEGACY_ENCODING != declared_encoding:
        warn(f"{path.name} is not UTF-8, and was read as Windows-1252: save it as UTF-8")
    return str(match).removeprefix("\ufeff")


def read_names(path: Path) -> tuple[str, ...]:
    """Return the lines of a text file that are not blank, stripped."""
    return tuple(name for line in read_text(path).splitlines() if (name := line.strip()))


def normalize_path_name(name: str) -> str:
    """Return a key that is equal for names that Windows or macOS treat as the same."""
    return unicodedata.normalize("NFC", name).casefold()


def sort_paths(paths: Iterable[Path]) -> list[Path]:
    """Return the same order as `sorted`, several times faster."""
    return sorted(paths, key=lambda path: path.parts)


def list_files(directory: Path) -> list[Path]:
    """Return the sorted files at any depth, following links and skipping hidden files."""
    files = []
    # Only a link to one of its own ancestors is skipped, so the order of the walk has no effect.
    ancestors_by_directory: dict[Path, set[str]] = {}
    for parent, directory_names, filenames in os.walk(directory, followlinks=True):
        ancestors = {os.path.realpath(parent), *ancestors_by_directory.get(Path(parent).parent, ())}
        ancestors_by_directory[Path(parent)] = ancestors
        directory_names[:] = [
            name
            for name in directory_names
            if not name.startswith((".", "__MACOSX"))
            and os.path.realpath(Path(parent, name)) not in ancestors
        ]
        files += [Path(parent, name) for name in filenames if not name.startswith(".")]
    return sort_paths(files)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_id = uuid.uuid4().hex[:_TEMPORARY_ID_LENGTH]
    temporary_path = path.with_name(f".{path.stem}-{temporary_id}{path.suffix}")
    try:
        temporary_path.touch()
        default_mode = temporary_path.stat().st_mode
        yield temporary_path
        temporary_path.chmod(default_mode)  # safetensors makes its files private to their owner.
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def remove_temporary_files(directory: Path) -> None:
    """Delete the files that `write_atomically` left in a directory when its process was killed."""
    for temporary_path in directory.glob(f".*-{'[0-9a-f]' * _TEMPORARY_ID_LENGTH}.*"):
        temporary_path.unlink(missing_ok=True)

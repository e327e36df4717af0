"""Formats a log entry as JSON or as readable text. A client's text cannot alter either."""

import re
import traceback
from datetime import UTC, datetime
from typing import Any

import orjson

type LogEntry = dict[str, Any]
"""`time` in seconds since the epoch, `level`, `message`, and any further fields."""

# With more, an entry could exceed one atomic write.
_MAX_FRAMES = 24
_JSON_OPTIONS = orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z
_UNQUOTED_VALUE = re.compile(r"[\w./:@{}+-]+", re.ASCII)


def describe_exception(error: BaseException) -> LogEntry:
    """Return the type and the innermost frames. The message is omitted: it may hold user data."""
    frames = [
        f"{frame.f_code.co_filename}:{line_number} in {frame.f_code.co_qualname}"
        for frame, line_number in traceback.walk_tb(error.__traceback__)
    ]
    return {"exception": type(error).__name__, "traceback": frames[-_MAX_FRAMES:]}


def format_json_line(entry: LogEntry) -> bytes:
    """Return one line of JSON. This modifies `entry`."""
    entry["time"] = datetime.fromtimestamp(entry["time"], UTC)
    try:
        return orjson.dumps(entry, option=_JSON_OPTIONS)
    except TypeError:  # A file name or a URL contains surrogates, which JSON cannot encode.
        fields = {key: _replace_surrogates(value) for key, value in entry.items()}
        return orjson.dumps(fields, default=repr, option=_JSON_OPTIONS)


def format_text_line(entry: LogEntry) -> bytes:
    """Return `12:00:01 INFO    message key=value`, then any frames. This modifies `entry`."""
    local_time = datetime.fromtimestamp(entry.pop("time"), UTC).astimezone()
    words = [f"{local_time:%H:%M:%S}", f"{entry.pop('level').upper():7}"]
    message = entry.pop("message")
    if message == "request" and entry.keys() >= {"method", "route", "status", "ms"}:
        route = entry.pop("route")
        target = _quote_value(entry.pop("path", route))
        message = f"{entry.pop('method')} {target} {entry.pop('status')} {entry.pop('ms')} ms"
    frames = entry.pop("traceback", ())
    words += [message, *(f"{key}={_quote_value(value)}" for key, value in entry.items())]
    lines = [" ".join(words), *(f"    {frame}" for frame in frames)]
    return "".join(f"{_escape_unprintable(line)}\n" for line in lines).encode()


def _replace_surrogates(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_replace_surrogates, value))
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _quote_value(value: object) -> str:
    text = str(value)
    return text if _UNQUOTED_VALUE.fullmatch(text) else repr(text)


def _escape_unprintable(text: str) -> str:
    """Escape line breaks, terminal control sequences and surrogates."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)

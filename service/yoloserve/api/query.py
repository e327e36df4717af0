"""Parses query parameters, from the query string and from form fields."""

import re
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from urllib.parse import parse_qsl

from pydantic import BaseModel

from yolomodel.errors import MAX_QUOTED_LENGTH, OptionError
from yoloserve.api.context import RequestContext
from yoloserve.api.validation import validate_input

# Enough for the names of a few thousand classes.
_MAX_VALUE_LENGTH = 1 << 15
_MAX_CACHED_LENGTH = 1024
_CACHE_SIZE = 256
_MIN_MISSPELLING_SIMILARITY = 0.8
# Common in upload forms, and similar to a parameter's name only by coincidence.
_UNRELATED_FIELDS = frozenset({"title", "mode", "file"})
# Other detectors' names for each parameter, in lowercase and without separators.
_SYNONYMS = {
    "iou": re.compile(r"(iou|nms|nmsiou)(thr|thres|thresh|threshold)?"),
    "confidence": re.compile(
        r"(min|minimum|box|det|detection)?(conf|confidence|score|prob|probability)?"
        r"(thr|thres|thresh|threshold)?(?<=.{3})(?<!min|box|det)(?<!minimum)(?<!detection)"
    ),
    "max_detections": re.compile(r"max(det|dets|results|objects|boxes)|topk"),
    "classes": re.compile(r"(class|classes)(filter|names|ids)|class"),
    "agnostic": re.compile(r"(class)?agnostic(nms)?"),
}


def parse_query[M: BaseModel](
    context: RequestContext, schema: type[M], form_fields: Mapping[str, str] | None = None
) -> M:
    """Parse the query string, and the form fields that name its parameters. The query wins."""
    query_string = context.query_string
    if not form_fields and len(query_string) <= _MAX_CACHED_LENGTH:
        query: M = _parse_cached_query_string(schema, query_string)
        return query
    pairs = []
    parameter_names = schema.model_fields.keys()
    for name, value in (form_fields or {}).items():
        if name in parameter_names:
            pairs.append((name, value))
        elif name not in _UNRELATED_FIELDS and _suggest_parameter(name, parameter_names):
            raise create_unknown_parameter_error(name, parameter_names)
    return parse_pairs(schema, pairs + _split_query_string(query_string))


def parse_pairs[M: BaseModel](schema: type[M], pairs: Sequence[tuple[str, str]]) -> M:
    """Validate pairs of a parameter's name and its text. Repeats of `classes` are joined."""
    if sum(len(name) + len(value) for name, value in pairs) > _MAX_CACHED_LENGTH:
        return _validate_pairs(schema, pairs)
    query: M = _validate_cached_pairs(schema, tuple(pairs))
    return query


def create_unknown_parameter_error(name: str, parameter_names: Collection[str]) -> OptionError:
    suggestion = _suggest_parameter(name, parameter_names)
    hint = f"did you mean {suggestion}?"
    if not suggestion:
        hint = f"expected one of {', '.join(parameter_names)}"
    return OptionError(f"{name[:MAX_QUOTED_LENGTH]}: no such parameter; {hint}")


def _suggest_parameter(name: str, parameter_names: Collection[str]) -> str | None:
    name = name[:MAX_QUOTED_LENGTH].lower()
    letters = re.sub(r"[^a-z]", "", name)
    for parameter, pattern in _SYNONYMS.items():
        if parameter in parameter_names and pattern.fullmatch(letters):
            return parameter
    matches = get_close_matches(name, parameter_names, 1, _MIN_MISSPELLING_SIMILARITY)
    return matches[0] if matches else None


@lru_cache(_CACHE_SIZE)  # A client usually repeats the same query string.
def _parse_cached_query_string[M: BaseModel](schema: type[M], query_string: bytes) -> M:
    return _validate_pairs(schema, _split_query_string(query_string))


def _split_query_string(query_string: bytes) -> list[tuple[str, str]]:
    return parse_qsl(query_string.decode(errors="replace"), keep_blank_values=True)


def _validate_pairs[M: BaseModel](schema: type[M], pairs: Sequence[tuple[str, str]]) -> M:
    values = dict(pairs)
    if unknown_names := values.keys() - schema.model_fields.keys():
        raise create_unknown_parameter_error(min(unknown_names), schema.model_fields)
    if "classes" in values:
        values["classes"] = ",".join(value for name, value in pairs if name == "classes")
    for name, value in values.items():
        if len(value) > _MAX_VALUE_LENGTH:
            raise OptionError(f"{name}: exceeds the limit of {_MAX_VALUE_LENGTH:,} characters")
    return validate_input(schema, values)


_validate_cached_pairs = lru_cache(_CACHE_SIZE)(_validate_pairs)

"""Validates a client's JSON or fields against a schema."""

import codecs
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from yolomodel.errors import OptionError
from yoloserve.errors import format_validation_errors


def validate_input[M: BaseModel](schema: type[M], value: bytes | Mapping[str, Any]) -> M:
    """Validate JSON text or a mapping. Raise an `OptionError` that names the invalid fields."""
    try:
        if isinstance(value, bytes):
            return schema.model_validate_json(value.removeprefix(codecs.BOM_UTF8))
        return schema.model_validate(value)
    except ValidationError as error:
        raise OptionError(format_validation_errors(error.errors(include_input=False))) from None

"""`yoloserve serve`. Its options are generated from the fields of `Settings`."""

import inspect
from typing import Annotated, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from yoloserve.settings import PREFIX, Settings


def serve(**options: str | list[str] | None) -> None:
    """Serve one or more models over HTTP."""
    from yoloserve.server import run_server

    provided = {name: value for name, value in options.items() if value not in (None, [])}
    run_server(Settings(**provided))  # type: ignore[arg-type]  # Settings parses the text.


def _create_parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    variable = PREFIX + name.upper()
    annotation: object
    if name == "model":  # Typer would split the variable inside a path that contains a space.
        argument = typer.Argument(
            help=f"{field.description} Also {variable}.",
            metavar="MODEL",
            show_default=field.default,
        )
        annotation = Annotated[list[str] | None, argument]
    else:
        option = typer.Option(
            help=field.description,
            envvar=variable,
            metavar="|".join(choices) or name.upper().rpartition("_")[2],
            show_default=bool(field.default) and str(field.default),
        )
        annotation = Annotated[str | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


_PARAMETERS = [_create_parameter(name, field) for name, field in Settings.model_fields.items()]
serve.__signature__ = inspect.Signature(_PARAMETERS)  # type: ignore[attr-defined]
serve.__annotations__ = {parameter.name: parameter.annotation for parameter in _PARAMETERS}

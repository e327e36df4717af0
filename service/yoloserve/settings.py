"""The server's settings."""

import os
import re
from difflib import get_close_matches
from typing import Annotated, Literal, Self

from pydantic import (
    ByteSize,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from yolomodel.arrays import Size
from yolomodel.inference.engines.base import Device, Precision
from yolomodel.io.image import MAX_PIXELS

PREFIX = "YOLOSERVE_"

_MAX_TIMEOUT_SECONDS = 86_400
_MIN_MISSPELLING_SIMILARITY = 0.85


def parse_size(text: str) -> Size:
    """Parse `416` or `608x352` as a width and a height. Raise `ValueError` for other text."""
    if not (match := re.fullmatch(r"([1-9]\d*)(?:[xX]([1-9]\d*))?", text)):
        raise ValueError(f"expected a size such as 416 or 608x352, not {text!r}")
    return int(match[1]), int(match[2] or match[1])


class Settings(BaseSettings):
    """Each field is an option of `yoloserve serve`, and a `YOLOSERVE_*` environment variable."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    model: Annotated[str | tuple[str, ...], NoDecode] = Field(
        default="starter",
        description="An exported .onnx file, a directory, or starter, yolov3, yolov3-tiny or "
        "yolov3-spp. NAME=PATH sets the name. Of several models, the first is the default.",
    )
    size: Annotated[Size | None, NoDecode] = Field(
        default=None, description="The input size, N or WxH. By default, the model's own."
    )
    host: str = Field(default="127.0.0.1", description="0.0.0.0 listens on all interfaces.")
    port: int = Field(default=8000, ge=0, le=65535, description="0 selects any free port.")
    root_path: str = Field(
        default="", description="The path prefix that a reverse proxy removes, such as /yolo."
    )
    device: Device = Field(
        default="auto", description="auto selects every visible GPU, else the CPU."
    )
    precision: Precision = Field(
        default="auto", description="auto selects the fastest that preserves accuracy."
    )
    workers: PositiveInt | None = Field(
        default=None,
        description="Processes for HTTP and image decoding, which share one engine. "
        "The default depends on the CPU count and the device.",
    )
    max_batch: PositiveInt | None = Field(
        default=None,
        le=256,
        description="The maximum batch size. The default depends on the device.",
    )

    api_key: SecretStr | None = Field(default=None, description="A key that clients must send.")
    cors_origins: str = Field(
        default="", description="Comma-separated origins whose pages may call the server."
    )

    memory_budget: ByteSize | None = Field(
        default=None,
        gt=0,
        description="The memory that all requests may hold together. "
        "The default depends on the container's limit.",
    )
    max_connections: PositiveInt | None = Field(
        default=None,
        description="The maximum number of open connections. "
        "The default depends on the file descriptor limit.",
    )
    max_header_bytes: ByteSize = Field(
        default="64KiB",  # type: ignore[assignment]
        gt=0,
        description="The maximum size of a request's line and headers.",
    )
    max_body: ByteSize = Field(
        default="128MiB",  # type: ignore[assignment]
        gt=0,
        description="The maximum size of a request body.",
    )
    max_pixels: PositiveInt = Field(
        default=MAX_PIXELS, description="The maximum number of pixels in an image."
    )
    max_images: PositiveInt = Field(
        default=64, description="The maximum number of images in a request."
    )
    max_queue: PositiveInt = Field(
        default=128, description="The maximum number of images in flight per worker."
    )
    max_queue_bytes: ByteSize = Field(
        default="512MiB",  # type: ignore[assignment]
        gt=0,
        description="The maximum total size of the request bodies in flight per worker.",
    )
    upload_timeout: PositiveFloat = Field(
        default=60, le=_MAX_TIMEOUT_SECONDS, description="Seconds in which a request must arrive."
    )
    write_timeout: PositiveFloat = Field(
        default=30,
        le=_MAX_TIMEOUT_SECONDS,
        description="Seconds for which a client may leave a response unread.",
    )
    queue_timeout: PositiveFloat = Field(
        default=30,
        le=_MAX_TIMEOUT_SECONDS,
        description="Seconds for which an image may wait for the engine.",
    )
    hang_timeout: PositiveFloat = Field(
        default=60, description="Seconds without progress after which an engine or worker is hung."
    )
    log_level: Literal["info", "warning", "error"] = Field(
        default="info", description="info logs each request."
    )

    @property
    def allowed_origins(self) -> list[str]:
        """The entries of `cors_origins`, as browsers send them."""
        return _split_origins(self.cors_origins)

    @field_validator("size", mode="before")
    @classmethod
    def _parse_size(cls, size: object) -> object:
        return parse_size(str(size)) if isinstance(size, str | int) else size

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        """Kubernetes sets YOLOSERVE_PORT to a URL if a Service is named yoloserve."""
        return cls.model_fields["port"].default if str(port).startswith("tcp://") else port

    @field_validator("root_path")
    @classmethod
    def _normalize_root_path(cls, path: str) -> str:
        """Return the prefix as ASGI expects it: with a leading slash, and no trailing one."""
        if not re.fullmatch(r"[\w.~/-]*", path, re.ASCII):
            raise ValueError(f"expected a URL path such as /yolo, not {path!r}")
        return f"/{path.strip('/')}".rstrip("/")

    @field_validator("cors_origins")
    @classmethod
    def _check_origin_schemes(cls, origins: str) -> str:
        if any(origin != "*" and "://" not in origin for origin in _split_origins(origins)):
            raise ValueError("an origin must include its scheme, as in https://app.example")
        return origins

    @model_validator(mode="after")
    def _reject_empty_api_key(self) -> Self:
        """Other empty variables count as unset, but here that would disable authentication."""
        key = self.api_key.get_secret_value() if self.api_key is not None else None
        if key == "" or (key is None and f"{PREFIX}API_KEY" in os.environ):
            raise ValueError(f"the API key is empty: provide one, or unset {PREFIX}API_KEY")
        return self

    @model_validator(mode="after")
    def _reject_misspelled_variables(self) -> Self:
        """A misspelled YOLOSERVE_API_KEY would disable authentication."""
        known_names = [name.upper() for name in type(self).model_fields]
        for variable in os.environ:
            name = variable.removeprefix(PREFIX).upper()
            if not variable.startswith(PREFIX) or name in known_names:
                continue
            if matches := get_close_matches(name, known_names, 1, _MIN_MISSPELLING_SIMILARITY):
                raise ValueError(f"unknown setting {variable}: did you mean {PREFIX}{matches[0]}?")
        return self


def _split_origins(text: str) -> list[str]:
    return [origin.rstrip("/") for origin in text.replace(",", " ").split()]

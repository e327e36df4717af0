"""The content of a request body, whatever its format."""

from dataclasses import dataclass, field

from yolomodel.errors import ImageError, OptionError
from yoloserve.errors import TooLargeError

MAX_FIELD_COUNT = 32
MAX_FIELD_BYTES = 1 << 20
"""For all text fields of a body together."""


@dataclass(slots=True, kw_only=True)
class Upload:
    """One encoded image, or the reason that it could not be extracted."""

    filename: str | None = None
    content: bytes | ImageError


@dataclass(slots=True, kw_only=True)
class Form:
    """The images and the text fields of a body."""

    uploads: list[Upload] = field(default_factory=list)
    fields: dict[str, str] = field(default_factory=dict)

    def get_single_image(self, operation: str) -> bytes:
        """Return the image for an `operation` that accepts exactly one."""
        if len(self.uploads) != 1:
            raise OptionError(f"{operation} accepts one image, not {len(self.uploads)}")
        content = self.uploads[0].content
        if isinstance(content, ImageError):
            raise content
        return content


def check_image_count(image_count: int, max_images: int) -> None:
    if image_count > max_images:
        raise TooLargeError(f"the request exceeds the limit of {max_images} images")

"""Expected errors: those that are not defects of this package. Each message names the cause."""

MAX_QUOTED_LENGTH = 60
"""An error message quotes at most this many characters of a user's text."""


class YoloError(Exception):
    """Base class of the errors that a user can correct."""


class ModelError(YoloError):
    """A model, cfg, weights or checkpoint file is missing, corrupt or unsupported."""


class DataError(YoloError):
    """A dataset or an image directory cannot be used."""


class DeviceError(YoloError):
    """The requested device or precision is unavailable."""


class OptionError(YoloError):
    """An option is out of range, or names an unknown class."""


class ImageError(YoloError):
    """An image is empty, corrupt or truncated."""


class UnsupportedImageError(ImageError):
    """The data is in none of the supported image formats."""


class ImageTooLargeError(ImageError):
    """An image exceeds the pixel limit."""


class EngineError(YoloError):
    """The engine failed on a batch, or has stopped."""


class DeadlineExceededError(YoloError):
    """A request was canceled, or its deadline passed, before inference started."""

    def __init__(self, message: str = "the deadline passed while the image was queued") -> None:
        super().__init__(message)


class TrainingError(YoloError):
    """A training run cannot start or continue."""


def summarize_error(error: BaseException) -> str:
    """Return the first line of an error's message, or else its type."""
    return str(error).strip().partition("\n")[0] or type(error).__name__

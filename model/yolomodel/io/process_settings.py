"""Process-wide settings of the image libraries, for the processes that this project starts."""

import warnings

import cv2
from PIL import Image

from yolomodel.io.image import MAX_PIXELS


def configure_image_libraries() -> None:
    """Tune OpenCV and Pillow for a process that decodes many images concurrently.

    This changes global state, so only entry points call it: the CLI, server workers, Ray replicas
    and data loader workers.
    """
    # Images are processed in parallel, so a thread pool within each call only adds contention.
    cv2.setNumThreads(0)
    # A corrupt image is reported to its sender, not to the log.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    warnings.filterwarnings("ignore", module=r"PIL\.(Tiff|Jpeg|Png)ImagePlugin")
    # `LazyImage` checks its own limit first. Pillow's would still apply to some TIFFs and GIFs.
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS

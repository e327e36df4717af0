"""Only an explicit call changes the global state of the image libraries."""

import subprocess
import sys

import numpy as np
from PIL import Image

from helpers.image_files import (
    FORMATS,
    encode_image,
)

SCRIPT = """
import sys, warnings
import cv2, pillow_heif
from PIL import Image

def get_state():
    options = {name: value for name, value in vars(pillow_heif.options).items() if name.isupper()}
    return [
        cv2.getNumThreads(), cv2.utils.logging.getLogLevel(), Image.MAX_IMAGE_PIXELS,
        list(warnings.filters), "HEIF" in Image.OPEN, options,
    ]

cv2.setNumThreads(3)
Image.MAX_IMAGE_PIXELS = 100_000
warnings.simplefilter("error", Image.DecompressionBombWarning)
initial_state = get_state()

from yolomodel import Detector
with Detector(sys.argv[1], "cpu", "fp32") as detector:
    for path in sys.argv[2:]:
        assert detector.detect(path).to_dict()["detections"], path
assert get_state() == initial_state, (get_state(), initial_state)

from yolomodel.io.process_settings import configure_image_libraries
configure_image_libraries()
assert all(new != old for new, old in zip(get_state()[:4], initial_state))
"""


def test_detector_neither_changes_nor_depends_on_global_state(data, tiny, tmp_path):
    photo = np.asarray(Image.open(data / "photos/dog.jpg").resize((544, 408)))
    paths = [tmp_path / format for format in FORMATS]
    for path in paths:  # Each has over twice the pixels that the script lets Pillow open.
        options = {"speed": 10, "enc_params": {"preset": "ultrafast"}}
        path.write_bytes(encode_image(photo, path.name, **options))
    paths.append(tmp_path / "200-megapixels.jpg")
    Image.fromarray(photo).convert("L").resize((16320, 12240), Image.Resampling.NEAREST).save(
        paths[-1]
    )
    subprocess.run([sys.executable, "-c", SCRIPT, tiny, *paths], check=True)

"""Compare `LazyImage.estimate_decode_bytes` with the measured peak memory, for every format.

Run `python -m benchmarks.decode_memory [MEGAPIXELS] [CASE...]` on Linux. The exit status is 1 if
a peak exceeds its estimate.
"""

import io
import math
import re
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import cv2
import imagecodecs
import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from yolomodel.arrays import Pixels, Size
from yolomodel.io.image import LazyImage
from yolomodel.io.process_settings import configure_image_libraries
from yolomodel.ops.resize import resize_image

PHOTO = Path(__file__).parents[1] / "service/yoloserve/static/sample.jpg"
INPUT_SIZE = (416, 312)
MIB = 1 << 20
DEFAULT_MEGAPIXELS = 12


def encode_with_pillow(format: str, mode: str, rgba: Pixels, **options: Any) -> bytes:
    image = Image.fromarray(rgba)
    image = image.convert("L").convert("P") if mode == "P" else image.convert(mode)
    image.save(output := io.BytesIO(), format, **options)
    return output.getvalue()


def encode_deep(
    encode: Callable[..., Any], channel_count: int, bit_depth: int, rgba: Pixels, **options: Any
) -> bytes:
    samples = rgba[..., :channel_count].squeeze().astype(np.uint16, order="C")
    samples <<= bit_depth - 8
    return bytes(encode(samples, **options))


def list_cases() -> dict[str, Callable[[Pixels], bytes]]:
    """Return the encoder of each case, by name."""
    rotation = Image.Exif()
    rotation[ExifTags.Base.Orientation] = 6
    jpeg = partial(encode_with_pillow, "JPEG")
    png = partial(encode_with_pillow, "PNG", compress_level=1)
    webp = partial(encode_with_pillow, "WEBP", method=0, quality=10)
    avif = partial(encode_with_pillow, "AVIF", speed=10)
    heic = partial(encode_with_pillow, "HEIF", enc_params={"preset": "ultrafast"})
    tiff = partial(encode_with_pillow, "TIFF")
    deep_png = partial(encode_deep, imagecodecs.png_encode, level=1)
    deep_avif = partial(encode_deep, imagecodecs.avif_encode, speed=10, level=50, bitspersample=10)
    return {
        "jpeg": partial(jpeg, "RGB"),
        "jpeg-rotated": partial(jpeg, "RGB", exif=rotation),
        "jpeg-cmyk": partial(jpeg, "CMYK"),
        "jpeg-progressive": partial(jpeg, "RGB", progressive=True),
        "jpeg-progressive-444": partial(jpeg, "RGB", progressive=True, subsampling=0),
        **{f"png-{mode.lower()}": partial(png, mode) for mode in ("1", "LA", "RGB", "RGBA")},
        "png-palette": partial(png, "P", transparency=0),
        "png-gray16": partial(deep_png, 1, 16),
        "png-rgb16": partial(deep_png, 3, 16),
        "png-rgba16": partial(deep_png, 4, 16),
        "webp": partial(webp, "RGB"),
        "webp-alpha": partial(webp, "RGBA"),
        "webp-lossless": partial(webp, "RGBA", lossless=True),
        "webp-animated": lambda rgba: webp(
            "RGBA", rgba, lossless=True, save_all=True, append_images=[Image.fromarray(~rgba)]
        ),
        "avif": partial(avif, "RGB"),
        "avif-444-alpha": partial(avif, "RGBA", subsampling="4:4:4"),
        "avif-10-alpha": partial(deep_avif, 4, 10, pixelformat="yuv444"),
        "heic": partial(heic, "RGB"),
        "heic-tiled": partial(heic, "RGB", tile_size=512),
        "heic-rotated": partial(heic, "RGB", exif=rotation.tobytes()),
        "heic-444-alpha": partial(heic, "RGBA", chroma=444),
        "heic-10-alpha": partial(encode_deep, encode_deep_heic, 4, 16),
        **{f"tiff-{mode.lower()}": partial(tiff, mode) for mode in ("1", "RGB", "RGBA", "F")},
        "tiff-cmyk-rotated": partial(tiff, "CMYK", compression="packbits", exif=rotation),
        "tiff-jpeg": partial(tiff, "RGB", compression="jpeg"),
        "tiff-rgb16": partial(encode_deep, imagecodecs.tiff_encode, 3, 16),
        "bmp": partial(encode_with_pillow, "BMP", "RGB"),
        "gif": partial(encode_with_pillow, "GIF", "P", transparency=0, disposal=2),
    }


def encode_deep_heic(samples: Any) -> bytes:
    image = pillow_heif.from_bytes("RGBA;16", samples.shape[1::-1], samples.tobytes())
    image.save(output := io.BytesIO(), chroma=444, enc_params={"preset": "ultrafast"})
    return output.getvalue()


def read_status_bytes(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def measure_peak(data: bytes, min_size: Size | None) -> tuple[int, int]:
    """Return the estimate and the growth of the peak RSS, in bytes. Needs a new process."""
    configure_image_libraries()
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.
    initial_bytes = read_status_bytes("VmRSS")
    image = LazyImage(data)
    resize_image(image.decode(min_size), INPUT_SIZE)
    return image.estimate_decode_bytes(min_size), read_status_bytes("VmHWM") - initial_bytes


def main() -> int:
    pillow_heif.register_heif_opener()
    megapixels = float(sys.argv[1]) if sys.argv[1:] else DEFAULT_MEGAPIXELS
    height = round(math.sqrt(megapixels * 1e6 * 3 / 4))
    photo = LazyImage(PHOTO).decode()
    rgba = np.asarray(
        cv2.resize(np.dstack([photo, photo[..., 1]]), (height * 4 // 3, height)), np.uint8
    )
    cases = list_cases()
    context = get_context("forkserver")
    context.set_forkserver_preload(["yolomodel"])
    exit_status = 0
    print(f"{'case':32} {'estimate, MiB':>14} {'peak, MiB':>10} {'ratio':>6}")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as executor:
        for name in sys.argv[2:] or cases:
            data = cases[name](rgba)
            for min_size in (None, INPUT_SIZE) if name.startswith("jpeg") else (None,):
                estimate, peak = executor.submit(measure_peak, data, min_size).result()
                label = f"{name}, reduced" if min_size else name
                print(
                    f"{label:32} {estimate / MIB:14.0f} {peak / MIB:10.0f} {estimate / peak:6.2f}"
                )
                exit_status |= peak > estimate
    return exit_status


if __name__ == "__main__":
    sys.exit(main())

"""Every supported image becomes upright RGB, and any other data raises ImageError."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from helpers.image_files import (
    FORMATS,
    LOSSY_TOLERANCE,
    PIXELS,
    compute_decode_error,
    decode_or_none,
    encode_image,
    make_exif,
    make_noise,
)
from helpers.images import make_image, make_pixels
from yolomodel.errors import DataError, ImageError, ImageTooLargeError
from yolomodel.io.image import LazyImage, find_images, is_fast_to_decode

# Pillow warns about the files that these tests corrupt.
pytestmark = pytest.mark.filterwarnings("ignore:::PIL.Image", "ignore:::PIL.TiffImagePlugin")


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        ("JPEG", "CMYK", {}),
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "RGB", {"keep_rgb": True}),
        ("PNG", "RGBA", {}),
        ("TIFF", "CMYK", {}),
        ("BMP", "RGB", {}),
    ],
)
def test_decode_converts_color_models_to_rgb(format, mode, options):
    data = encode_image(PIXELS, format, mode, quality=95, **options)
    assert compute_decode_error(data) < LOSSY_TOLERANCE


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF", "MPO", "AVIF"])
def test_decode_returns_first_frame_of_animation(format):
    later_frames = [Image.fromarray(255 - PIXELS)]
    data = encode_image(PIXELS, format, save_all=True, append_images=later_frames, quality=95)
    assert compute_decode_error(data) < LOSSY_TOLERANCE


def test_lazy_image_accepts_paths_bytes_arrays_and_pillow_images(tmp_path):
    data = encode_image(PIXELS, "PNG")
    path = tmp_path / "misnamed.jpg"
    path.write_bytes(data)
    sources = [path, str(path), data, bytearray(data), PIXELS, Image.fromarray(PIXELS)]
    assert [compute_decode_error(source) for source in sources] == [0] * len(sources)


def test_decode_neither_copies_nor_modifies_array():
    assert np.shares_memory(LazyImage(PIXELS).decode(), PIXELS)
    translucent = np.dstack([PIXELS, PIXELS[..., 0]])
    LazyImage(translucent).decode()
    assert np.array_equal(translucent[..., :3], PIXELS)


def test_decode_matches_pillow_or_opencv_on_public_samples(data):
    paths = find_images([data / "formats"])
    errors = {}
    for path in paths:
        with Image.open(path) as image:
            if image.mode.startswith("I"):  # Pillow's conversion would clip these.
                samples = cv2.imread(path, cv2.IMREAD_UNCHANGED)
                expected = np.dstack([samples >> (2 if samples.max() < 1024 else 8)] * 3)
            else:
                layer = ImageOps.exif_transpose(image).convert("RGBA")
                background = Image.new("RGBA", layer.size, "white")
                expected = np.asarray(Image.alpha_composite(background, layer))[..., :3]
        errors[path.name] = compute_decode_error(path, expected)
    assert len(paths) > 80
    assert {name: error for name, error in errors.items() if error > 1} == {}


@pytest.mark.parametrize("format", FORMATS)
def test_decode_of_truncated_file_fails_or_returns_whole_image(format):
    data = encode_image(make_noise(24, 16), format)
    expected = LazyImage(data).decode()
    results = (decode_or_none(data[:length]) for length in range(len(data)))
    assert all(result is None or np.array_equal(result, expected) for result in results)


def test_decode_of_truncated_public_sample_fails_or_returns_whole_image(data):
    partial_results = []
    for path in find_images([data / "formats"]):
        content = path.read_bytes()
        for length in np.linspace(0, len(content) - 1, 12, dtype=int):
            result = decode_or_none(content[:length])
            if result is not None and not np.array_equal(result, decode_or_none(content)):
                partial_results.append((path.name, length))
    assert partial_results == []


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        *((format, "RGB", {}) for format in ("JPEG", "PNG", "WEBP", "AVIF", "HEIF")),
        *((format, "RGBA", {}) for format in ("WEBP", "AVIF", "HEIF")),
        ("JPEG", "RGB", {"progressive": True}),
        ("PNG", "L", {}),
        ("PNG", "P", {}),
        ("WEBP", "RGB", {"lossless": True}),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
    ],
)
def test_decode_rejects_truncated_file_padded_with_zeros(data, format, mode, options):
    photo = np.asarray(Image.open(data / "photos/dog.jpg").reduce(4))
    content = encode_image(photo, format, mode, **options)
    assert decode_or_none(content) is not None
    for length in np.linspace(len(content) / 10, len(content) - 40, 25, dtype=int):
        assert decode_or_none(content[:length].ljust(len(content), b"\0")) is None, length


@pytest.mark.parametrize("format", FORMATS)
def test_decode_of_mutated_header_returns_declared_size_or_raises_image_error(format):
    data = encode_image(make_pixels(24, 16), format, exif=make_exif(6))
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(400):
        mutated = bytearray(data)
        for offset in rng.integers(min(len(data), 700), size=rng.integers(1, 4)):
            replacements = [rng.bytes(1), b"\0" * 4, b"\xff" * 4, b"\0\0\0\1", b""]
            replacement = replacements[rng.integers(len(replacements))]
            mutated[offset : offset + max(len(replacement), 1)] = replacement
        is_fast_to_decode(bytes(mutated))
        try:
            image = LazyImage(mutated, max_pixels=100_000)
            byte_count = image.estimate_decode_bytes()
            pixels = image.decode()
        except ImageError:
            outcomes.add("rejected")
        else:
            outcomes.add("decoded")
            assert pixels.shape == (*image.size[::-1], 3)
            assert byte_count >= pixels.nbytes
    assert outcomes == {"decoded", "rejected"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"", "is empty"),
        (b"<html>404</html>", "not a supported image.*<html>"),
        ("no-such.jpg", "cannot read no-such.jpg"),
        (PIXELS / 255, "expected a uint8 array"),
        (PIXELS[:0], "no pixels"),
    ],
    ids=["empty", "html", "missing", "floats", "no rows"],
)
def test_lazy_image_error_names_cause(source, message):
    with pytest.raises(ImageError, match=message):
        LazyImage(source)


@pytest.mark.parametrize("format", FORMATS)
def test_lazy_image_enforces_max_pixels(format):
    with pytest.raises(ImageTooLargeError, match="96x72"):
        LazyImage(encode_image(PIXELS, format), max_pixels=96 * 72 - 1)


def test_estimate_decode_bytes_follows_reduction_and_scan_count():
    pixels = make_pixels(4000, 3000)
    baseline = LazyImage(encode_image(pixels, "JPEG"))
    progressive = LazyImage(encode_image(pixels, "JPEG", progressive=True))
    assert baseline.estimate_decode_bytes((416, 312)) < pixels.nbytes / 3
    assert pixels.nbytes < baseline.estimate_decode_bytes() < 2 * pixels.nbytes
    # Its 4:2:0 coefficients take 3 bytes per pixel at any reduction.
    assert progressive.estimate_decode_bytes((416, 312)) > pixels.nbytes


def test_is_fast_to_decode_accepts_only_small_single_scan_jpeg():
    assert is_fast_to_decode(make_image(1920, 1080))
    slow_files = [
        make_image(2000, 1500),
        make_image(format="PNG"),
        encode_image(PIXELS, "JPEG", progressive=True),
        make_image() + bytes(1 << 20),
        b"",
    ]
    assert not any(map(is_fast_to_decode, slow_files))


def test_find_images_recurses_and_skips_hidden_files(tmp_path):
    for name in ("b.JPG", "a/c.png", "a/._c.png", ".git/d.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert find_images([tmp_path]) == [tmp_path / "a/c.png", tmp_path / "b.JPG"]
    with pytest.raises(DataError, match="does not exist"):
        find_images([tmp_path / "typo"])

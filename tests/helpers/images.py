"""Seeded synthetic images."""

import io

import numpy as np
from PIL import Image


def make_pixels(width=160, height=120, seed=0):
    """Return an RGB array of randomly colored blocks."""
    blocks = np.random.default_rng(seed).integers(256, size=(6, 8, 3), dtype=np.uint8)
    return np.array(Image.fromarray(blocks).resize((width, height), Image.Resampling.NEAREST))


def make_image(width=160, height=120, seed=0, format="JPEG"):
    """Return the result of `make_pixels`, encoded."""
    output = io.BytesIO()
    Image.fromarray(make_pixels(width, height, seed)).save(output, format)
    return output.getvalue()

"""Reads Darknet's `.weights` files: a header, then each convolution's parameters as float32."""

from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from yolomodel.errors import ModelError
from yolomodel.modeling.network import ConvBlock, Network

ALEXEYAB_VERSION = (0, 2, 5)
"""The version that AlexeyAB's Darknet writes. Joseph Redmon's writes 0.2.0."""


def read_weights_version(path: Path) -> tuple[int, ...]:
    """Return the major, minor and revision numbers, or fewer from a truncated file."""
    try:
        return tuple(np.fromfile(path, "<i4", count=3).tolist())
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error


def get_stored_tensors(block: ConvBlock) -> list[Tensor]:
    """Return a block's tensors in the order of the file."""
    norm = block.norm
    if isinstance(norm, nn.BatchNorm2d):
        tensors = [norm.bias, norm.weight, norm.running_mean, norm.running_var]
    else:
        tensors = [block.conv.bias]
    return [tensor for tensor in (*tensors, block.conv.weight) if tensor is not None]


def load_weights(network: Network, path: Path, *, partial: bool = False) -> int:
    """Load a weights file into `network`, and return the number of convolutions loaded.

    With `partial`, the file may end after any convolution, like the backbone `darknet53.conv.74`.
    """
    # The count of images seen, which follows the version, has 64 bits since version 0.2.
    header_bytes = 16 if read_weights_version(path) < (0, 2) else 20
    file_bytes = path.stat().st_size
    blocks = [get_stored_tensors(block) for block in network.get_conv_blocks()]
    block_bytes = (4 * sum(map(Tensor.numel, block)) for block in blocks)
    offsets = list(accumulate(block_bytes, initial=header_bytes))
    if file_bytes != offsets[-1] and not (partial and file_bytes in offsets[1:]):
        raise ModelError(
            f"{path} has {file_bytes:,} bytes, but this architecture needs {offsets[-1]:,}: "
            "the file is incomplete, or belongs to another cfg"
        )
    loaded_count = offsets.index(file_bytes)
    with path.open("rb") as file, torch.no_grad():
        file.seek(header_bytes)
        for tensor in (tensor for block in blocks[:loaded_count] for tensor in block):
            values = np.fromfile(file, "<f4", count=tensor.numel())
            if not np.isfinite(values).all():
                raise ModelError(f"{path} contains NaN or infinity: its training diverged")
            tensor.copy_(torch.from_numpy(values).view_as(tensor))
    return loaded_count

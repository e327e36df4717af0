"""Array types. Functions typed with `Array` accept both NumPy arrays and torch tensors."""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]
type Pixels = NDArray[np.uint8]
"""RGB, of shape (height, width, 3) or (batch, height, width, 3)."""
type Size = tuple[int, int]
"""(width, height) in pixels."""
type Region = tuple[int, int, int, int]
"""(x1, y1, x2, y2) in pixels, excluding x2 and y2."""

Array = TypeVar("Array", NDArray[Any], "Tensor")

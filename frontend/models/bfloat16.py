"""NumPy has no `bfloat16`, so it is held in `float32`, of which it is the upper half."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyshape.frontend.numpy.shortcuts import primitive


def from_bits(halves: NDArray[np.uint16]) -> NDArray[np.float32]:
    return np.left_shift(halves, 16, dtype=np.uint32).view(np.float32)


def rounded(x: Any) -> Any:
    """To the nearest `bfloat16`, and ties to even. `x` is known or traced."""
    values = x.astype(np.float32, copy=False)
    is_known = isinstance(values, np.ndarray | np.generic)
    bits = values.view(np.uint32) if is_known else primitive("to_bits", values)
    with np.errstate(over="ignore"):  # only that of a NaN wraps
        bits = (bits + (0x7FFF + ((bits >> 16) & 1))) & 0xFFFF0000
    nearest = bits.view(np.float32) if is_known else primitive("from_bits", bits)
    return np.where(np.isnan(values), values, nearest)

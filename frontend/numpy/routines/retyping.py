"""An array's bytes, in little-endian order, as a dtype of another width or as complex numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.numpy.shortcuts import join


def _part_width(dtype: Any) -> int:
    return int(dtype.itemsize // (2 if dtype.kind == "c" else 1))


def resplit(a: Any, dtype: Any) -> Any:
    """The values of `a.view(dtype)`."""
    if not a.ndim:
        if a.itemsize != dtype.itemsize:
            raise ValueError("a 0-d array can only be viewed as a dtype of its own width")
        return resplit(a[None], dtype).reshape(())
    *outer, length = a.shape
    if a.itemsize != dtype.itemsize:
        if length != 1 and a.size and a.strides[-1] != a.itemsize:
            raise ValueError(
                "To change to a dtype of another size, the last axis must be contiguous"
            )
        if length * a.itemsize % dtype.itemsize:
            raise ValueError("the size of the new dtype must divide the bytes of the last axis")
    given, wanted = _part_width(a.dtype), _part_width(dtype)
    parts = np.stack([a.real, a.imag], -1) if a.dtype.kind == "c" else a
    count = length * a.itemsize // wanted
    words = parts.copy().view(f"u{given}")
    if given > wanted:
        words = words[..., None] >> np.arange(0, 8 * given, 8 * wanted, dtype=words.dtype)
    elif given < wanted:
        words = words.reshape(*outer, count, wanted // given).astype(f"u{wanted}")
        words = np.bitwise_or.reduce(
            words << np.arange(0, 8 * wanted, 8 * given, dtype=words.dtype), -1
        )
    words = words.astype(f"u{wanted}").reshape(*outer, count).copy()
    if dtype.kind != "c":
        return words.view(dtype).copy()
    numbers = words.view(f"f{wanted}")
    return join(numbers[..., ::2], numbers[..., 1::2])

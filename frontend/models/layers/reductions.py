"""Reductions and orders that NumPy lacks. They work on known arrays too."""

from __future__ import annotations

from typing import Any

import numpy as np


def log_sum_exp(x: Any, axis: tuple[int, ...], keepdims: bool) -> Any:
    top = np.max(x, axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    result = np.log(np.sum(np.exp(x - top), axis, keepdims=True)) + top
    return result if keepdims else np.squeeze(result, axis)


def stable_order(x: Any, axis: int, descending: bool) -> Any:
    """Of equal elements, the first comes first in either direction. NaN is the greatest."""
    if not descending:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)

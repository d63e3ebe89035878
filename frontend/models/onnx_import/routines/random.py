"""Draws from a generator."""

from __future__ import annotations

from typing import Any

import numpy as np


def normal(rng: Any, shape: Any, dtype: Any) -> Any:
    return rng.standard_normal(shape, dtype)


def uniform(rng: Any, shape: Any, dtype: Any) -> Any:
    return rng.random(shape, dtype)


def legacy_uniform(state: Any, shape: Any) -> Any:
    return state.random_sample(shape)


def classes(rng: Any, totals: Any, count: int) -> Any:
    """Each row of `totals` has the running total of its classes' weights."""
    draws = rng.random((len(totals), count))
    found = np.empty(draws.shape, np.int64)
    for row in range(len(totals)):
        found[row] = np.searchsorted(totals[row, :-1], draws[row] * totals[row, -1], "right")
    return found

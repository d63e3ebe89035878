"""Polynomials, as arrays of coefficients."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.registry import foreign, routine


@routine(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = np.asarray(x)
    total = np.zeros_like(x)
    for coefficient in np.asarray(p):
        total = total * x + coefficient
    return total


@routine(np.vander)
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    x = np.asarray(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    result = np.ones((len(x), len(x) if N is None else N), np.result_type(x.dtype, np.intp))
    powers = result if increasing else result[:, ::-1]
    for k in range(1, result.shape[1]):
        powers[:, k] = powers[:, k - 1] * x
    return result


@foreign("numpy.polynomial.polyutils")
def mapdomain(x: Any, old: Any, new: Any) -> Any:
    """NumPy's would make an array of objects of the series that `convert` gives it."""
    offset, scale = np.polynomial.polyutils.mapparms(old, new)
    return offset + scale * (np.asarray(x) if isinstance(x, (list, tuple, range)) else x)

"""Polynomials, as arrays of coefficients."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.registry import routine
from anyshape.frontend.signals import unsupported


@routine(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = np.asarray(x)
    total = np.zeros_like(x)
    for coefficient in np.asarray(p):
        total = total * x + coefficient
    return total


@routine(np.polynomial.polynomial.polyval)
def polyval_from_lowest(x: Any, c: Any) -> Any:
    coefficients = np.atleast_1d(c)
    if coefficients.ndim > 1:
        unsupported("`polyval` of several polynomials at once", "call it for each")
    if not len(coefficients):
        raise IndexError("a polynomial needs a coefficient")
    x, coefficients = np.asarray(x) if np.ndim(x) else x, coefficients + 0.0
    total = coefficients[-1] + x * 0
    for coefficient in coefficients[-2::-1]:
        total = coefficient + total * x
    return total


@routine(np.polyder)
def polyder(p: Any, m: Any = 1) -> Any:
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    p = np.asarray(p)
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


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

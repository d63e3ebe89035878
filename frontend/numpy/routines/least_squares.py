"""Least squares for a tall matrix, which LAPACK would read once for each of its columns.

Where the columns are far from dependent, the normal equations with one step of refinement are as
accurate, and need only products. LAPACK then decomposes a small square matrix.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.numpy.routines import library_loops
from anyshape.frontend.subroutines import subroutine

_LEAST_ELEMENTS = 500
_LEAST_ROWS = 8  # for each column
_MAX_CONDITION = 1e6  # of the normal equations, once the columns have one length
_MAX_SQUARE = 1e200  # of a column's length or its reciprocal, so that no product leaves the range


def call(ufunc: Any, name: str, a: Any, b: Any, rcond: Any, *, signature: str) -> Any:
    """In place of the ufunc under `np.linalg.lstsq`."""
    if signature[0] == "d" and a.size >= _LEAST_ELEMENTS and len(a) >= _LEAST_ROWS * a.shape[1]:
        design, targets = np.asarray(a, np.float64), np.asarray(b, np.float64)
        cosines, lengths = _angles(design, targets)
        if np.isfinite(cosines[0, 0]):
            squares, axes = np.linalg.eigh(cosines)
            if squares[0] * _MAX_CONDITION > squares[-1]:
                root, inverse = _roots(squares, axes, lengths)
                values = np.linalg.svd(root, compute_uv=False)
                if values[-1] > 2 * np.maximum(rcond, np.finfo(float).eps) * values[0]:
                    return *_refined(design, targets, inverse), np.intc(len(values)), values
    return library_loops.call(ufunc, name, a, b, rcond, signature=signature)


@subroutine
def _angles(a: Any, b: Any) -> tuple[Any, Any]:
    """The columns' cosines with each other, and lengths. The first is NaN if they will not do."""
    products = a.T @ a
    lengths = np.empty(len(products))
    is_in_range = True
    for k in range(len(lengths)):
        lengths[k] = np.sqrt(products[k, k])
        is_in_range &= 1 / _MAX_SQUARE < products[k, k] < _MAX_SQUARE
    for k in range(b.shape[1]):
        is_in_range &= 1 / _MAX_SQUARE < (b[:, k] * b[:, k]).sum() < _MAX_SQUARE
    cosines = products / (lengths[:, None] * lengths)
    if not is_in_range:
        cosines[0, 0] = np.nan
    return cosines, lengths


@subroutine
def _roots(squares: Any, axes: Any, lengths: Any) -> tuple[Any, Any]:
    """A square matrix with the tall one's singular values, and the transpose of its inverse."""
    scales = lengths[:, None] * np.sqrt(squares)
    return axes * scales, axes / scales


@subroutine
def _refined(a: Any, b: Any, inverse: Any) -> tuple[Any, Any]:
    x, left = np.zeros((a.shape[1], b.shape[1])), b.copy()
    for _ in range(2):
        x += inverse @ (inverse.T @ (a.T @ left))
        left = b - a @ x
    return x, (left * left).sum(axis=0)

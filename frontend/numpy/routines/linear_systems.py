"""Factoring matrices. Each works on a whole stack at once, in double precision as NumPy does."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from anyshape.frontend.registry import routine

# Columns are eliminated so many at a time, which leaves most of the work to matrix products.
_PANEL = 48

_SlogdetResult: Any = type(np.linalg.slogdet([[1.0]]))


def _square(a: Any) -> Any:
    a = np.asarray(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    return a


def _result_dtype(*arrays: Any) -> Any:
    if any(a.dtype == np.float16 for a in arrays):
        raise TypeError("array type float16 is unsupported in linalg")
    return np.result_type(*[a.dtype if a.dtype.kind in "fc" else np.float64 for a in arrays])


def _workspace(*parts: Any) -> Any:
    """The matrices side by side, with at most one axis for the stack."""
    stack = np.broadcast_shapes(*[part.shape[:-2] for part in parts])
    whole = [np.broadcast_to(part, (*stack, *part.shape[-2:])) for part in parts]
    work = np.concatenate(whole, -1, dtype=np.result_type(*parts, np.float64))
    return work.reshape(math.prod(stack), *work.shape[-2:]) if len(stack) > 1 else work


def _weighted(weights: Any, rows: Any) -> Any:
    return (weights[..., None] * rows).sum(-2)


def _eliminate(a: Any) -> Any:
    """Eliminates in place, with partial pivoting, and gives the parity of the swaps.

    What it leaves below the diagonal means nothing.
    """
    n, odd = a.shape[-2], np.zeros(a.shape[:-2], bool)
    stack, is_large = (np.arange(len(a)),) if a.ndim > 2 else (), n > _PANEL
    for start in range(0, n, _PANEL):
        width = min(_PANEL, n - start)
        reach = start + width if is_large else a.shape[-1]
        left, right = a[..., start:, start:reach], a[..., start:, reach:]
        panel = left.mT.copy().mT if is_large else left  # with dense columns, if they are long
        for k in range(width):
            column = panel[..., k:, k]
            best = k + (np.abs(column.real) + np.abs(column.imag)).argmax(-1)
            odd ^= best != k
            own = _taken_for(panel, (*stack, best), k)
            panel[..., k, :] = own
            if is_large:
                rest = _taken_for(right, (*stack, best), k)
                right[..., k, :] = rest - _weighted(own[..., :k], right[..., :k, :])
            pivot = own[..., k, None]
            factors = panel[..., k + 1 :, k] / np.where(pivot == 0, 1, pivot)
            panel[..., k + 1 :, k] = factors
            panel[..., k + 1 :, k + 1 :] -= factors[..., None] * own[..., None, k + 1 :]
        if is_large:
            left[..., :width, :] = panel[..., :width, :]
            right[..., width:, :] -= panel[..., width:, :] @ right[..., :width, :]
    return odd


def _taken_for(rows: Any, place: Any, k: int) -> Any:
    """Takes out the row at a place, and puts row `k` there."""
    taken = rows[place].copy()
    rows[place] = rows[..., k, :]
    return taken


def _solved(a: Any, b: Any) -> Any:
    dtype, n = _result_dtype(a, b), a.shape[-1]
    if b.shape[-2] != n:
        raise ValueError(f"solve: the shapes {a.shape} and {b.shape} do not match")
    work = _workspace(a, b)
    _eliminate(work)
    if np.any(np.diagonal(work, 0, -2, -1) == 0):
        raise np.linalg.LinAlgError("Singular matrix")
    x = work[..., n:].copy()
    for stop in range(n, 0, -_PANEL):
        start = max(stop - _PANEL, 0)
        for k in range(stop - 1, start - 1, -1):
            known = _weighted(work[..., k, k + 1 : stop], x[..., k + 1 : stop, :])
            x[..., k, :] = (x[..., k, :] - known) / work[..., k, k, None]
        x[..., :start, :] -= work[..., :start, start:stop] @ x[..., start:stop, :]
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return x.astype(dtype, copy=False).reshape(*stack, *b.shape[-2:])


@routine(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = _square(a), np.asarray(b)
    if not b.ndim:
        raise ValueError("solve: the right-hand side has no axes")
    return _solved(a, b[:, None])[..., 0] if b.ndim == 1 else _solved(a, b)


@routine(np.linalg.inv)
def inv(a: Any) -> Any:
    a = _square(a)
    return _solved(a, np.eye(a.shape[-1], dtype=a.dtype))


def _sign_and_logarithm(a: Any) -> tuple[Any, Any]:
    work = _workspace(a)
    odd = _eliminate(work)
    pivots = np.diagonal(work, 0, -2, -1)
    singular, sizes = (pivots == 0).any(-1), np.abs(pivots)
    signs = pivots / sizes if a.dtype.kind == "c" else np.where(pivots < 0, -1.0, 1.0)
    sign = np.where(singular, 0, np.where(odd, -signs.prod(-1), signs.prod(-1)))
    logarithm = np.where(singular, -np.inf, np.log(sizes).sum(-1))
    return sign.reshape(a.shape[:-2]), logarithm.reshape(a.shape[:-2])


@routine(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    a = _square(a)
    dtype, (sign, logarithm) = _result_dtype(a), _sign_and_logarithm(a)
    return _SlogdetResult(sign.astype(dtype)[()], logarithm.astype(np.finfo(dtype).dtype)[()])


@routine(np.linalg.det)
def det(a: Any) -> Any:
    a = _square(a)
    dtype, (sign, logarithm) = _result_dtype(a), _sign_and_logarithm(a)
    return (sign * np.exp(logarithm)).astype(dtype)


@routine(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    a = _square(a)
    dtype, n, work = _result_dtype(a), a.shape[-1], _workspace(a if upper else a.mT)
    work = np.ascontiguousarray(work)  # the upper factor, whose rows are dense
    for start in range(0, n, _PANEL):
        stop = min(start + _PANEL, n)
        above = work[..., :start, start:]
        work[..., start:stop, start:] -= above[..., : stop - start].conj().mT @ above
        for k in range(start, stop):
            known = _weighted(work[..., start:k, k].conj(), work[..., start:k, k:])
            row = work[..., k, k:] - known
            if np.any(row[..., 0].real <= 0):
                raise np.linalg.LinAlgError("Matrix is not positive definite")
            root = np.sqrt(row[..., 0].real)
            work[..., k, k:] = row / root[..., None]
            work[..., k, k] = root
    work = work.reshape(a.shape)
    return (np.triu(work) if upper else np.tril(work.mT)).astype(dtype, order="C")


@routine(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    a, n = _square(a), operator.index(n)
    if n == 0:
        return np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape).copy()
    if n < 0:
        a, n = inv(a), -n
    while n % 2 == 0:
        a, n = a @ a, n // 2
    result = a
    while n > 1:
        a, n = a @ a, n // 2
        if n % 2:
            result = result @ a
    return result

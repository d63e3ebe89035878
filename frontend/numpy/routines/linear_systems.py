"""Factoring matrices, in double precision as NumPy does.

The small matrices of a stack are done many at a time, side by side in the lanes of a vector.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from anyshape.frontend.numpy.shortcuts import block_of, looked_up, on_gpu
from anyshape.frontend.registry import routine
from anyshape.frontend.subroutines import subroutine

# Columns are eliminated so many at a time, which leaves most of the work to matrix products.
_PANEL = 48
_BLOCK = 16384  # elements of a stack of small matrices, which stay in the cache
_LANES = 16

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


def _stacked(*parts: Any) -> list[Any]:
    """In one dtype of double precision, and with at most one axis for the stack."""
    stack = np.broadcast_shapes(*[part.shape[:-2] for part in parts])
    count, dtype = (math.prod(stack),) if stack else (), np.result_type(*parts, np.float64)
    parts = tuple(part.astype(dtype, copy=False) for part in parts)
    whole = [np.broadcast_to(part, (*stack, *part.shape[-2:])) for part in parts]
    return [part.reshape(*count, *part.shape[-2:]) for part in whole]


def _in_blocks(work: Any, a: Any, b: Any, shape: Any) -> Any:
    """`work(a, b)`, which has this shape for each matrix, a block at a time on each thread.

    A GPU takes the whole stack as one block.
    """
    if a.ndim == 2:
        return work(a, b)
    n, result = a.shape[-1], np.empty((len(a), *shape), a.dtype)
    fitting = _BLOCK // _LANES // max(n * (n + b.shape[-1]), 1) * _LANES
    count = max(fitting, len(a) * on_gpu(), 1)
    for number in range((len(a) + count - 1) // count):
        own = block_of(result, 0, number, count)
        own[...] = work(block_of(a, 0, number, count), block_of(b, 0, number, count))
    return result


def _workspace(a: Any, b: Any) -> Any:
    """The matrices side by side. The axis of a stack is the dense one."""
    *stack, n, _ = a.shape
    work = np.empty((n, n + b.shape[-1], *stack), a.dtype)
    work = work.transpose(2, 0, 1) if stack else work
    work[..., :n], work[..., n:] = a, b
    return work


def _weighted(weights: Any, rows: Any) -> Any:
    return (weights[..., None] * rows).sum(-2)


def _row(a: Any, stack: Any, number: Any) -> Any:
    """A copy. The host would have to wait for a GPU's number to make a view, so kernels index."""
    if not stack and on_gpu():
        return a[np.reshape(number, 1)][0]
    return a[*stack, number].copy()


def _set_row(a: Any, stack: Any, number: Any, row: Any) -> None:
    if not stack and on_gpu():
        a[np.reshape(number, 1)] = row
    else:
        a[*stack, number] = row


def _eliminate_by_elements(a: Any) -> bool:
    """For one small matrix, on which array statements would spend most of their time starting."""
    (n, width), odd = a.shape, False
    for k in range(n):
        best, most = k, np.float64(0)
        for i in range(k, n):
            size = abs(a[i, k].real) + abs(a[i, k].imag)
            if size > most or size != size:
                best, most = i, size
        if best != k:
            odd = not odd
            for j in range(k, width):
                a[k, j], a[best, j] = a[best, j], a[k, j]
        pivot = a[k, k] if most != 0 else a.dtype.type(1)
        for i in range(k + 1, n):
            factor = a[i, k] / pivot
            for j in range(k + 1, width):
                a[i, j] -= factor * a[k, j]
    return odd


@subroutine
def _eliminated(square: Any, beside: Any) -> tuple[Any, Any]:
    """Both, after an elimination with partial pivoting, and the parity of the swaps.

    What it leaves below the diagonal means nothing.
    """
    a = _workspace(square, beside)
    n, odd = a.shape[-2], np.zeros(a.shape[:-2], bool)
    if a.ndim == 2 and a.size <= _BLOCK and not on_gpu():
        odd[()] = _eliminate_by_elements(a)
        return a, odd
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
            own = _row(panel, stack, best)
            if stack or on_gpu() or best != k:
                _set_row(panel, stack, best, panel[..., k, :])
                panel[..., k, :] = own
            pivot = own[..., k, None]
            factors = panel[..., k + 1 :, k] / np.where(pivot == 0, 1, pivot)
            if is_large:
                rest = _row(right, stack, best)
                _set_row(right, stack, best, right[..., k, :])
                right[..., k, :] = rest - _weighted(own[..., :k], right[..., :k, :])
                panel[..., k + 1 :, k] = factors
            panel[..., k + 1 :, k + 1 :] -= factors[..., None] * own[..., None, k + 1 :]
        if is_large:
            left[..., :width, :] = panel[..., :width, :]
            right[..., width:, :] -= panel[..., width:, :] @ right[..., :width, :]
    return a, odd


def _substitute(work: Any, x: Any, k: int, stop: int) -> None:
    """Solves for row `k`. Written by elements, it needs no test for overlap."""
    if work.ndim == 2 and not on_gpu():
        for j in range(x.shape[1]):
            known = x.dtype.type(0)
            for i in range(k + 1, stop):
                known += looked_up(work[k], i) * looked_up(x[:, j], i)
            x[k, j] = (x[k, j] - known) / work[k, k]
    else:
        known = _weighted(work[..., k, k + 1 : stop], x[..., k + 1 : stop, :])
        x[..., k, :] = (x[..., k, :] - known) / work[..., k, k, None]


@subroutine
def _solution(a: Any, b: Any) -> Any:
    n, work = a.shape[-1], _eliminated(a, b)[0]
    if np.any(np.diagonal(work, 0, -2, -1) == 0):
        raise np.linalg.LinAlgError("Singular matrix")
    x = work[..., n:].copy("K")
    for stop in range(n, 0, -_PANEL):
        start = max(stop - _PANEL, 0)
        for k in range(stop - 1, start - 1, -1):
            _substitute(work, x, k, stop)
        if start:
            x[..., :start, :] -= work[..., :start, start:stop] @ x[..., start:stop, :]
    return x


def _solved(a: Any, b: Any) -> Any:
    dtype, stack = _result_dtype(a, b), np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if b.shape[-2] != a.shape[-1]:
        raise ValueError(f"solve: the shapes {a.shape} and {b.shape} do not match")
    squares, sides = _stacked(a, b)
    x = _in_blocks(_solution, squares, sides, b.shape[-2:])
    return x.astype(dtype, "C", copy=False).reshape(*stack, *b.shape[-2:])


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


@subroutine
def _signs_and_logarithms(a: Any, nothing: Any) -> Any:
    work, odd = _eliminated(a, nothing)
    pivots = np.diagonal(work, 0, -2, -1)
    singular, sizes = (pivots == 0).any(-1), np.abs(pivots)
    signs = pivots / sizes if a.dtype.kind == "c" else np.where(pivots < 0, -1.0, 1.0)
    sign = np.where(singular, 0, np.where(odd, -signs.prod(-1), signs.prod(-1)))
    return np.stack([sign, np.where(singular, -np.inf, np.log(sizes).sum(-1))], -1)


def _sign_and_logarithm(a: Any) -> tuple[Any, Any]:
    (stacked,) = _stacked(a)
    both = _in_blocks(_signs_and_logarithms, stacked, stacked[..., :0], (2,))
    return both[..., 0].reshape(a.shape[:-2]), both[..., 1].real.reshape(a.shape[:-2])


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


@subroutine
def _upper_factor(a: Any, nothing: Any) -> Any:
    n, work = a.shape[-1], _workspace(a, nothing)
    for start in range(0, n, _PANEL):
        stop = min(start + _PANEL, n)
        if start:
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
    return work


@routine(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    a = _square(a)
    dtype, (stacked,) = _result_dtype(a), _stacked(a if upper else a.mT)
    work = _in_blocks(_upper_factor, stacked, stacked[..., :0], a.shape[-2:]).reshape(a.shape)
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

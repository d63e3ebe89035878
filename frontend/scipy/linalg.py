"""`scipy.linalg`: factorisations, linear systems and the exponential."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape.frontend.registry import foreign
from anyshape.frontend.scipy import tridiagonal
from anyshape.frontend.scipy.lapack import (
    checked,
    checked_square,
    dtype_of,
    lapack,
    sides,
    with_workspace,
)
from anyshape.frontend.signals import unsupported

_TRANSPOSES = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}
# How many diagonals below and above the main one are read.
_BANDS: dict[str, Any] = {"diagonal": (0, 0), "tridiagonal": (1, 1)}
_BANDS |= {"upper triangular": (0, None), "lower triangular": (None, 0)}
_in_linalg = foreign("scipy.linalg")
# Up to this norm, Padé's approximant of degree 13 is exact in double precision (Higham, 2005).
_PADE_NORM = 5.371920351148152
_PADE = tuple(math.comb(13, k) / math.perm(26, k) for k in range(14))


def _factored(a: Any, lower: Any, check_finite: Any) -> Any:
    a = checked_square(a, check_finite)
    c, n = np.array(a, dtype_of(a), order="F"), len(a)
    if n and (info := lapack("potrf", c.dtype, "L" if lower else "U", n, c, n, writes=[c])):
        raise np.linalg.LinAlgError(
            f"{info}-th leading minor of the array is not positive definite"
        )
    return c


@_in_linalg
def cho_factor(a: Any, lower: Any = False, check_finite: Any = True) -> Any:
    return _factored(a, lower, check_finite), lower


@_in_linalg
def cholesky(a: Any, lower: Any = False, check_finite: Any = True) -> Any:
    c = _factored(a, lower, check_finite)
    return (np.triu(c.T) if lower else np.tril(c.T)).T


@_in_linalg
def cho_solve(c_and_lower: Any, b: Any, check_finite: Any = True) -> Any:
    c = checked_square(c_and_lower[0], check_finite)
    dtype, n = dtype_of(c, np.asarray(b)), len(c)
    (x, columns), triangle = sides(b, n, dtype, check_finite), "L" if c_and_lower[1] else "U"
    if x.size:
        lapack(
            "potrs", dtype, triangle, n, columns, np.asfortranarray(c, dtype), n, x, n, writes=[x]
        )
    return x


@_in_linalg
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    check_finite: Any = True,
) -> Any:
    a, operation = checked_square(a, check_finite), _TRANSPOSES[trans]
    dtype, n = dtype_of(a, np.asarray(b)), len(a)
    x, columns = sides(b, n, dtype, check_finite)
    if operation != "C" and not a.flags.f_contiguous:  # its transpose needs no copy
        a, lower, operation = a.T, not lower, "T" if operation == "N" else "N"
    modes = "L" if lower else "U", operation, "U" if unit_diagonal else "N"
    given = n, columns, np.asfortranarray(a, dtype), n, x, n
    if x.size and (info := lapack("trtrs", dtype, *modes, *given, writes=[x])):
        raise np.linalg.LinAlgError(f"singular matrix: resolution failed at diagonal {info - 1}")
    return x


@_in_linalg
def lu_factor(a: Any, check_finite: Any = True) -> Any:
    a = checked(a, check_finite)
    lu, pivots = np.array(a, dtype_of(a), order="F"), np.ones(min(a.shape), np.int32)
    if lu.size:
        lapack("getrf", lu.dtype, *lu.shape, lu, len(lu), pivots, writes=[lu, pivots])
    return lu, pivots - np.int32(1)


@_in_linalg
def lu(a: Any, permute_l: Any = False, check_finite: Any = True) -> Any:
    both, pivots = lu_factor(a, check_finite)
    rows, rank = np.arange(len(both)), len(pivots)
    for k in range(rank):
        rows[k], rows[pivots[k]] = rows[pivots[k]], rows[k]
    lower = np.tril(both[:, :rank], -1) + np.eye(len(both), rank, dtype=both.dtype)
    upper, order = np.ascontiguousarray(np.triu(both[:rank])), np.argsort(rows)
    if permute_l:
        return lower[order], upper
    return np.eye(len(both), dtype=both.real.dtype)[order], np.ascontiguousarray(lower), upper


@_in_linalg
def lu_solve(lu_and_piv: Any, b: Any, trans: Any = 0, check_finite: Any = True) -> Any:
    lu, pivots = (
        checked_square(lu_and_piv[0], False),
        np.asarray(lu_and_piv[1], np.int32) + np.int32(1),
    )
    dtype, n = dtype_of(lu, np.asarray(b)), len(lu)
    if pivots.shape != (n,) or np.any((pivots < 1) | (pivots > n)):
        raise ValueError("the pivots are not those of this factorisation")
    x, columns = sides(b, n, dtype, check_finite)
    if x.size:
        lapack(
            "getrs",
            dtype,
            _TRANSPOSES[trans],
            n,
            columns,
            np.asfortranarray(lu, dtype),
            n,
            pivots,
            x,
            n,
            writes=[x],
        )
    return x


@_in_linalg
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    check_finite: Any = True,
) -> Any:
    (below, above), ab = l_and_u, checked(ab, check_finite)
    dtype, n = dtype_of(ab, np.asarray(b)), ab.shape[1]
    x, columns = sides(b, n, dtype, check_finite)
    if min(below, above) < 0 or below + above + 1 != len(ab):
        raise ValueError(f"l + u + 1 is {below + above + 1}, but ab has {len(ab)} rows")
    if n == 1 or not x.size:
        return x / ab[above, 0] if n else x
    if below == above == 1:
        if x.ndim == 1 and dtype.kind == "f":
            found, is_stable = tridiagonal.solved(ab.astype(dtype, copy=False), x)
            if is_stable:
                return found
        bands = [np.array(each, dtype) for each in (ab[2, :-1], ab[1], ab[0, 1:])]
        info = lapack("gtsv", dtype, n, columns, *bands, x, n, writes=[*bands, x])
    else:
        room, pivots = np.zeros((below + len(ab), n), dtype, "F"), np.empty(n, np.int32)
        room[below:] = ab
        info = lapack(
            "gbsv",
            dtype,
            n,
            below,
            above,
            columns,
            room,
            len(room),
            pivots,
            x,
            n,
            writes=[room, pivots, x],
        )
    if info:
        raise np.linalg.LinAlgError("singular matrix")
    return x


@_in_linalg
def cholesky_banded(ab: Any, lower: Any = False, check_finite: Any = True) -> Any:
    ab = checked(ab, check_finite)
    c = np.array(ab, dtype_of(ab), order="F")
    given = "L" if lower else "U", c.shape[1], len(c) - 1, c, len(c)
    if c.size and (info := lapack("pbtrf", c.dtype, *given, writes=[c])):
        raise np.linalg.LinAlgError(f"{info}-th leading minor not positive definite")
    return c


@_in_linalg
def cho_solve_banded(cb_and_lower: Any, b: Any, check_finite: Any = True) -> Any:
    c = checked(cb_and_lower[0], check_finite)
    dtype, n, triangle = dtype_of(c, np.asarray(b)), c.shape[1], "L" if cb_and_lower[1] else "U"
    (x, columns), c = sides(b, n, dtype, check_finite), np.asfortranarray(c, dtype)
    if not len(c):
        raise ValueError("the matrix has no bands")
    if x.size:
        lapack("pbtrs", dtype, triangle, n, len(c) - 1, columns, c, len(c), x, n, writes=[x])
    return x


@_in_linalg
def solveh_banded(ab: Any, b: Any, lower: Any = False, check_finite: Any = True) -> Any:
    bands = np.asarray(ab, dtype_of(np.asarray(ab), np.asarray(b)))
    return cho_solve_banded((cholesky_banded(bands, lower, check_finite), lower), b, check_finite)


@_in_linalg
def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: Any = True) -> Any:
    """By Levinson's recursion. `first` and `last` solve for the unit vectors at the two ends."""
    c, r = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, np.conj(c_or_cr))
    c, r = checked(c, check_finite, (1,)), checked(r, check_finite, (1,))
    dtype = np.result_type(c, r, np.asarray(b), np.float64)
    b = sides(b, len(c), dtype, check_finite)[0]
    if len(r) != len(c):
        raise ValueError("incompatible dimensions")
    x, (first, last) = np.zeros(b.shape, dtype), np.zeros((2, len(c)), dtype)
    for k in range(len(c)):
        below, above = c[k:0:-1] @ first[:k], r[k:0:-1] @ last[:k]  # `last` is kept reversed
        if (pivot := 1 - below * above if k else dtype.type(c[0])) == 0:
            raise np.linalg.LinAlgError("Singular principal minor")
        f, g = first[: k + 1], last[: k + 1]
        f[0], g[0] = (f[0], g[0]) if k else (dtype.type(1), dtype.type(1))
        f[:], g[:] = (f - below * g[::-1]) / pivot, (g - above * f[::-1]) / pivot
        x[: k + 1] += np.multiply.outer(g[::-1], b[k] - c[k:0:-1] @ x[:k])
    return x


@_in_linalg
def solve(
    a: Any,
    b: Any,
    lower: Any = False,
    check_finite: Any = True,
    assume_a: Any = None,
) -> Any:
    a, b = checked_square(a, check_finite), checked(b, check_finite, (1, 2))
    if assume_a in ("pos", "positive definite"):
        return np.ascontiguousarray(cho_solve(cho_factor(a, lower, False), b, False))
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a = _mirrored(a, lower, assume_a.startswith("her"))
    elif assume_a in _BANDS:
        below, above = _BANDS[assume_a]
        a = a if below is None else np.triu(a, -below)
        a = a if above is None else np.tril(a, above)
    elif assume_a not in (None, "gen", "general", "banded"):
        raise ValueError(f"{assume_a} is not a recognized matrix structure")
    return np.linalg.solve(a, b)


def _mirrored(a: Any, lower: Any, conjugates: bool) -> Any:
    is_given = np.tri(len(a), dtype=bool) if lower else np.tri(len(a), dtype=bool).T
    return np.where(is_given, a, a.T.conj() if conjugates else a.T)


@_in_linalg
def inv(a: Any, check_finite: Any = True) -> Any:
    return np.linalg.inv(checked_square(a, check_finite))


@_in_linalg
def det(a: Any, check_finite: Any = True) -> Any:
    a = checked_square(a, check_finite)
    return np.linalg.det(a.astype(np.result_type(a, np.float64)))


@_in_linalg
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, check_finite: Any = True
) -> Any:
    a = checked(a, check_finite, range(33))
    found = np.linalg.norm(a, ord, axis, keepdims)
    is_of_line = a.ndim == 1 and a.dtype.char in "fdFD" and axis is None and not keepdims
    return float(found) if is_of_line and ord in (None, 2) and a.size else found


@_in_linalg
def svd(
    a: Any,
    full_matrices: Any = True,
    compute_uv: Any = True,
    check_finite: Any = True,
) -> Any:
    found = np.linalg.svd(checked(a, check_finite), full_matrices, compute_uv)
    return tuple(found) if compute_uv else found


@_in_linalg
def svdvals(a: Any, check_finite: Any = True) -> Any:
    return svd(a, False, False, check_finite)


@_in_linalg
def qr(a: Any, mode: Any = "full", pivoting: Any = False, check_finite: Any = True) -> Any:
    if mode not in ("full", "economic", "r"):
        unsupported(f"`mode={mode!r}`", "use np.linalg.qr")
    a, orders = checked(a, check_finite), []
    if pivoting:  # which only chooses the order of the columns
        work, order = np.array(a, dtype_of(a), order="F"), np.zeros(a.shape[1], np.int32)
        scales = np.empty(min(a.shape), work.dtype)
        reals = [np.empty(2 * len(order), work.real.dtype)] if work.dtype.kind == "c" else []
        given = *a.shape, work, max(len(a), 1), order, scales
        with_workspace("geqp3", work.dtype, given, [work, order, scales], [work.dtype], *reals)
        a, orders = a[:, order - 1], [order - np.int32(1)]
    q, r = np.linalg.qr(a, "reduced" if mode == "economic" else "complete")
    return (r, *orders) if mode == "r" else (q, r, *orders)


@_in_linalg
def pinv(a: Any, *, rtol: Any = None, check_finite: Any = True) -> Any:
    a = checked(a, check_finite)
    return np.linalg.pinv(a.astype(dtype_of(a)), rtol=rtol)


@_in_linalg
def pinvh(a: Any, *, rtol: Any = None, lower: Any = True, check_finite: Any = True) -> Any:
    a = _mirrored(checked_square(a, check_finite), lower, True)
    return np.linalg.pinv(a.astype(dtype_of(a)), hermitian=True, rtol=rtol)


@_in_linalg
def lstsq(
    a: Any, b: Any, cond: Any = None, check_finite: Any = True, lapack_driver: Any = None
) -> Any:
    if lapack_driver not in (None, "gelsd", "gelss", "gelsy"):
        raise ValueError(f'LAPACK driver "{lapack_driver}" is not found')
    a, b = checked(a, check_finite), checked(b, check_finite, (1, 2))
    limit = np.finfo(dtype_of(a, b)).eps if cond is None else cond
    x, residuals, rank, values = np.linalg.lstsq(a, b, limit)
    if lapack_driver == "gelsy":  # which knows neither
        return x, np.empty(0, x.dtype), int(rank), None
    return x, residuals[0] if b.ndim == 1 and len(residuals) else residuals, int(rank), values


@_in_linalg
def toeplitz(c: Any, r: Any = None) -> Any:
    column = checked(c, False, (1,))
    row = column.conj() if r is None else checked(r, False, (1,))
    line = np.concatenate([column[::-1], row[1:]])
    return line[np.arange(len(column) - 1, -1, -1)[:, None] + np.arange(len(row))]


@_in_linalg
def circulant(c: Any) -> Any:
    return toeplitz(c, np.roll(np.flip(c), 1))


@_in_linalg
def block_diag(*arrs: Any) -> Any:
    blocks = [checked(np.atleast_2d(each), False) for each in arrs]
    shape = [sum(each.shape[axis] for each in blocks) for axis in (0, 1)]
    result, row, column = np.zeros(shape, np.result_type(*blocks)), 0, 0
    for each in blocks:
        result[row : row + each.shape[0], column : column + each.shape[1]] = each
        row, column = row + each.shape[0], column + each.shape[1]
    return result


@_in_linalg
def expm(A: Any) -> Any:
    if np.ndim(A) < 3:
        return _exponential(checked(A, False))
    stack = np.asarray(A)
    result = np.empty(stack.shape, np.result_type(stack, 1.0))
    for place in np.ndindex(stack.shape[:-2]):
        result[place] = _exponential(stack[place])
    return result


def _exponential(given: Any) -> Any:
    """By scaling and squaring."""
    if given.shape[0] != given.shape[1]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    a = given.astype(np.result_type(given, np.float64))
    size, squarings = np.abs(a).sum(axis=0).max(initial=0), 0
    while _PADE_NORM < size < math.inf:
        size, squarings = size / 2, squarings + 1
    a *= 0.5**squarings
    square = a @ a
    even, odd = np.eye(len(a), dtype=a.dtype) * _PADE[0], np.eye(len(a), dtype=a.dtype) * _PADE[1]
    power = square
    for k in range(2, 14, 2):
        even, odd = even + _PADE[k] * power, odd + _PADE[k + 1] * power
        power = power @ square if k < 12 else power
    odd = a @ odd
    result = np.linalg.solve(even - odd, even + odd)
    for _ in range(squarings):
        result = result @ result
    return result.astype(given.dtype if given.dtype.char in "fF" else a.dtype)

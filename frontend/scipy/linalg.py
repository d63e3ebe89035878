"""`scipy.linalg`, on the LAPACK that SciPy exports."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape.frontend import hosting
from anyshape.frontend.registry import foreign
from anyshape.frontend.scipy import tridiagonal
from anyshape.frontend.signals import unsupported
from anyshape.runtime.errors import UnsupportedError

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}
_TRANSPOSES = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}
_in_linalg = foreign("scipy.linalg")
# Up to this norm, Padé's approximant of degree 13 is exact in double precision (Higham, 2005).
_PADE_NORM = 5.371920351148152
_PADE = tuple(math.comb(13, k) / math.perm(26, k) for k in range(14))


def _by_address(value: Any) -> Any:
    if isinstance(value, str):
        return np.full(1, ord(value), np.uint8)
    if isinstance(value, (int, np.integer)) and value >= 2**31:
        raise UnsupportedError("SciPy's LAPACK takes no size beyond 32 bits")
    return value if isinstance(value, np.ndarray) else np.full(1, value, np.int32)


def _lapack(name: str, dtype: Any, *arguments: Any, writes: Any) -> int:
    """Gives `info`. The arrays have to be dense, in Fortran order."""
    info = np.zeros(1, np.int32)
    given = [*map(_by_address, arguments), info]
    changed = [k for k, each in enumerate(arguments) if hosting.is_among(each, writes)]
    symbol = f"scipy.linalg.cython_lapack:{_PREFIXES[dtype.char]}{name}"
    hosting.native(symbol, None, *given, writes=[*changed, len(arguments)])
    return int(info[0])


def _with_workspace(name: str, dtype: Any, given: Any, written: Any) -> int:
    """Asks how much it wants first. That decides its blocks, and so the signs of some vectors."""
    work, indices = np.empty(1, dtype), np.empty(1, np.int32)
    _lapack(name, dtype, *given, work, -1, indices, -1, writes=[work, indices])
    work, indices = np.empty(int(work[0]), dtype), np.empty(indices[0], np.int32)
    rooms = work, len(work), indices, len(indices)
    return _lapack(name, dtype, *given, *rooms, writes=[*written, work, indices])


def _dtype_of(*arrays: Any) -> Any:
    return np.result_type(np.float32, *[each.dtype for each in arrays])


def _checked(a: Any, check_finite: Any, ranks: Any = (2,)) -> Any:
    a = np.asarray(a)
    if a.ndim not in ranks:
        unsupported(f"an array with {a.ndim} axes here", "loop over the matrices of a stack")
    if check_finite and a.dtype.kind in "fc" and not np.isfinite(a).all():
        raise ValueError("array must not contain infs or NaNs")
    return a


def _square(a: Any, check_finite: Any) -> Any:
    a = _checked(a, check_finite)
    if a.shape[0] != a.shape[1]:
        raise ValueError(f"expected a square matrix, but its shape is {a.shape}")
    return a


def _sides(b: Any, length: int, dtype: Any, check_finite: Any) -> tuple[Any, int]:
    """A copy to solve in, and its number of columns."""
    b = _checked(b, check_finite, (1, 2))
    if len(b) != length:
        raise ValueError(f"shapes of the matrix ({length} rows) and b {b.shape} are incompatible")
    return np.array(b, dtype, order="F"), math.prod(b.shape[1:])


def _factored(a: Any, lower: Any, check_finite: Any) -> Any:
    a = _square(a, check_finite)
    c, n = np.array(a, _dtype_of(a), order="F"), len(a)
    if n and (info := _lapack("potrf", c.dtype, "L" if lower else "U", n, c, n, writes=[c])):
        raise np.linalg.LinAlgError(
            f"{info}-th leading minor of the array is not positive definite"
        )
    return c


@_in_linalg
def cho_factor(
    a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True
) -> Any:
    return _factored(a, lower, check_finite), lower


@_in_linalg
def cholesky(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    c = _factored(a, lower, check_finite)
    return (np.triu(c.T) if lower else np.tril(c.T)).T


@_in_linalg
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    c = _square(c_and_lower[0], check_finite)
    dtype, n = _dtype_of(c, np.asarray(b)), len(c)
    (x, columns), triangle = _sides(b, n, dtype, check_finite), "L" if c_and_lower[1] else "U"
    if x.size:
        _lapack(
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
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    a, operation = _square(a, check_finite), _TRANSPOSES[trans]
    dtype, n = _dtype_of(a, np.asarray(b)), len(a)
    x, columns = _sides(b, n, dtype, check_finite)
    if operation != "C" and not a.flags.f_contiguous:  # its transpose needs no copy
        a, lower, operation = a.T, not lower, "T" if operation == "N" else "N"
    modes = "L" if lower else "U", operation, "U" if unit_diagonal else "N"
    given = n, columns, np.asfortranarray(a, dtype), n, x, n
    if x.size and (info := _lapack("trtrs", dtype, *modes, *given, writes=[x])):
        raise np.linalg.LinAlgError(f"singular matrix: resolution failed at diagonal {info - 1}")
    return x


@_in_linalg
def lu_factor(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    a = _checked(a, check_finite)
    lu, pivots = np.array(a, _dtype_of(a), order="F"), np.ones(min(a.shape), np.int32)
    if lu.size:
        _lapack("getrf", lu.dtype, *lu.shape, lu, len(lu), pivots, writes=[lu, pivots])
    return lu, pivots - np.int32(1)


@_in_linalg
def lu(a: Any, permute_l: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    both, pivots = lu_factor(a, False, check_finite)
    rows, rank = np.arange(len(both)), len(pivots)
    for k in range(rank):
        rows[k], rows[pivots[k]] = rows[pivots[k]], rows[k]
    lower = np.tril(both[:, :rank], -1) + np.eye(len(both), rank, dtype=both.dtype)
    upper, order = np.ascontiguousarray(np.triu(both[:rank])), np.argsort(rows)
    if permute_l:
        return lower[order], upper
    return np.eye(len(both), dtype=both.real.dtype)[order], np.ascontiguousarray(lower), upper


@_in_linalg
def lu_solve(
    lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: Any = False, check_finite: Any = True
) -> Any:
    lu, pivots = _square(lu_and_piv[0], False), np.asarray(lu_and_piv[1], np.int32) + np.int32(1)
    dtype, n = _dtype_of(lu, np.asarray(b)), len(lu)
    if pivots.shape != (n,) or np.any((pivots < 1) | (pivots > n)):
        raise ValueError("the pivots are not those of this factorisation")
    x, columns = _sides(b, n, dtype, check_finite)
    if x.size:
        _lapack(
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
    overwrite_ab: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    (below, above), ab = l_and_u, _checked(ab, check_finite)
    dtype, n = _dtype_of(ab, np.asarray(b)), ab.shape[1]
    x, columns = _sides(b, n, dtype, check_finite)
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
        info = _lapack("gtsv", dtype, n, columns, *bands, x, n, writes=[*bands, x])
    else:
        room, pivots = np.zeros((below + len(ab), n), dtype, "F"), np.empty(n, np.int32)
        room[below:] = ab
        info = _lapack(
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
def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: Any = False,
    overwrite_b: Any = False,
    lower: Any = False,
    check_finite: Any = True,
) -> Any:
    ab = _checked(ab, check_finite)
    dtype, n = _dtype_of(ab, np.asarray(b)), ab.shape[1]
    (x, columns), room = _sides(b, n, dtype, check_finite), np.array(ab, dtype, order="F")
    if not len(ab):
        raise ValueError("ab has no rows")
    given = "L" if lower else "U", n, len(ab) - 1, columns, room, len(ab), x, n
    if x.size and (info := _lapack("pbsv", dtype, *given, writes=[room, x])):
        raise np.linalg.LinAlgError(f"{info}th leading minor not positive definite")
    return x


@_in_linalg
def solve(
    a: Any,
    b: Any,
    lower: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    assume_a: Any = None,
) -> Any:
    a, b = _square(a, check_finite), _checked(b, check_finite, (1, 2))
    if assume_a in ("pos", "positive definite"):
        return np.ascontiguousarray(cho_solve(cho_factor(a, lower, False, False), b, False, False))
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a = _mirrored(a, lower, assume_a.startswith("her"))
    elif assume_a not in (None, "gen", "general"):
        unsupported(
            f"`assume_a={assume_a!r}`", "leave it out, or call solve_triangular or solve_banded"
        )
    return np.linalg.solve(a, b)


def _mirrored(a: Any, lower: Any, conjugates: bool) -> Any:
    is_given = np.tri(len(a), dtype=bool) if lower else np.tri(len(a), dtype=bool).T
    return np.where(is_given, a, a.T.conj() if conjugates else a.T)


@_in_linalg
def inv(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return np.linalg.inv(_square(a, check_finite))


@_in_linalg
def det(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    a = _square(a, check_finite)
    return np.linalg.det(a.astype(np.result_type(a, np.float64)))


@_in_linalg
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, check_finite: Any = True
) -> Any:
    a = _checked(a, check_finite, range(33))
    found = np.linalg.norm(a, ord, axis, keepdims)
    is_of_line = a.ndim == 1 and a.dtype.char in "fdFD" and axis is None and not keepdims
    return float(found) if is_of_line and ord in (None, 2) and a.size else found


@_in_linalg
def svd(
    a: Any,
    full_matrices: Any = True,
    compute_uv: Any = True,
    overwrite_a: Any = False,
    check_finite: Any = True,
) -> Any:
    found = np.linalg.svd(_checked(a, check_finite), full_matrices, compute_uv)
    return tuple(found) if compute_uv else found


@_in_linalg
def svdvals(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return svd(a, False, False, False, check_finite)


@_in_linalg
def qr(a: Any, overwrite_a: Any = False, *, mode: Any = "full", check_finite: Any = True) -> Any:
    if mode not in ("full", "economic"):
        unsupported(f"`mode={mode!r}`", "use np.linalg.qr")
    return tuple(
        np.linalg.qr(_checked(a, check_finite), "complete" if mode == "full" else "reduced")
    )


@_in_linalg
def pinv(a: Any, *, rtol: Any = None, check_finite: Any = True) -> Any:
    a = _checked(a, check_finite)
    return np.linalg.pinv(a.astype(_dtype_of(a)), rtol=rtol)


@_in_linalg
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    eigvals_only: Any = False,
    overwrite_a: Any = False,
    check_finite: Any = True,
) -> Any:
    """With SciPy's drivers, which decide the signs of the vectors."""
    a = _square(a, check_finite)
    dtype, n = _dtype_of(a, a if b is None else np.asarray(b)), len(a)
    if dtype.kind == "c":
        unsupported("SciPy's `eigh` of a complex matrix", "use np.linalg.eigh")
    job, triangle = "N" if eigvals_only else "V", "L" if lower else "U"
    matrix, values = np.array(a, dtype, order="F"), np.empty(n, dtype)
    if b is None:
        vectors, zero = np.empty((n, n), dtype, "F"), np.zeros(1, dtype)
        found, support = np.empty(1, np.int32), np.empty(2 * n, np.int32)
        written = [matrix, found, values, vectors, support]
        given = job, "A", triangle, n, matrix, n, zero, zero, 1, n, zero, found, values, vectors, n
        info = _with_workspace("syevr", dtype, (*given, support), written) if n else 0
    else:
        vectors, mass = matrix, np.array(_square(b, check_finite), dtype, order="F")
        if len(mass) != n:
            raise ValueError(f"wrong b dimensions {mass.shape}, should be {a.shape}")
        pair = 1, job, triangle, n, matrix, n, mass, n, values
        info = _with_workspace("sygvd", dtype, pair, [matrix, mass, values]) if n else 0
    if info:
        raise np.linalg.LinAlgError(
            "the eigenvalues did not converge, or b is not positive definite"
        )
    return values if eigvals_only else (values, vectors)


@_in_linalg
def eigvalsh(a: Any, b: Any = None, *, lower: Any = True, check_finite: Any = True) -> Any:
    return eigh(a, b, lower=lower, eigvals_only=True, check_finite=check_finite)


@_in_linalg
def eig(a: Any, *, check_finite: Any = True) -> Any:
    values, vectors = np.linalg.eig(_square(a, check_finite))
    return values.astype(np.result_type(values, 1j)), vectors


@_in_linalg
def eigvals(a: Any, *, check_finite: Any = True) -> Any:
    values = np.linalg.eigvals(_square(a, check_finite))
    return values.astype(np.result_type(values, 1j))


@_in_linalg
def lstsq(a: Any, b: Any, cond: Any = None, *, check_finite: Any = True) -> Any:
    a, b = _checked(a, check_finite), _checked(b, check_finite, (1, 2))
    limit = np.finfo(_dtype_of(a, b)).eps if cond is None else cond
    x, residuals, rank, values = np.linalg.lstsq(a, b, limit)
    return x, residuals[0] if b.ndim == 1 and len(residuals) else residuals, int(rank), values


@_in_linalg
def toeplitz(c: Any, r: Any = None) -> Any:
    column = _checked(c, False, (1,))
    row = column.conj() if r is None else _checked(r, False, (1,))
    line = np.concatenate([column[::-1], row[1:]])
    return line[np.arange(len(column) - 1, -1, -1)[:, None] + np.arange(len(row))]


@_in_linalg
def block_diag(*arrs: Any) -> Any:
    blocks = [_checked(np.atleast_2d(each), False) for each in arrs]
    shape = [sum(each.shape[axis] for each in blocks) for axis in (0, 1)]
    result, row, column = np.zeros(shape, np.result_type(*blocks)), 0, 0
    for each in blocks:
        result[row : row + each.shape[0], column : column + each.shape[1]] = each
        row, column = row + each.shape[0], column + each.shape[1]
    return result


@_in_linalg
def expm(A: Any) -> Any:
    """By scaling and squaring."""
    given = _checked(A, False)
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

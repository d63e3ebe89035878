"""`scipy.linalg`: eigenvalues, Schur's form, and what is computed from that.

The drivers are SciPy's, since they decide the signs of the vectors.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.registry import foreign
from anyshape.frontend.scipy.lapack import checked, checked_square, dtype_of, lapack, with_workspace
from anyshape.frontend.subroutines import subroutine
from anyshape.runtime.errors import UnsupportedError

_in_linalg = foreign("scipy.linalg")
_TERMS = 27  # of the series of log(1 + x), for x up to a quarter


def _require_success(info: int) -> None:
    if info:
        raise np.linalg.LinAlgError("the eigenvalues did not converge, or b is not definite")


def _subset(indices: Any, values: Any, n: int, dtype: Any) -> tuple[str, tuple[Any, ...]]:
    """LAPACK's name for the choice, and its bounds."""
    low, high = (0, 1) if values is None else values
    first, last = (0, n - 1) if indices is None else map(int, indices)
    is_both = indices is not None and values is not None
    if is_both or not low < high or (n and not 0 <= first <= last < n):
        raise ValueError("the requested subset of the eigenvalues is not valid")
    choice = "I" if indices is not None else "A" if values is None else "V"
    return choice, (np.full(1, low, dtype), np.full(1, high, dtype), first + 1, last + 1)


@_in_linalg
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    eigvals_only: Any = False,
    check_finite: Any = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
) -> Any:
    a = checked_square(a, check_finite)
    dtype, n = dtype_of(a, a if b is None else np.asarray(b)), len(a)
    matrix, vectors = np.array(a, dtype, order="F"), np.empty((n, n), dtype, "F")
    real, is_complex = matrix.real.dtype, dtype.kind == "c"
    job, triangle = "N" if eigvals_only else "V", "L" if lower else "U"
    choice, bounds = _subset(subset_by_index, subset_by_value, n, real)
    values, count, marks = np.empty(n, real), np.full(1, n, np.int32), np.empty(2 * n, np.int32)
    wanted = *bounds, np.zeros(1, real), count, values, vectors, n
    family, rooms = ("he", [dtype, real, np.int32]) if is_complex else ("sy", [dtype, np.int32])
    written, after = [matrix, count, values, vectors, marks], []
    if b is None:
        driver, given = "evr", (job, choice, triangle, n, matrix, n, *wanted, marks)
    else:
        mass = np.array(checked_square(b, check_finite), dtype, order="F")
        if len(mass) != n:
            raise ValueError(f"wrong b dimensions {mass.shape}, should be {a.shape}")
        pair, written = (triangle, n, matrix, n, mass, n), [*written, mass]
        if choice == "A":
            driver, given, vectors = "gvd", (1, job, *pair, values), matrix
        else:
            driver, given, rooms = "gvx", (1, job, choice, *pair, *wanted), [dtype]
            after = [*[np.empty(7 * n, real)] * is_complex, np.empty(5 * n, np.int32), marks]
    if n:
        _require_success(with_workspace(family + driver, dtype, given, written, rooms, *after))
    if choice != "A":
        values, vectors = values[: count[0]], vectors[:, : count[0]]
    return values if eigvals_only else (values, vectors)


@_in_linalg
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    return eigh(a, b, eigvals_only=True, **options)


@_in_linalg
def eigh_tridiagonal(
    d: Any,
    e: Any,
    eigvals_only: Any = False,
    select: Any = "a",
    select_range: Any = None,
    check_finite: Any = True,
) -> Any:
    d, e = checked(d, check_finite, (1,)), checked(e, check_finite, (1,))
    dtype, n, kind = dtype_of(d, e), len(d), str(select)[0].lower()
    if dtype.kind == "c":
        raise TypeError("Only real arrays currently supported")
    if n != len(e) + 1 or kind not in "avi":
        raise ValueError("d must have one more element than e, and select be 'a', 'v' or 'i'")
    d, e, vectors = np.array(d, dtype), np.append(e, 0).astype(dtype), np.empty((n, n), dtype, "F")
    if kind == "a":
        given: Any = "N" if eigvals_only else "V", n, d, e, vectors, n
        _require_success(with_workspace("stevd", dtype, given, [d, e, vectors], [dtype, np.int32]))
        return d if eigvals_only else (d, vectors)
    indices, span = (select_range, None) if kind == "i" else (None, select_range)
    (choice, bounds), (count, parts) = _subset(indices, span, n, dtype), np.zeros((2, 1), np.int32)
    values, blocks, splits = np.empty(n, dtype), np.empty(n, np.int32), np.empty(n, np.int32)
    works = np.empty(5 * n, dtype), np.empty(3 * n, np.int32)
    found = count, parts, values, blocks, splits, *works
    given = choice, "B", n, *bounds, np.zeros(1, dtype), d, e
    _require_success(lapack("stebz", dtype, *given, *found, writes=found))
    order = np.argsort(values[: count[0]])
    if eigvals_only:
        return values[order]
    written = vectors, *works, np.empty(n, np.int32)
    given = n, d, e, count, values, blocks, splits, vectors, n, *written[1:]
    _require_success(lapack("stein", dtype, *given, writes=written))
    return values[order], vectors[:, order]


@_in_linalg
def eigvalsh_tridiagonal(d: Any, e: Any, **options: Any) -> Any:
    return eigh_tridiagonal(d, e, True, **options)


def _paired(vectors: Any, imaginary: Any) -> Any:
    """For two conjugate values, real LAPACK gives the two parts of the first one's vector."""
    found, firsts = vectors.astype(np.result_type(vectors, 1j)), np.flatnonzero(imaginary > 0)
    found.imag[:, firsts] = vectors[:, firsts + 1]
    found[:, firsts + 1] = found[:, firsts].conj()
    return found


@_in_linalg
def eig(
    a: Any, b: Any = None, left: Any = False, right: Any = True, *, check_finite: Any = True
) -> Any:
    given: Any = [checked_square(each, check_finite) for each in (a, b) if each is not None]
    dtype, n = dtype_of(*given), len(given[0])
    if len(given[-1]) != n:
        raise ValueError("a and b must have the same shape")
    matrices, is_real = [np.array(each, dtype, order="F") for each in given], dtype.kind == "f"
    parts = [np.empty(n, dtype) for _ in range(is_real + len(given))]
    bases = [np.empty((n, n), dtype, "F") for _ in range(2)]
    jobs, driver = ["V" if each else "N" for each in (left, right)], "geev" if b is None else "ggev"
    after = [] if is_real else [np.empty(8 * n, parts[0].real.dtype)]
    before, behind = [[v for each in group for v in (each, n)] for group in (matrices, bases)]
    if n:
        given, written = (*jobs, n, *before, *parts, *behind), [*matrices, *parts, *bases]
        _require_success(with_workspace(driver, dtype, given, written, [dtype], *after))
    values = parts[0] + 1j * parts[1] if is_real else parts[0]
    if b is not None:
        values = np.where(parts[-1] != 0, values / parts[-1], np.where(values != 0, np.inf, np.nan))
    bases = [bases[side] for side, is_wanted in enumerate((left, right)) if is_wanted]
    if is_real and parts[1].any():
        bases = [_paired(each, parts[1]) for each in bases]
    if b is not None:
        bases = [each / np.linalg.norm(each, axis=0) for each in bases]
    return (values, *bases) if bases else values


@_in_linalg
def eigvals(a: Any, b: Any = None, *, check_finite: Any = True) -> Any:
    return eig(a, b, False, False, check_finite=check_finite)


@_in_linalg
def schur(a: Any, output: Any = "real", *, check_finite: Any = True) -> Any:
    if output not in ("real", "r", "complex", "c"):
        raise ValueError("argument must be 'real', or 'complex'")
    a = checked_square(a, check_finite)
    dtype, n = np.result_type(dtype_of(a), 1j if output[0] == "c" else 1.0), len(a)
    form, basis = np.array(a, dtype, order="F"), np.empty((n, n), dtype, "F")
    values = [np.empty(n, dtype) for _ in range(1 if dtype.kind == "c" else 2)]
    unused = np.empty(n + 1, np.int32)  # for sorting
    after = [*[np.empty(n, form.real.dtype)] * (dtype.kind == "c"), unused]
    given = "V", "N", unused, n, form, n, unused, *values, basis, n
    if n:
        written = [form, basis, *values]
        _require_success(with_workspace("gees", dtype, given, written, [dtype], *after))
    return form, basis


@_in_linalg
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    """By Bartels and Stewart's method."""
    a, b, q = np.atleast_2d(a, b, q)
    dtype = dtype_of(a, b, q)
    (r, u), (s, v) = schur(a.astype(dtype)), schur(b.astype(dtype))
    y = np.array(u.conj().T @ q @ v, order="F")
    (m, n), scale = y.shape, np.ones(1, y.real.dtype)
    if y.size:
        lapack("trsyl", dtype, "N", "N", 1, m, n, r, m, s, n, y, m, scale, writes=[y, scale])
    return u @ (y * scale[0]) @ v.conj().T


@_in_linalg
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    return solve_sylvester(a, np.atleast_2d(a).conj().T, checked(np.atleast_2d(q), True))


def _through_schur(A: Any, function: Any) -> Any:
    """For a function of triangular matrices whose branch cut is the negative axis."""
    a = checked_square(A, False)
    form, basis = schur(a, "complex")
    values = np.diagonal(form)
    if a.dtype.kind != "c" and np.any(np.abs(values.imag) < -1e-6 * values.real):
        raise UnsupportedError("the result for this real matrix is complex: make it complex first")
    found = basis @ function(form) @ basis.conj().T
    return found if a.dtype.kind == "c" else found.real.copy()


@subroutine
def _root(triangle: Any) -> Any:
    """By Björck and Hammarling's recurrence."""
    root = triangle.copy()
    for j in range(len(root)):
        root[j, j] = np.sqrt(root[j, j])
        for i in range(j - 1, -1, -1):
            rest = root[i, j] - (root[i, i + 1 : j] * root[i + 1 : j, j]).sum()
            root[i, j] = rest / (root[i, i] + root[j, j]) if rest else rest
    return root


def _logarithm(triangle: Any) -> Any:
    """Roots bring it near the identity, where a series converges quickly."""
    if not np.isfinite(triangle).all() or not np.diagonal(triangle).all():
        raise UnsupportedError("`logm` needs a finite matrix that is not singular")
    unit, scale = np.eye(len(triangle), dtype=triangle.dtype), 1.0
    while np.abs(triangle - unit).sum(0).max(initial=0) > 0.25:
        triangle, scale = _root(triangle), 2 * scale
    total = np.zeros_like(unit)
    for k in range(_TERMS, 0, -1):
        total = (triangle - unit) @ (unit / k - total)
    return total * scale


@_in_linalg
def sqrtm(A: Any) -> Any:
    return _through_schur(A, _root)


@_in_linalg
def logm(A: Any) -> Any:
    return _through_schur(np.asarray(A, np.result_type(np.asarray(A), np.float64)), _logarithm)

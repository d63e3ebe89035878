"""Direct solvers for sparse systems. A narrow band goes to LAPACK, and any other to SuperLU."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend import hosting
from anyshape.frontend.exporting import made
from anyshape.frontend.registry import foreign
from anyshape.frontend.scipy.lapack import dtype_of, lapack
from anyshape.frontend.scipy.sparse import Compressed, assembled_from
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import StandIn
from anyshape.runtime.signature import ArraySpec, ObjectSpec

_WIDEST = 128  # diagonals, beyond which reordering the unknowns pays


def _square(a: Any) -> Compressed:
    if not hasattr(a, "tocsr"):
        unsupported("a sparse solver on this matrix", "convert it with .tocsc() or csc_array()")
    if a.shape[0] != a.shape[1]:
        raise ValueError(f"matrix must be square (has shape {a.shape})")
    found: Compressed = a.tocsr()
    return found


def _in_python(a: Compressed, dtype: Any) -> Any:
    from scipy.sparse import csc_array

    rows, columns, values = a.entries()
    return made(object, csc_array, (values.astype(dtype), (rows, columns)), a.shape)


class _Band:
    """The LU factors of a matrix, unless `is_factored` says that it is wide or singular."""

    def __init__(self, a: Compressed, dtype: Any) -> None:
        (rows, columns, values), n = a.entries(), a.shape[0]
        below, above = (
            int(np.max(rows - columns, initial=0)),
            int(np.max(columns - rows, initial=0)),
        )
        self.is_factored = n > 0 and below + above <= _WIDEST and bool(np.isfinite(values).all())
        height = 2 * below + above + 1
        room = np.zeros((height, n if self.is_factored else 0), dtype, "F")
        self._widths, self._room, self._pivots = (below, above), room, np.empty(n, np.int32)
        if self.is_factored:
            np.add.at(room, (below + above + rows - columns, columns), values)
            given = n, n, below, above, room, height, self._pivots
            self.is_factored = not lapack("gbtrf", dtype, *given, writes=[room, self._pivots])

    def solved(self, b: Any) -> Any:
        room, x = self._room, np.array(b, self._room.dtype, order="F")
        count = x.shape[1] if x.ndim == 2 else 1
        given = len(x), *self._widths, count, room, len(room), self._pivots, x, len(x)
        lapack("gbtrs", room.dtype, "N", *given, writes=[x])
        return x


def _sides(b: Any, length: int) -> Any:
    if hasattr(b, "tocsr"):
        unsupported("a sparse right-hand side", "give it b.toarray()")
    b = np.asarray(b)
    if b.ndim not in (1, 2) or len(b) != length:
        raise ValueError(f"matrix - rhs dimension mismatch ({length} - {b.shape})")
    return b


@foreign("scipy.sparse.linalg")
def spsolve(A: Any, b: Any) -> Any:
    A = _square(A)
    b = _sides(b, A.shape[0])
    return _solved(A, b[:, 0]) if b.ndim == 2 and b.shape[1] == 1 else _solved(A, b)


def _solved(A: Compressed, b: Any) -> Any:
    from scipy.sparse.linalg import spsolve

    dtype = np.promote_types(dtype_of(A), b.dtype)
    if (band := _Band(A, dtype)).is_factored:
        return band.solved(b)
    returns = hosting.at_once(ArraySpec, dtype, (None,) * b.ndim)
    return hosting.python("`spsolve`", returns, spsolve, _in_python(A, dtype), b)


class _Factors(StandIn):
    kind = object

    def __init__(self, a: Any) -> None:
        from scipy.sparse.linalg import splu

        a = _square(a)
        self.shape, self._dtype = a.shape, dtype_of(a)
        self._band, self._general = _Band(a, self._dtype), None
        if not self._band.is_factored:
            returns = hosting.at_once(ObjectSpec)
            self._general = hosting.python("`splu`", returns, splu, _in_python(a, self._dtype))

    def __getattr__(self, name: str) -> Any:
        unsupported(f"`{name}` of sparse LU factors", "compute that outside the function")

    def solve(self, rhs: Any) -> Any:
        rhs = _sides(rhs, self.shape[0]).astype(self._dtype, casting="safe", copy=False)
        if self._general is None:
            return self._band.solved(rhs)
        returns = hosting.at_once(ArraySpec, self._dtype, (None,) * rhs.ndim)
        return hosting.method("`SuperLU.solve`", returns, self._general, "solve", rhs)


@foreign("scipy.sparse.linalg")
def splu(A: Any) -> _Factors:
    return _Factors(A)


@foreign("scipy.sparse.linalg")
def factorized(A: Any) -> Any:
    return _Factors(A).solve


@foreign("scipy.sparse.linalg")
def inv(A: Any) -> Compressed:
    A = _square(A)
    return assembled_from(_solved(A, np.eye(A.shape[0], dtype=A.dtype)), A)

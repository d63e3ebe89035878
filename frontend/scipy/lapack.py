"""Calls of the LAPACK that SciPy exports, and the checks of what it is given."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape.frontend import hosting
from anyshape.frontend.signals import unsupported
from anyshape.runtime.errors import UnsupportedError

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}


def _by_address(value: Any) -> Any:
    if isinstance(value, str):
        return np.full(1, ord(value), np.uint8)
    if isinstance(value, (int, np.integer)) and value >= 2**31:
        raise UnsupportedError("SciPy's LAPACK takes no size beyond 32 bits")
    return value if isinstance(value, np.ndarray) else np.full(1, value, np.int32)


def lapack(name: str, dtype: Any, *arguments: Any, writes: Any) -> int:
    """Gives `info`. The arrays have to be dense, in Fortran order."""
    info = np.zeros(1, np.int32)
    given = [*map(_by_address, arguments), info]
    changed = [k for k, each in enumerate(arguments) if hosting.is_among(each, writes)]
    symbol = f"scipy.linalg.cython_lapack:{_PREFIXES[dtype.char]}{name}"
    hosting.native(symbol, None, *given, writes=[*changed, len(arguments)])
    return int(info[0])


def with_workspace(name: str, dtype: Any, given: Any, written: Any, rooms: Any, *after: Any) -> int:
    """`rooms` has a dtype for each work array, which a size follows. LAPACK is asked for those.

    They decide its blocks, and so the signs of some vectors.
    """
    works = [np.empty(1, each) for each in rooms]
    asking = [part for each in works for part in (each, -1)]
    lapack(name, dtype, *given, *asking, *after, writes=works)
    works = [np.empty(int(each[0].real), each.dtype) for each in works]
    sized = [part for each in works for part in (each, len(each))]
    return lapack(name, dtype, *given, *sized, *after, writes=[*written, *works, *after])


def dtype_of(*arrays: Any) -> Any:
    return np.result_type(np.float32, *[each.dtype for each in arrays])


def checked(a: Any, check_finite: Any, ranks: Any = (2,)) -> Any:
    a = np.asarray(a)
    if a.ndim < min(ranks):  # as a sum that started at 0 may be, on a path that is never taken
        raise UnsupportedError("this needs an array with more axes")
    if a.ndim not in ranks:
        unsupported(f"an array with {a.ndim} axes here", "loop over the matrices of a stack")
    if check_finite and a.dtype.kind in "fc" and not np.isfinite(a).all():
        raise ValueError("array must not contain infs or NaNs")
    return a


def checked_square(a: Any, check_finite: Any) -> Any:
    a = checked(a, check_finite)
    if a.shape[0] != a.shape[1]:
        raise ValueError(f"expected a square matrix, but its shape is {a.shape}")
    return a


def sides(b: Any, length: int, dtype: Any, check_finite: Any) -> tuple[Any, int]:
    """A copy to solve in, and its number of columns."""
    b = checked(b, check_finite, (1, 2))
    if len(b) != length:
        raise ValueError(f"shapes of the matrix ({length} rows) and b {b.shape} are incompatible")
    return np.array(b, dtype, order="F"), math.prod(b.shape[1:])

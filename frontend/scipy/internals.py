"""Helpers of SciPy's own Python, which is traced where we have no code for a function."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.registry import foreign
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import StandIn


@foreign("numpy.ma.core", "isMaskedArray")
def _is_masked(x: Any) -> bool:
    """A compiled function holds none."""
    return False


@foreign("scipy.linalg._basic", "get_lapack_funcs")
@foreign("scipy.linalg._misc", "get_blas_funcs")
def _get_functions(names: Any, *arguments: Any, **options: Any) -> Any:
    unsupported(f"the routine {names!r} of LAPACK or BLAS")


class _Place(StandIn):
    """What `at(x, key)` and `at(x)[key]` give. Its methods change the array, and return it."""

    kind = object

    def __init__(self, x: Any, key: Any) -> None:
        self._x, self._key = x, key

    def __getitem__(self, key: Any) -> _Place:
        return _Place(self._x, key)

    def set(self, y: Any, /, copy: Any = None, xp: Any = None) -> Any:
        is_copied = copy or not isinstance(self._x, np.ndarray)
        x = np.array(self._x) if is_copied else self._x
        x[self._key] = y
        return x

    def __getattr__(self, name: str) -> Any:
        return lambda y, **options: self.set(getattr(np, name)(self._x[self._key], y), **options)


@foreign("scipy._lib.array_api_extra", "at")
def _at(x: Any, key: Any = None, /) -> _Place:
    return _Place(x, key)

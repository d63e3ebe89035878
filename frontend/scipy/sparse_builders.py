"""LIL and DOK matrices, which a program fills entry by entry and then converts."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.registry import foreign
from anyshape.frontend.scipy.sparse import Compressed, assembled
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import StandIn

_INTEGERS = (int, np.integer)


def _inside(index: Any, size: int) -> int:
    if not -size <= index < size:
        raise IndexError(f"index ({index}) out of range")
    return int(index) % size


class _Builder(StandIn):
    kind = object
    __array_ufunc__ = None
    ndim = 2

    def __init__(self, shape: Any, dtype: Any, is_matrix: bool) -> None:
        self.shape, self.dtype = (int(shape[0]), int(shape[1])), np.dtype(dtype)
        if min(self.shape) < 0:
            raise ValueError("'shape' elements cannot be negative")
        self._is_matrix = is_matrix
        self._values: dict[tuple[int, int], Any] = {}

    def __getattr__(self, name: str) -> Any:
        if name not in ("tocsc", "toarray", "dot", "sum", "diagonal"):
            unsupported(f"`{name}` of a LIL or DOK matrix", "convert it with .tocsr() first")
        return getattr(self.tocsr(), name)

    def __matmul__(self, other: Any) -> Any:
        return self.tocsr() @ other

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, tuple) or not all(isinstance(each, _INTEGERS) for each in key):
            unsupported("reading several entries of a sparse matrix at once", "loop over them")
        return self._values.get(tuple(map(_inside, key, self.shape)), self.dtype.type(0))  # type: ignore[arg-type]

    def __setitem__(self, key: Any, value: Any) -> None:
        row, column = key if isinstance(key, tuple) else (key, slice(None))
        if np.ndim(value) or not all(isinstance(k, (slice, *_INTEGERS)) for k in (row, column)):
            unsupported("this assignment to a sparse matrix", "assign one number at a time")
        held = self.dtype.type(value)
        for i in self._places(row, 0):
            for j in self._places(column, 1):
                if held != 0 or (i, j) in self._values:
                    self._values[i, j] = held

    def _places(self, index: Any, axis: int) -> Any:
        size = self.shape[axis]
        return range(size)[index] if isinstance(index, slice) else (_inside(index, size),)

    def setdiag(self, values: Any, k: Any = 0) -> None:
        (height, width), top, left = self.shape, max(-k, 0), max(k, 0)
        if (k > 0 and k >= width) or (k < 0 and -k >= height):
            raise ValueError("k exceeds array dimensions")
        length, given = min(height - top, width - left), np.asarray(values)
        for place in range(min(length, len(given)) if given.ndim else length):
            self[top + place, left + place] = given[place] if given.ndim else given[()]

    def tocsr(self) -> Compressed:
        count = len(self._values)
        places, values = np.empty((2, count), np.intp), np.empty(count, self.dtype)
        for k, ((row, column), value) in enumerate(self._values.items()):
            places[0, k], places[1, k], values[k] = row, column, value
        kept = values != 0
        return assembled(
            (places[0, kept], places[1, kept], values[kept]), self.shape, self._is_matrix
        )


def _register(name: str) -> None:
    @foreign("scipy.sparse", name)
    def new(arg1: Any, dtype: Any = None) -> _Builder:
        if not isinstance(arg1, tuple) or len(arg1) != 2:
            unsupported(f"`{name}` of anything but a shape", "start from an empty one")
        return _Builder(arg1, float if dtype is None else dtype, name.endswith("matrix"))


for _name in ("lil_matrix", "lil_array", "dok_matrix", "dok_array"):
    _register(_name)

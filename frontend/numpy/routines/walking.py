"""`np.nditer` over one array."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.registry import routine
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import StandIn
from anyshape.runtime.errors import UnsupportedError

_FLAGS = ("multi_index", "c_index", "zerosize_ok", "refs_ok")


class _Elements(StandIn):
    kind = np.nditer

    def __init__(self, array: Any, flags: Any, is_fortran: Any) -> None:
        self._array, self._flags, self._is_fortran = array, flags, is_fortran
        self._place, self._is_started, self.itersize = 0, False, array.size

    @property
    def finished(self) -> bool:
        return bool(self._place >= self.itersize)

    def _index(self, flag: str = "") -> tuple[int, ...]:
        if flag and flag not in self._flags:
            raise ValueError(f"Iterator is not tracking a {flag}")
        if self.finished:
            raise ValueError("Iterator is past the end")
        shape, place = self._array.shape, self._place
        if self._is_fortran:
            return _unravelled(place, shape)
        return _unravelled(place, shape[::-1])[::-1]

    @property
    def multi_index(self) -> tuple[int, ...]:
        return self._index("multi_index")

    @property
    def index(self) -> int:
        return int(np.ravel_multi_index(self._index("c_index"), self._array.shape))

    @property
    def value(self) -> Any:
        return self._array[*self._index(), ...]

    def __getitem__(self, operand: int) -> Any:
        return (self.value,)[operand]

    def __setitem__(self, operand: int, value: Any) -> None:
        self[operand][...] = value

    def iternext(self) -> bool:
        self._place += 1
        return not self.finished

    def __iter__(self) -> _Elements:
        return self

    def __next__(self) -> Any:
        self._place, self._is_started = self._place + self._is_started, True
        if self.finished:
            raise StopIteration
        return self.value

    def __enter__(self) -> _Elements:
        return self

    def __exit__(self, *error: Any) -> None:
        pass


def _unravelled(place: int, shape: Any) -> tuple[int, ...]:
    """The first axis varies fastest."""
    return (place % shape[0], *_unravelled(place // shape[0], shape[1:])) if shape else ()


def _descends(shape: Any, strides: Any) -> bool:
    last = np.inf
    for axis in range(len(shape)):
        if shape[axis] > 1:
            if not 0 < strides[axis] <= last:
                return False
            last = strides[axis]
    return True


@routine(np.nditer, creates=True)
def nditer(op: Any, flags: Any = None, op_flags: Any = None, order: Any = "K") -> _Elements:
    flags, modes = tuple(flags or ()), tuple(op_flags or ("readonly",))
    mode = modes[0] if isinstance(modes[0], str) else modes[0][0]
    if not isinstance(op, np.ndarray) or not all(flag in _FLAGS for flag in flags):
        unsupported("`np.nditer` of several arrays, or with these flags,", "use np.ndindex")
    if len(modes) > 1 or mode not in ("readonly", "readwrite", "writeonly") or order not in "CFK":
        unsupported("`np.nditer` with these options", "use np.ndindex")
    if not op.size and "zerosize_ok" not in flags:
        raise ValueError("Iteration of zero-sized operands is not enabled")
    if mode != "readonly" and not op.flags.writeable:
        raise ValueError("operand array with iterator write flag set is read-only")
    is_fortran = order == "F"
    if order == "K" and op.size and not _descends(op.shape, op.strides):
        is_fortran = _descends(op.shape[::-1], op.strides[::-1])
        if not is_fortran:
            raise UnsupportedError("np.nditer needs order='C' for an array with these strides")
    return _Elements(np.broadcast_to(op, op.shape) if mode == "readonly" else op, flags, is_fortran)

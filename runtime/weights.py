"""Knows the weights that never change, of which the runtime may keep rearranged copies.

Being read-only is not enough, since the owner of an array can make it writable again.
"""

from __future__ import annotations

from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

Mask: TypeAlias = NDArray[np.bool_] | None  # some elements of a weight, or None for all

_fixed: WeakValueDictionary[int, NDArray[Any]] = WeakValueDictionary()


def declare_fixed(array: NDArray[Any]) -> None:
    """For an array that we made ourselves, and that the user has no way to write to."""
    _fixed[id(array)] = array


def is_fixed(array: object) -> bool:
    while isinstance(array, np.ndarray) and id(array) not in _fixed:
        array = array.base
    return isinstance(array, np.ndarray)

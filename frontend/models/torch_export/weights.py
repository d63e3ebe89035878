"""Weights: from PyTorch's raw storage to read-only arrays, and from those to traced ones."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyshape.frontend import memory, operands
from anyshape.frontend.emitter import current
from anyshape.frontend.models import bfloat16
from anyshape.frontend.models.torch_export.dtypes import BFLOAT16, dtype_of
from anyshape.frontend.tensors import Window
from anyshape.frontend.values import Array


def frozen(array: Any) -> NDArray[Any]:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def storage_of(data: bytes, code: int) -> NDArray[Any]:
    """The elements that little-endian bytes hold."""
    if code == BFLOAT16:
        return frozen(bfloat16.from_bits(np.frombuffer(data, np.uint16)))
    return np.frombuffer(data, dtype_of(code))


def traced(value: Any) -> Array:
    """A constant's memory is stored once, however it was transposed, broadcast or shared."""
    if not isinstance(value, np.ndarray):
        return operands.array(value)
    moving = [axis for axis in range(value.ndim) if value.strides[axis] and value.shape[axis] > 1]
    if not value.size or not moving:
        moving = list(range(value.ndim))
    order = sorted(moving, key=lambda axis: -abs(value.strides[axis]))
    others = [axis for axis in range(value.ndim) if axis not in order]
    first: Any = (*[0] * len(others), ...)
    compact = value.transpose([*others, *order])[first]
    key = ("weight", compact.ctypes.data, compact.dtype, compact.shape, compact.strides)
    stored = memory.capture(current().literals.setdefault(key, frozen(compact)))
    terms = [(place, axis, 1) for place, axis in enumerate(order)]
    return memory.view(stored, Window(value.shape, [0] * len(order), terms))

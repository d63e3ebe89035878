"""PyTorch's dtypes, by the numbers of its serialized form, and its rules of promotion."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.dialect.types import DType
from anyshape.frontend import numbers
from anyshape.frontend.values import python_type
from anyshape.runtime.errors import UnsupportedError

BFLOAT16 = 13
DEFAULT_FLOAT = np.dtype(np.float32)

_NAMES = {1: "u1", 2: "i1", 3: "i2", 4: "i4", 5: "i8", 6: "f2", 7: "f4", 8: "f8", 10: "c8"}
_NAMES |= {11: "c16", 12: "?", BFLOAT16: "f4", 28: "u2", 34: "u4", 35: "u8"}
_CATEGORIES = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_OF_NUMBERS = {bool: "?", int: "i8", float: "f4", complex: "c8"}


def dtype_of(code: int) -> DType:
    """NumPy has no `bfloat16`, so that is held and computed in `float32`."""
    if code not in _NAMES:
        kind = "an 8-bit float" if 29 <= code <= 33 else f"PyTorch's dtype number {code}"
        raise UnsupportedError(f"{kind} is not supported; convert the model to float32")
    return np.dtype(_NAMES[code])


def promoted(*operands: Any) -> DType:
    """Arrays with axes decide. 0-d arrays, then numbers, count only if of a higher category."""
    tiers: tuple[list[DType], ...] = ([], [], [])
    for operand in operands:
        if numbers.is_number(operand):
            tiers[2].append(np.dtype(_OF_NUMBERS[python_type(operand)]))
        else:
            tiers[operand.ndim == 0].append(operand.dtype)
    result, *lesser = (_widest(tier) for tier in tiers if tier)
    for other in lesser:
        if _CATEGORIES[other.kind] > _CATEGORIES[result.kind]:
            result = np.result_type(result, np.complex64) if result.kind == "f" else other
    return result


def _widest(dtypes: list[DType]) -> DType:
    inexact = [dtype for dtype in dtypes if dtype.kind in "fc"]
    return np.result_type(*(inexact or dtypes))


def converted(value: Any, dtype: DType) -> Any:
    """A number stays one, since NumPy gives it the dtype of the array that it meets."""
    if type(value) is int and dtype.kind in "iu":  # PyTorch wraps one that does not fit
        return np.array(value).astype(dtype).item()
    return value if numbers.is_number(value) else value.astype(dtype, copy=False)

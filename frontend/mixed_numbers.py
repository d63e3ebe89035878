"""Numbers whose type depends on the path taken, as `total` does after `total = 0` and a loop.

Such a number is a `Choice`, so each use sees the type that Python would. Beside its options it has
its value in each of their dtypes. A use that converts all options alike takes that, with no branch,
and a program with only such uses never computes the tag.
"""

from __future__ import annotations

from typing import Any, TypeGuard

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.access import Value
from anyshape.dialect.types import BOOL, DTYPES, F64, I64, DType
from anyshape.frontend.emitter import current
from anyshape.frontend.values import NUMBER_DTYPES, Choice, Data, Number, Scalar, python_type

_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def dtype_of(value: Any) -> DType | None:
    """The dtype that holds a Python number or a NumPy scalar. Anything else has none."""
    if isinstance(value, (Scalar, np.generic)):
        return value.dtype if value.dtype in DTYPES else None
    if type(value) is int and not dims.fits(value):
        return None
    return NUMBER_DTYPES.get(python_type(value))


def is_python(value: Any) -> bool:
    return python_type(value) in NUMBER_DTYPES


def options_of(value: Any) -> list[Any]:
    """What it may be here."""
    return [option for _, option in value.possible()] if isinstance(value, Choice) else [value]


def is_mixed(value: Any) -> TypeGuard[Choice]:
    return isinstance(value, Choice) and all(dtype_of(v) is not None for v in options_of(value))


def converts(value: Any, dtype: DType) -> bool:
    """Whether that dtype is of the same or a higher kind, and converting to it never raises."""
    own = dtype_of(value)
    if own is None or _RANKS[own.kind] > _RANKS[dtype.kind]:
        return False
    if python_type(value) is not int or dtype.kind not in "iu":
        return True
    low, high = _bounds(value)
    return bool(np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max)


def is_exact(value: Any, dtype: DType) -> bool:
    """Whether it is certain to keep its value in that dtype."""
    own = dtype_of(value)
    if own is None or not converts(value, dtype):
        return False
    if own == dtype or (python_type(value) is int and dtype.kind in "iu"):
        return True
    if own.kind in "iu" and dtype.kind in "fc":
        low, high = _bounds(value)
        return bool(max(-low, high) <= 2 ** (np.finfo(dtype).nmant + 1))
    if isinstance(value, Data):
        return bool(np.can_cast(own, dtype))
    return bool(dtype.type(value).item() == value or value != value)


def _bounds(integer: Any) -> tuple[int, int]:
    if isinstance(integer, Number):
        low, high = current().facts.bounds(current().symbol(integer.ir))
        return max(low, dims.INT_MIN), min(high, dims.INT_MAX)
    if isinstance(integer, Scalar):
        return np.iinfo(integer.dtype).min, np.iinfo(integer.dtype).max
    return int(integer), int(integer)


def converted(value: Any, dtype: DType) -> Value | None:
    """A number or a choice in that dtype. It is right for each option that `converts` here."""
    emitter = current()
    if isinstance(value, Choice):
        if dtype in value.converted:
            return value.converted[dtype]
        found = None
        for holds, option in value.possible():
            if (own := converted(option, dtype)) is not None:
                chosen = (emitter.compute(holds), own, found)
                found = own if found is None else emitter.apply("select", *chosen)
        return found
    own_dtype = dtype_of(value)
    if own_dtype is None or _RANKS[own_dtype.kind] > _RANKS[dtype.kind]:
        return None
    steps = [F64, dtype] if python_type(value) is int and dtype.kind in "fc" else [dtype]
    if not isinstance(value, Data):
        for step in steps:
            value = np.asarray(value).astype(step)
        return emitter.constant(value.item(), dtype)
    result = value.ir
    for step in steps:
        result = emitter.cast(result, step)
    return result


def merged(value: Any, dtype: DType, kind: type[Number | Scalar] = Scalar) -> Any:
    """The one number that stands for a choice whose options all convert."""
    result = converted(value, dtype)
    assert result is not None
    return kind(result)


def as_integer(choice: Choice) -> Any:
    """An integer of any type means the same as an index or a size. Other choices stay."""
    fits = all(is_exact(v, I64) and dtype_of(v) != BOOL for v in options_of(choice))
    return merged(choice, I64, Number) if fits else choice

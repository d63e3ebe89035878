"""The elementwise primitives. Each means what the ufunc of that name in NumPy or SciPy means."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np


class Result(Enum):
    """How the dtype of a result follows from that of the (last) operand."""

    SAME = auto()
    BOOL = auto()
    REAL = auto()  # the component of a complex dtype, otherwise the same
    COMPLEX = auto()
    GIVEN = auto()
    UNSIGNED = auto()  # of the same width
    FLOAT = auto()  # of the same width, if there is one


@dataclass(frozen=True)
class Elementwise:
    name: str
    arity: int
    kinds: str  # the `dtype.kind` letters that it accepts
    result: Result
    cost: int  # roughly, in vector instructions on real numbers

    def result_dtype(self, operand: np.dtype[Any]) -> np.dtype[Any]:
        if self.result is Result.BOOL:
            return np.dtype(np.bool_)
        if self.result is Result.REAL and operand.kind == "c":
            return np.dtype(f"f{operand.itemsize // 2}")
        if self.result is Result.COMPLEX:
            return np.dtype(f"c{operand.itemsize * 2}")
        if self.result is Result.UNSIGNED:
            return np.dtype(f"u{operand.itemsize}")
        if self.result is Result.FLOAT and operand.itemsize > 1:
            return np.dtype(f"f{operand.itemsize}")
        return operand


_ROWS = (
    ("cast", 1, "biufc", Result.GIVEN, 1),
    ("to_bits", 1, "f", Result.UNSIGNED, 0),
    ("from_bits", 1, "u", Result.FLOAT, 0),
    ("negative", 1, "iufc", Result.SAME, 1),
    ("sign reciprocal", 1, "iufc", Result.SAME, 6),
    ("absolute", 1, "biufc", Result.REAL, 1),
    ("real imag", 1, "c", Result.REAL, 0),
    ("conjugate", 1, "c", Result.SAME, 1),
    ("invert", 1, "biu", Result.SAME, 1),
    ("floor ceil trunc", 1, "f", Result.SAME, 1),
    ("rint", 1, "fc", Result.SAME, 1),
    ("isnan isinf isfinite", 1, "fc", Result.BOOL, 1),
    ("signbit", 1, "f", Result.BOOL, 1),
    ("sqrt", 1, "fc", Result.SAME, 12),
    ("exp log sin cos tan sinh cosh tanh", 1, "fc", Result.SAME, 24),
    ("exp2 expm1 log2 log10 log1p cbrt", 1, "f", Result.SAME, 24),
    ("arcsin arccos arctan arcsinh arccosh arctanh", 1, "f", Result.SAME, 40),
    ("erf erfc", 1, "f", Result.SAME, 48),
    ("gamma gammaln", 1, "f", Result.SAME, 300),
    ("add multiply maximum minimum", 2, "biufc", Result.SAME, 1),
    ("least", 2, "c", Result.SAME, 1),  # a `minimum` that may assume that there is no NaN
    ("subtract", 2, "iufc", Result.SAME, 1),
    ("divide", 2, "fc", Result.SAME, 8),
    ("floor_divide remainder fmod", 2, "iuf", Result.SAME, 40),
    ("power", 2, "iufc", Result.SAME, 60),
    ("fmax fmin copysign", 2, "f", Result.SAME, 2),
    ("nextafter", 2, "f", Result.SAME, 8),
    ("wrap", 2, "i", Result.SAME, 2),  # a - b if a >= b, otherwise a: an index that goes round
    ("gcd", 2, "u", Result.SAME, 200),
    ("arctan2 hypot", 2, "f", Result.SAME, 40),
    ("bitwise_and bitwise_or bitwise_xor", 2, "biu", Result.SAME, 1),
    ("left_shift right_shift", 2, "iu", Result.SAME, 2),
    ("equal not_equal less less_equal", 2, "biufc", Result.BOOL, 1),
    ("add_overflows subtract_overflows multiply_overflows", 2, "i", Result.BOOL, 3),
    ("complex", 2, "f", Result.COMPLEX, 0),
    ("select", 3, "biufc", Result.SAME, 1),  # condition, if true, if false
)

ELEMENTWISE: dict[str, Elementwise] = {
    f"ash.{name}": Elementwise(name, arity, kinds, result, cost)
    for names, arity, kinds, result, cost in _ROWS
    for name in names.split()
}

REDUCTIONS = frozenset(
    {"add", "multiply", "maximum", "minimum", "fmax", "fmin", "least"}
    | {"bitwise_and", "bitwise_or", "bitwise_xor"}
)


def identity(kind: str, dtype: np.dtype[Any]) -> bool | int | float | complex:
    """The value that leaves any other unchanged under the reduction `kind`."""
    value: Any
    if kind in ("add", "bitwise_or", "bitwise_xor"):
        value = 0
    elif kind == "multiply":
        value = 1
    elif kind == "bitwise_and":
        value = ~dtype.type(0)
    elif kind in ("fmax", "fmin"):
        value = np.nan
    elif dtype.kind == "b":
        value = kind == "minimum"
    elif dtype.kind in "iu":
        value = np.iinfo(dtype).max if kind == "minimum" else np.iinfo(dtype).min
    else:
        value = np.inf if kind in ("minimum", "least") else -np.inf
        if dtype.kind == "c":
            value = complex(value, value)
    item: bool | int | float | complex = dtype.type(value).item()
    return item


def neutral(kind: str, dtype: np.dtype[Any]) -> bool | int | float | complex:
    """An `identity` that also keeps the sign of a zero."""
    if kind == "add" and dtype.kind in "fc":
        return complex(-0.0, -0.0) if dtype.kind == "c" else -0.0
    return identity(kind, dtype)


def can_regroup(kind: str, dtype: np.dtype[Any]) -> bool:
    """Whether parts may be combined apart, each from `neutral`, with little change in the result.

    A running total in `f16` soon stops growing, and an infinity times `1 + 0j` has a NaN part.
    """
    if dtype == np.float16:
        return kind not in ("add", "multiply")
    return dtype.kind != "c" or kind != "multiply"

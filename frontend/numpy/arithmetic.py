"""Python's operators on arrays and run-time numbers, as calls of ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.dialect.dims import Condition
from anyshape.frontend import numbers, operands
from anyshape.frontend.flow.joins import branch, resolving
from anyshape.frontend.numpy import ufuncs
from anyshape.frontend.operators import ARITHMETIC, Operator
from anyshape.frontend.values import (
    NUMBER_KINDS,
    Array,
    Indexed,
    Number,
    Numeric,
    python_type,
)


def binary(op: Operator, a: Any, b: Any, in_place: bool = False) -> Any:
    name = op.ufunc.__name__
    if isinstance(a, Indexed) or isinstance(b, Indexed):
        pair = [v.settled() if isinstance(v, Indexed) else v for v in (a, b)]
        return resolving(
            lambda v: ufuncs.call(
                op.ufunc, *v, out=a if in_place and isinstance(a, Array) else None
            ),
            pair,
            1,
        )
    if name == "multiply" and {python_type(a), python_type(b)} & {list, tuple}:
        for count in (a, b):
            if isinstance(count, Numeric) and not isinstance(count, Array):
                count.needed_as("the number of repeats")
    if python_type(a) is complex and python_type(b) is np.float64 and op.special in ARITHMETIC:
        b = numbers.item(operands.tensor(b).ir)  # which is a `float`, so Python's method takes it
    if not isinstance(a, (Numeric, np.ndarray, np.generic, list, tuple)):
        a, b = _plain(a), _plain(b)
    if numbers.is_number(a) and numbers.is_number(b):
        if name == "divmod":
            return numbers.binary("floor_divide", a, b), numbers.binary("remainder", a, b)
        return numbers.binary(name, a, b)
    is_array = isinstance(a, (Array, np.ndarray))
    out = a if in_place and is_array else None
    if name == "power" and is_array:
        return _power(a, b, out)
    return ufuncs.call(op.ufunc, a, b, out=out)


def _plain(value: Any) -> Any:
    """An integer of a subclass, such as an `IntEnum`, as a plain one."""
    return int(value) if isinstance(value, int) and type(value) not in NUMBER_KINDS else value


def _power(array: Any, exponent: Any, out: Any) -> Any:
    """`**` swaps in another ufunc for a few exponents, and its dtype or special values differ."""
    kind, dtype = python_type(exponent), array.dtype
    if kind is int and dtype.kind in "fc" and not isinstance(exponent, Number) and exponent == -1:
        return ufuncs.call(np.reciprocal, array, out=out)
    shortcut, ufunc = (2, np.square) if kind is int else (0.5, np.sqrt)
    taken: Condition = False
    if kind is int or (kind is float and dtype.kind in "fc"):
        # For the other dtypes `np.power` gives the same, so a run-time exponent needs no branch.
        differs = dtype.kind in "bc" or (dtype == np.float16 and kind is float)
        if not isinstance(exponent, Number):
            taken = exponent == shortcut
        elif differs:
            taken = numbers.compare("equal", exponent, shortcut)
    return branch(
        taken,
        lambda: ufuncs.call(ufunc, array, out=out),
        lambda: ufuncs.call(np.power, array, exponent, out=out),
    )


def unary(op: Operator, value: Any) -> Any:
    if isinstance(value, Number):
        return numbers.unary(op.ufunc.__name__, value)
    return ufuncs.call(op.ufunc, value)

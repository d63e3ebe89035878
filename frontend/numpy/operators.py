"""Python's operators where one side is an array, a NumPy scalar or a run-time number."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.access import Value
from anyshape.dialect.dims import Condition
from anyshape.dialect.types import BOOL
from anyshape.frontend import memory, numbers, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch, resolving
from anyshape.frontend.numpy import operands, ufuncs
from anyshape.frontend.tensors import Window
from anyshape.frontend.values import (
    NUMBER_KINDS,
    Array,
    Data,
    Indexed,
    Number,
    Numeric,
    Scalar,
    python_type,
)


class Operator(NamedTuple):
    special: str  # its method, without the underscores
    ufunc: np.ufunc

    @property
    def native(self) -> Callable[..., Any]:
        found: Callable[..., Any] = getattr(operator, f"__{self.special}__", divmod)
        return found


def _operators(text: str) -> dict[str, Operator]:
    pairs = (word.split(":") for word in text.split())
    return {special: Operator(special, getattr(np, name)) for special, name in pairs}


ARITHMETIC = _operators(
    "add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide mod:remainder "
    "pow:power matmul:matmul lshift:left_shift rshift:right_shift and:bitwise_and "
    "or:bitwise_or xor:bitwise_xor divmod:divmod"
)
COMPARISONS = _operators("lt:less le:less_equal gt:greater ge:greater_equal eq:equal ne:not_equal")
UNARY = _operators("neg:negative pos:positive invert:invert abs:absolute")

_OPERANDS = (Data, np.ndarray, np.generic, *NUMBER_KINDS)


def applies(a: Any, b: Any) -> bool:
    """Whether the operator on these two is ours."""
    if isinstance(a, _OPERANDS) and isinstance(b, _OPERANDS):
        return True
    for ours, other in ((a, b), (b, a)):
        is_numpy = isinstance(ours, (Numeric, np.ndarray, np.generic))
        if is_numpy and python_type(other) in (list, tuple, range, np.flatiter):
            return True
    return False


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


def unrelated(op: Operator, value: Data) -> Any:
    """`==` or `!=` against something that is no number, such as None."""
    answer = op.special == "ne"
    if not isinstance(value, Array):
        return answer
    return memory.result(tensors.fill(tensors.constant(answer, BOOL), value.sizes))


def either(condition: Condition, a: Any, b: Any) -> Any:
    """`a if condition else b`, with no branch if they are scalars of one type."""
    emitter, kind = current(), python_type(a)
    condition = emitter.facts.reduce(condition)
    is_scalar = kind in NUMBER_KINDS or issubclass(kind, (np.number, np.bool_))
    if isinstance(condition, bool) or kind is not python_type(b) or not is_scalar:
        return branch(condition, lambda: a, lambda: b)
    sides = (operands.tensor(side).ir for side in (a, b))
    chosen = emitter.apply("select", emitter.compute(condition), *sides)
    return Number(chosen) if kind in NUMBER_KINDS else Scalar(chosen)


def only_element(value: Data, error: type[Exception], *message: Any) -> Value:
    if not isinstance(value, Array):
        return value.ir
    current().require(dims.all_of(*(dims.eq(size, 1) for size in value.sizes)), error, *message)
    return memory.read(memory.view(value, Window((), [0] * value.ndim, []))).ir


def truth(value: Data) -> Condition:
    shape = value.sizes if isinstance(value, Array) else ()
    message = ("The truth value of an array of shape ", shape, " is ambiguous. Use any() or all()")
    return numbers.nonzero(only_element(value, ValueError, *message))

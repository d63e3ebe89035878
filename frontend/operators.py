"""Python's operators, which of their uses are the array library's, and the truth of values."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.access import Value
from anyshape.dialect.dims import Condition
from anyshape.dialect.types import BOOL
from anyshape.frontend import memory, numbers, operands, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch
from anyshape.frontend.tensors import Window
from anyshape.frontend.values import (
    NUMBER_KINDS,
    Array,
    Data,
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

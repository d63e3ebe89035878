"""Real, integer and boolean values with Python's operators. Each operator records one step."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from anyshape.dialect.types import BOOL, DType
from anyshape.passes.math.recording import ALIAS, Node, Step, scopes

F16: DType = np.dtype(np.float16)
F32: DType = np.dtype(np.float32)

Operand: TypeAlias = "Scalar | float"

# MLIR's predicates for floats, signed integers and unsigned integers.
_PREDICATES: dict[Callable[[Any, Any], Any], tuple[int, int, int]] = {
    operator.eq: (1, 0, 0),
    operator.ne: (13, 1, 1),
    operator.lt: (4, 2, 6),
    operator.le: (5, 3, 7),
    operator.gt: (2, 4, 8),
    operator.ge: (3, 5, 9),
}
_UNORDERED = 14


class Format(NamedTuple):
    """The layout of a floating-point dtype."""

    fraction_bits: int
    bias: int
    tiny: float  # the least normal number

    @property
    def rounder(self) -> float:
        """Adding this rounds to an integer, which the low bits of the sum then hold."""
        return 1.5 * 2.0**self.fraction_bits


@cache
def _format(dtype: DType) -> Format:
    facts = np.finfo(dtype)
    return Format(facts.nmant, facts.maxexp - 1, float(facts.tiny))


@cache
def sized(kind: str, size: int) -> DType:
    return np.dtype(f"{kind}{size}")


class Scalar(Node):
    """Comparisons are false for NaN, except `ne`. Integers wrap around."""

    __slots__ = ("legs",)

    def __init__(self, dtype: DType, known: Any = None) -> None:
        super().__init__(dtype, known)
        self.legs: tuple[Scalar, Scalar] | None = None  # of which this is the hypotenuse

    def __bool__(self) -> bool:
        raise TypeError("a recorded value has no truth yet: use `select`")

    @property
    def width(self) -> int:
        return self.dtype.itemsize * 8

    @property
    def format(self) -> Format:
        return _format(self.dtype)

    def like(self, other: Operand) -> Scalar:
        return other if isinstance(other, Scalar) else constant(other, self.dtype)

    def _arithmetic(self, stem: str, other: Operand) -> Scalar:
        return step(stem + ("f" if self.dtype.kind == "f" else "i"), self, self.like(other))

    def __add__(self, other: Operand) -> Scalar:
        return self._arithmetic("arith.add", other)

    def __sub__(self, other: Operand) -> Scalar:
        return self._arithmetic("arith.sub", other)

    def __rsub__(self, other: float) -> Scalar:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Scalar:
        return self._arithmetic("arith.mul", other)

    def __truediv__(self, other: Operand) -> Scalar:
        return step("arith.divf", self, self.like(other))

    def __rtruediv__(self, other: float) -> Scalar:
        return self.like(other) / self

    def __neg__(self) -> Scalar:
        return step("arith.negf", self) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Scalar:
        if self.dtype.kind != "f":
            return step("arith.maxsi", self, -self) if self.dtype.kind == "i" else self
        return step("math.absf", self) if self.known is None else self.like(abs(self.known))

    def _logic(self, name: str, other: Operand, deciding: bool) -> Scalar:
        other = self.like(other)
        if self.dtype.kind == "b":
            for fixed, rest in ((self, other), (other, self)):
                if fixed.known is not None:
                    return fixed if fixed.known == deciding else rest
        return step(name, self, other)

    def __and__(self, other: Operand) -> Scalar:
        return self._logic("arith.andi", other, False)

    def __or__(self, other: Operand) -> Scalar:
        return self._logic("arith.ori", other, True)

    def __xor__(self, other: Operand) -> Scalar:
        return step("arith.xori", self, self.like(other))

    def __invert__(self) -> Scalar:
        return self ^ -1 if self.known is None else self.like(~self.known)

    def __lshift__(self, other: Operand) -> Scalar:
        return step("arith.shli", self, self.like(other))

    def __rshift__(self, other: Operand) -> Scalar:
        name = "arith.shrsi" if self.dtype.kind == "i" else "arith.shrui"
        return step(name, self, self.like(other))

    def _compare(self, relation: Callable[[Any, Any], Any], other: Operand) -> Scalar:
        other = self.like(other)
        if self.known is not None and other.known is not None:
            return constant(relation(self.known, other.known), BOOL)
        kind = self.dtype.kind
        predicate = _PREDICATES[relation][0 if kind == "f" else 1 if kind == "i" else 2]
        name = "arith.cmpf" if kind == "f" else "arith.cmpi"
        return step(name, self, other, dtype=BOOL, predicate=predicate)

    def eq(self, other: Operand) -> Scalar:
        return self._compare(operator.eq, other)

    def ne(self, other: Operand) -> Scalar:
        return self._compare(operator.ne, other)

    def __lt__(self, other: Operand) -> Scalar:
        return self._compare(operator.lt, other)

    def __le__(self, other: Operand) -> Scalar:
        return self._compare(operator.le, other)

    def __gt__(self, other: Operand) -> Scalar:
        return self._compare(operator.gt, other)

    def __ge__(self, other: Operand) -> Scalar:
        return self._compare(operator.ge, other)

    def view(self, kind: str) -> Scalar:
        """The same bits as a float ("f"), a signed ("i") or an unsigned ("u") integer."""
        if kind == self.dtype.kind:
            return self
        dtype = sized(kind, self.dtype.itemsize)
        if "f" in (kind, self.dtype.kind):
            return step("arith.bitcast", self, dtype=dtype)
        if self.known is not None:
            return constant(int(self.known), dtype)
        return step(ALIAS, self, dtype=dtype)

    def bits_of(self, number: float) -> int:
        """How this dtype stores `number`."""
        return int(self.dtype.type(number).view(sized("u", self.dtype.itemsize)))


class Complex(NamedTuple):
    re: Scalar
    im: Scalar


def constant(number: float, dtype: DType) -> Scalar:
    if dtype.kind == "f":
        return _constant(float(number), math.copysign(1, number), dtype)
    return _constant(int(number) % 256**dtype.itemsize, 1, dtype)


@lru_cache(maxsize=4096)
def _constant(number: float, sign: float, dtype: DType) -> Scalar:
    """`sign` keeps the two zeros apart in the cache."""
    given = np.float64(number) if dtype.kind == "f" else np.uint64(number)
    with np.errstate(all="ignore"):
        return Scalar(dtype, given.astype(dtype))


def step(
    name: str, *operands: Scalar, dtype: DType | None = None, predicate: int | None = None
) -> Scalar:
    """An op with one result, by default of its last operand's dtype."""
    steps, computed = scopes[-1]
    key = (name, operands, None if dtype is None else dtype.char, predicate)
    result: Scalar | None = computed.get(key)
    if result is None:
        result = computed[key] = Scalar(operands[-1].dtype if dtype is None else dtype)
        steps.append(Step(name, operands, (result,), predicate))
    return result


def select(condition: Scalar, if_true: Operand, if_false: Operand) -> Scalar:
    """At least one of the choices must be a `Scalar`."""
    model = if_true if isinstance(if_true, Scalar) else if_false
    assert isinstance(model, Scalar)
    if_true, if_false = model.like(if_true), model.like(if_false)
    if condition.known is not None or if_true is if_false:
        return if_true if condition.known else if_false
    return step("arith.select", condition, if_true, if_false)


def fma(a: Scalar, b: Operand, c: Operand) -> Scalar:
    return step("math.fma", a, a.like(b), a.like(c))


def sqrt(x: Scalar) -> Scalar:
    return step("math.sqrt", x)


def floor(x: Scalar) -> Scalar:
    return step("math.floor", x)


def trunc(x: Scalar) -> Scalar:
    return step("math.trunc", x)


def rint(x: Scalar) -> Scalar:
    return step("math.roundeven", x)


def copysign(size: Operand, sign: Scalar) -> Scalar:
    return step("math.copysign", sign.like(size), sign)


def signbit(x: Scalar) -> Scalar:
    return x.view("i") < 0


def isnan(x: Scalar) -> Scalar:
    if x.known is not None:
        return x.ne(x)
    return step("arith.cmpf", x, x, dtype=BOOL, predicate=_UNORDERED)


def isinf(x: Scalar) -> Scalar:
    return abs(x).eq(math.inf)


def isfinite(x: Scalar) -> Scalar:
    return abs(x) < math.inf


def at_most(x: Scalar, limit: Operand) -> Scalar:
    """Keeps a NaN in `x`. This form is one instruction on x86."""
    return select(x.like(limit) < x, limit, x)


def at_least(x: Scalar, limit: Operand) -> Scalar:
    return select(x.like(limit) > x, limit, x)

"""Real, integer and boolean values with Python's operators. Each operator creates one op."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from mlir import ir

from anyshape.dialect.access import Value
from anyshape.dialect.types import BOOL, DType
from anyshape.passes.codegen.words import part_types
from anyshape.passes.math.scopes import scopes

F16: DType = np.dtype(np.float16)
F32: DType = np.dtype(np.float32)

Operand: TypeAlias = "Scalar | float"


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


def _binary(**names: str) -> Callable[[Scalar, Operand], Scalar]:
    """An operator, from its op for each kind of dtype. `i` serves those that have none."""
    return lambda a, b: step(f"arith.{names.get(a.dtype.kind) or names['i']}", a, a.like(b))


def _logic(name: str, deciding: bool) -> Callable[[Scalar, Operand], Scalar]:
    def apply(a: Scalar, other: Operand) -> Scalar:
        b = a.like(other)
        for fixed, rest in ((a, b), (b, a)) if a.dtype.kind == "b" else ():
            if fixed.known is not None:
                return fixed if fixed.known == deciding else rest
        return step(name, a, b)

    return apply


def _comparison(relation: Any, **predicates: int) -> Callable[[Scalar, Operand], Scalar]:
    """Takes MLIR's predicates for floats, signed integers and unsigned integers."""

    def apply(a: Scalar, other: Operand) -> Scalar:
        b, kind = a.like(other), a.dtype.kind
        if a.known is not None and b.known is not None:
            return constant(relation(a.known, b.known), BOOL)
        name = "arith.cmpf" if kind == "f" else "arith.cmpi"
        return step(name, a, b, dtype=BOOL, predicate=predicates.get(kind, predicates["u"]))

    return apply


class Scalar:
    """Comparisons are false for NaN, except `ne`. Integers wrap around."""

    def __init__(self, dtype: DType, value: Value | None = None, known: Any = None) -> None:
        self.dtype, self._value = dtype, value
        self.known = known  # a NumPy scalar, if this is a constant
        self.legs: tuple[Scalar, Scalar] | None = None  # of which this is the hypotenuse

    def __bool__(self) -> bool:
        raise TypeError("its truth is known only at run time: use `select`")

    @property
    def value(self) -> Value:
        """A constant gets an op in each block that uses it."""
        if self._value is not None:
            return self._value
        (emitter, _, constants), [kind] = scopes[-1], part_types(self.dtype)
        if self not in constants and self.dtype.kind == "f":
            number = ir.FloatAttr.get(kind, float(self.known))
            constants[self] = emitter.value("arith.constant", [], kind, value=number)
        elif self not in constants:
            constants[self] = emitter.integer(int(self.known.view(f"i{self.dtype.itemsize}")), kind)
        return constants[self]

    @property
    def width(self) -> int:
        return self.dtype.itemsize * 8

    @property
    def format(self) -> Format:
        return _format(self.dtype)

    def like(self, other: Operand) -> Scalar:
        return other if isinstance(other, Scalar) else constant(other, self.dtype)

    __add__, __sub__ = _binary(f="addf", i="addi"), _binary(f="subf", i="subi")
    __mul__, __truediv__ = _binary(f="mulf", i="muli"), _binary(f="divf")
    __lshift__, __rshift__ = _binary(i="shli"), _binary(i="shrsi", u="shrui")
    __and__, __or__ = _logic("arith.andi", False), _logic("arith.ori", True)
    __xor__ = _binary(i="xori")
    eq = _comparison(operator.eq, f=1, i=0, u=0)
    ne = _comparison(operator.ne, f=13, i=1, u=1)
    __lt__ = _comparison(operator.lt, f=4, i=2, u=6)
    __le__ = _comparison(operator.le, f=5, i=3, u=7)
    __gt__ = _comparison(operator.gt, f=2, i=4, u=8)
    __ge__ = _comparison(operator.ge, f=3, i=5, u=9)

    def __rsub__(self, other: float) -> Scalar:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Scalar:
        return self.like(other) / self

    def __neg__(self) -> Scalar:
        return step("arith.negf", self) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Scalar:
        if self.dtype.kind != "f":
            return step("arith.maxsi", self, -self) if self.dtype.kind == "i" else self
        return step("math.absf", self) if self.known is None else self.like(abs(self.known))

    def __invert__(self) -> Scalar:
        return self ^ -1 if self.known is None else self.like(~self.known)

    def view(self, kind: str) -> Scalar:
        """The same bits as a float ("f"), a signed ("i") or an unsigned ("u") integer."""
        if kind == self.dtype.kind:
            return self
        dtype = sized(kind, self.dtype.itemsize)
        if "f" in (kind, self.dtype.kind):
            return step("arith.bitcast", self, dtype=dtype)
        return Scalar(dtype, self.value) if self.known is None else constant(int(self.known), dtype)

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
        return Scalar(dtype, known=given.astype(dtype))


def step(name: str, *operands: Scalar, dtype: DType | None = None, **attributes: int) -> Scalar:
    """An op with one result, by default of its last operand's dtype. Equal ones are shared."""
    (emitter, computed, _), values = scopes[-1], [operand.value for operand in operands]
    dtype = operands[-1].dtype if dtype is None else dtype
    key = (name, dtype.char, *attributes.values(), *values)
    if (result := computed.get(key)) is None:
        value = emitter.value(name, values, part_types(dtype)[0], **attributes)
        result = computed[key] = Scalar(dtype, value)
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


sqrt, floor = partial(step, "math.sqrt"), partial(step, "math.floor")
trunc, rint = partial(step, "math.trunc"), partial(step, "math.roundeven")

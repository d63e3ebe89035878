"""Booleans and integers. No input traps or is undefined."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TypeVar

from anyshape.dialect.types import F64
from anyshape.passes.math.casts import convert
from anyshape.passes.math.control import rarely, repeat
from anyshape.passes.math.rules import define, rule
from anyshape.passes.math.scalar import F32, Scalar, select, sized, step
from anyshape.passes.math.scopes import scopes

_Factor = TypeVar("_Factor")
_Rule = Callable[[Scalar, Scalar], Scalar]

# The last bits of this float count in ones, so adding it converts a small integer either way.
_SHIFTER, _SHIFTER_BITS = 1.5 * 2.0**52, 0x4338 << 48
_FITS = 1 << 49

define("biuf", equal=Scalar.eq, not_equal=Scalar.ne, absolute=abs, select=select)
define("iuf", add=operator.add, subtract=operator.sub, multiply=operator.mul, negative=operator.neg)
define("biu", less=operator.lt, less_equal=operator.le, invert=operator.invert)
define("biu", bitwise_and=operator.and_, bitwise_or=operator.or_, bitwise_xor=operator.xor)
define("b", add=operator.or_, maximum=operator.or_, multiply=operator.and_, minimum=operator.and_)


@rule("iu")
def maximum(a: Scalar, b: Scalar) -> Scalar:
    return step("arith.maxsi" if a.dtype.kind == "i" else "arith.maxui", a, b)


@rule("iu")
def minimum(a: Scalar, b: Scalar) -> Scalar:
    return step("arith.minsi" if a.dtype.kind == "i" else "arith.minui", a, b)


@rule("i")
def wrap(a: Scalar, b: Scalar) -> Scalar:
    return select(a < b, a, a - b)


@rule("iu")
def sign(x: Scalar) -> Scalar:
    capped = minimum(x, x.like(1))
    return maximum(capped, x.like(-1)) if x.dtype.kind == "i" else capped


@rule("iu")
def reciprocal(x: Scalar) -> Scalar:
    """NumPy divides as floats, so zero gives what infinity is cast to."""
    if x.dtype.kind == "u":
        return select(x.eq(1), x, 0)
    at_zero = 1 << (x.width - 1) if x.width >= 32 else 0
    return select(x.eq(0), at_zero, select((x + 1).view("u") <= 2, x, 0))


@rule("iu")
def left_shift(a: Scalar, b: Scalar) -> Scalar:
    if b.known is not None:
        return a << b if 0 <= b.known < a.width else a.like(0)
    return select(b.view("u") < a.width, a << (b & (a.width - 1)), 0)


@rule("iu")
def right_shift(a: Scalar, b: Scalar) -> Scalar:
    last = a.width - 1
    if b.known is not None and 0 <= b.known <= last:
        return a >> b
    if a.dtype.kind == "i":
        return a >> step("arith.minui", b, b.like(last))
    return select(b <= last, a >> (b & last), 0)


def _positive_constant(x: Scalar) -> int:
    """Its value, or 0 if it is anything else."""
    return 0 if x.known is None else max(int(x.known), 0)


def _safe_divisor(b: Scalar) -> Scalar:
    """1 in place of the divisors that can trap, 0 and -1. All three leave no remainder."""
    if _positive_constant(b):
        return b
    return select(b.eq(0) if b.dtype.kind == "u" else (b + 1).view("u") <= 1, 1, b)


def _truncated_quotient(a: Scalar, divisor: Scalar) -> Scalar:
    signed = a.dtype.kind == "i"
    if a.width == 64 or divisor.known is not None:
        return step("arith.divsi" if signed else "arith.divui", a, divisor)
    # Vector units divide only floats, and these are wide enough to give the exact quotient.
    real = F64 if a.width == 32 else F32
    quotient = convert(a, real) / convert(divisor, real)
    return step("arith.fptosi" if signed else "arith.fptoui", quotient, dtype=a.dtype)


@rule("iu")
def fmod(a: Scalar, b: Scalar) -> Scalar:
    divisor = _safe_divisor(b)
    return a - _truncated_quotient(a, divisor) * divisor


def _rounded_up(rest: Scalar, b: Scalar) -> Scalar:
    """Whether the truncated quotient that left `rest` is above the true one."""
    return rest.ne(0) & ((rest ^ b) < 0)


def _through_floats(a: Scalar, b: Scalar, part: int, exact: _Rule) -> Scalar:
    """A part of `divmod`. No vector unit divides 64-bit integers, but most fit in floats."""
    if a.width < 64 or b.known is not None or not scopes[-1].emitter.has_lanes:
        return exact(a, b)
    x, y = ((n + _SHIFTER_BITS).view("f") - _SHIFTER for n in (a, b))
    quotient = step("math.floor", x / y)
    result = (x - quotient * y if part else quotient) + _SHIFTER
    room = _FITS if a.dtype.kind == "i" else 0
    is_large = ((a + room) | (b + room)).view("u") >= 2 * _FITS
    quick = result.view(a.dtype.kind) - _SHIFTER_BITS
    return rarely(is_large | b.eq(0), lambda: [exact(a, b)], quick)[0]


@rule("iu")
def floor_divide(a: Scalar, b: Scalar) -> Scalar:
    return _through_floats(a, b, 0, _floor_divide)


@rule("iu")
def remainder(a: Scalar, b: Scalar) -> Scalar:
    if b.known is not None or a.dtype.kind != "i" or scopes[-1].emitter.has_lanes:
        return _through_floats(a, b, 1, _remainder)
    # An index that wraps around is nearly always in range already.
    is_outside = a.view("u") >= maximum(b, b.like(0)).view("u")
    return rarely(is_outside, lambda: [_remainder(a, b)], a)[0]


def _floor_divide(a: Scalar, b: Scalar) -> Scalar:
    fixed = _positive_constant(b)
    if fixed.bit_count() == 1:
        return a >> (fixed.bit_length() - 1)
    if fixed and a.dtype.kind == "i":
        flip = a >> (a.width - 1)  # for negative a, a // b is ~(~a // b)
        return step("arith.divui", a ^ flip, b) ^ flip
    quotient = _truncated_quotient(a, _safe_divisor(b))
    if a.dtype.kind == "i":
        quotient = select(b.eq(-1), -a, quotient - convert(_rounded_up(fmod(a, b), b), a.dtype))
    return select(b.eq(0), 0, quotient)


def _remainder(a: Scalar, b: Scalar) -> Scalar:
    if fixed := _positive_constant(b):
        return a & (fixed - 1) if fixed.bit_count() == 1 else a - floor_divide(a, b) * b
    rest = fmod(a, b)
    return select(_rounded_up(rest, b), rest + b, rest) if a.dtype.kind == "i" else rest


def by_squaring(
    base: _Factor, count: int, multiply: Callable[[_Factor, _Factor], _Factor]
) -> _Factor:
    """`base` to the power `count`, which is at least 1."""
    result = base
    for digit in f"{count:b}"[1:]:
        result = multiply(result, result)
        if digit == "1":
            result = multiply(result, base)
    return result


@rule("iu")
def power(a: Scalar, b: Scalar) -> Scalar:
    if b.known is not None:
        return by_squaring(a, int(b.known), operator.mul) if b.known > 0 else a.like(1)

    def iteration(result: Scalar, square: Scalar, left: Scalar) -> tuple[Scalar, list[Scalar]]:
        result = select((left & 1).ne(0), result * square, result)
        return left > 1, [result, square * square, left >> 1]

    return repeat(iteration, a.like(1), a, b.view("u"))[0]


def _leaves_range(a: Scalar, amount: int) -> Scalar:
    """Whether adding a constant overflows."""
    limit = 1 << (a.width - 1)
    return a > limit - 1 - amount if amount >= 0 else a < -limit - amount


@rule("i")
def add_overflows(a: Scalar, b: Scalar) -> Scalar:
    if a.known is not None:
        a, b = b, a
    return ((a + b) < a) ^ (b < 0) if b.known is None else _leaves_range(a, int(b.known))


@rule("i")
def subtract_overflows(a: Scalar, b: Scalar) -> Scalar:
    return ((a - b) > a) ^ (b < 0) if b.known is None else _leaves_range(a, -int(b.known))


@rule("i")
def multiply_overflows(a: Scalar, b: Scalar) -> Scalar:
    if a.known is not None:
        a, b = b, a
    if fixed := _positive_constant(b):
        limit = 1 << (a.width - 1)
        return (a > (limit - 1) // fixed) | (a < -(limit // fixed))
    if a.width < 64:
        wide = sized("i", a.dtype.itemsize * 2)
        return (convert(a, wide) * convert(b, wide)).ne(convert(a * b, wide))
    product = scopes[-1].emitter.op("arith.mulsi_extended", [a.value, b.value], [a.value.type] * 2)
    low, high = (Scalar(a.dtype, part) for part in product.results)
    return high.ne(low >> 63)


@rule("u")
def gcd(a: Scalar, b: Scalar) -> Scalar:
    def iteration(x: Scalar, y: Scalar) -> tuple[Scalar, list[Scalar]]:
        rest = fmod(x, y)
        return rest.ne(0), [select(y.eq(0), x, y), rest]

    return repeat(iteration, a, b)[0]

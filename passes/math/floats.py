"""The float operations that have exact answers."""

from __future__ import annotations

import math
from functools import partial

from anyshape.passes.math.control import rarely, repeat
from anyshape.passes.math.rules import Rule, define, rule
from anyshape.passes.math.scalar import Scalar, floor, fma, rint, select, sqrt, step, trunc
from anyshape.passes.math.signs import at_least, at_most, copysign, isfinite, isinf, isnan, signbit

define("f", floor=floor, ceil=partial(step, "math.ceil"), trunc=trunc, rint=rint, sqrt=sqrt)
define("f", isnan=isnan, isinf=isinf, isfinite=isfinite, signbit=signbit, copysign=copysign)
define("f", sign=lambda x: select(abs(x) > 0, copysign(1, x), abs(x)), reciprocal=lambda x: 1 / x)
define("f", fmax=lambda a, b: select(isnan(b), a, at_least(b, a)))
define("f", fmin=lambda a, b: select(isnan(b), a, at_most(b, a)))

# NumPy's loops for f16 keep the first of two zeros, and its others keep the second.
HALF_RULES: dict[str, Rule] = {
    "maximum": lambda a, b: select((a >= b) | isnan(a), a, b),
    "minimum": lambda a, b: select((a <= b) | isnan(a), a, b),
    "fmax": lambda a, b: select((a >= b) | isnan(b), a, b),
    "fmin": lambda a, b: select((a <= b) | isnan(b), a, b),
}


@rule("f")
def divide(a: Scalar, b: Scalar) -> Scalar:
    if b.known is not None:
        size, tiny = abs(float(b.known)), a.format.tiny
        if math.frexp(size)[0] == 0.5 and tiny <= size <= 1 / tiny:
            return a * (1 / float(b.known))
    return a / b


def _is_number(x: Scalar) -> bool:
    return x.known is not None and not math.isnan(x.known)


@rule("f")
def maximum(a: Scalar, b: Scalar) -> Scalar:
    if _is_number(b):
        return at_least(a, b) if b.known else select(a <= b, b, a)
    # Given `a` here in place of a new NaN, LLVM would merge the selects and lose x86's `max`.
    return select(isnan(a), math.nan, at_least(b, a))


@rule("f")
def minimum(a: Scalar, b: Scalar) -> Scalar:
    if _is_number(b):
        return at_most(a, b) if b.known else select(a >= b, b, a)
    return select(isnan(a), math.nan, at_most(b, a))


def _short_remainder(a: Scalar, b: Scalar) -> Scalar:
    """Exact for positive numbers, if a float can hold every integer up to their quotient."""
    rest = fma(-trunc(a / b), b, a)
    return select(a < b, a, select(rest < 0, rest + b, rest))


def _shorten(a: Scalar, b: Scalar, bound: Scalar) -> Scalar:
    """Takes multiples of `b` from `a` until it is within `bound`, as in long division."""
    digits = a.format.fraction_bits
    normal = select(b < a.format.tiny, b * 2.0**digits, b)
    fraction = normal.view("u") & (2**digits - 1)
    lowered = (fraction | a.bits_of(2.0 ** (2 - digits))).view("f")

    def iteration(rest: Scalar) -> tuple[Scalar, list[Scalar]]:
        leading = (rest.view("u") & a.bits_of(math.inf)).view("f")
        rest = _short_remainder(rest, at_least(b, lowered * leading))
        return rest > bound, [rest]

    return repeat(iteration, a)[0]


@rule("f")
def fmod(a: Scalar, b: Scalar) -> Scalar:
    size, divisor = abs(a), abs(b)
    bound = divisor * 2.0**a.format.fraction_bits
    [short] = rarely(size > bound, lambda: [_shorten(size, divisor, bound)], size)
    return copysign(_short_remainder(short, divisor), a)


def _signs_differ(rest: Scalar, b: Scalar) -> Scalar:
    return rest.ne(0) & ((b < 0) ^ (rest < 0))


@rule("f")
def remainder(a: Scalar, b: Scalar) -> Scalar:
    rest = fmod(a, b)
    return copysign(select(_signs_differ(rest, b), rest + b, rest), b)


@rule("f")
def floor_divide(a: Scalar, b: Scalar) -> Scalar:
    rest = fmod(a, b)
    quotient = (a - rest) / b
    quotient = select(_signs_differ(rest, b), quotient - 1, quotient)
    whole = floor(quotient)
    whole = select(quotient - whole > 0.5, whole + 1, whole)
    by_zero = a * math.inf
    signs = (a.view("u") ^ b.view("u")).view("f")
    return copysign(select(b.eq(0), by_zero, whole), signs)


@rule("f")
def nextafter(x: Scalar, target: Scalar) -> Scalar:
    bits = x.view("u")
    moved = select((x < target) ^ signbit(x), bits + 1, bits - 1).view("f")
    moved = select(x.eq(0), copysign(bits.like(1).view("f"), target), moved)
    # Of two zeros, NumPy's loop for f16 keeps the first.
    moved = select(x.eq(target), x if x.width == 16 else target, moved)
    return select(isnan(x), x, select(isnan(target), target, moved))


define("f", to_bits=lambda x: x.view("u"))
define("u", from_bits=lambda bits: bits.view("f") if bits.width > 8 else bits)

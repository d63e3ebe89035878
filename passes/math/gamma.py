"""The gamma function and the logarithm of its size, both worked out in pairs of doubles.

Where gamma is close to 1 or -1, each digit of the logarithm needs one more of gamma's. All such
places are near zero, where gamma is a quotient of a product and a polynomial.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from anyshape.dialect.types import F64
from anyshape.passes.math.casts import convert
from anyshape.passes.math.control import rarely, repeat
from anyshape.passes.math.exponentials import clamp, saturation, scaled_exp
from anyshape.passes.math.logarithms import log
from anyshape.passes.math.pairs import Pair, exact_sum, over, plus, scaled, times
from anyshape.passes.math.polynomials import parts, polynomial, precise_polynomial
from anyshape.passes.math.powers import precise_log
from anyshape.passes.math.rules import rule
from anyshape.passes.math.scalar import Scalar, floor, rint, select
from anyshape.passes.math.signs import isfinite, isinf

# Stirling's series takes over from here. The factorials below it are exact.
_FAR = 24


def _near(x: Scalar) -> tuple[Pair, Pair]:
    """Gamma's numerator and denominator, by steps of 1 from within 1/2 of 1."""
    x = select(abs(x) < _FAR, x, 1)
    whole = rint(x)
    is_above = whole > 0

    def iteration(left: Scalar, factor: Scalar, *product: Scalar) -> tuple[Scalar, list[Scalar]]:
        longer = scaled(Pair(*product), select(left > 0, factor, 1))
        return left > 1, [left - 1, factor + 1, *longer]

    count = select(is_above, whole - 1, 1 - whole)
    first, one = select(is_above, x - count, x), Pair(x.like(1), x.like(0))
    steps = Pair(*repeat(iteration, count, first, *one)[2:])
    denominator = times(precise_polynomial("1/gamma", x - whole), _either(is_above, one, steps))
    return _either(is_above, steps, one), denominator


def _either(condition: Scalar, a: Pair, b: Pair) -> Pair:
    return Pair(select(condition, a.high, b.high), select(condition, a.low, b.low))


def _far_log(x: Scalar) -> Pair:
    """log |gamma(x)|, where x is far from zero and no pole."""
    size = abs(x)
    inverse = 1 / size
    constant, error = parts("log(2 pi / e) / 2", x)
    total = times(plus(precise_log(size), -1, 0), exact_sum(size, -0.5))
    series = inverse * polynomial("stirling", inverse * inverse)
    total = plus(plus(total, constant, error), series, 0)

    def mirrored() -> Pair:
        """With f = x - rint(x), gamma(x) gamma(-x) is as large as gamma(1+f) gamma(1-f) / (x f)."""
        f = x - rint(x)
        both = times(precise_polynomial("1/gamma", f), precise_polynomial("1/gamma", -f))
        high, low = scaled(scaled(both, f), x)
        negated = plus(plus(total, *precise_log(high)), 0, low / high)
        return Pair(-negated.high, -negated.low)

    return Pair(*rarely(x <= -_FAR, mirrored, *total))


def _corrected(high: Scalar, low: Scalar) -> Scalar:
    return select(isfinite(high) & isfinite(low), high + low, high)


def _by_range(x: Scalar, near: Callable[[], Scalar], far: Callable[[], Scalar]) -> Scalar:
    """A NaN is in neither."""
    [result] = rarely(abs(x) < _FAR, lambda: [near()], x)
    return rarely(abs(x) >= _FAR, lambda: [far()], result)[0]


def _is_pole(x: Scalar) -> Scalar:
    return (x <= 0) & floor(x).eq(x)


@rule("f")
def gamma(given: Scalar) -> Scalar:
    x = convert(given, F64)

    def far() -> Scalar:
        high, low = _far_log(x)
        bounded = clamp(high, saturation(x))
        size = scaled_exp(bounded, tail=select(bounded.eq(high), low, 0))
        is_negative = (x < 0) & (floor(x * 0.5) * 2).ne(floor(x))
        return select(x > saturation(x), math.inf, select(is_negative, -size, size))

    result = _by_range(x, lambda: _corrected(*over(*_near(x))), far)
    return convert(select(_is_pole(x), select(x.eq(0), 1 / x, math.nan), result), given.dtype)


@rule("f")
def gammaln(given: Scalar) -> Scalar:
    x = convert(given, F64)

    def near() -> Scalar:
        high, low = exact_sum(*over(*_near(x)))
        is_tiny = abs(x) < 2.0**-60  # where gamma is 1 / x, and may overflow
        size = log(abs(select(is_tiny, x, high)))
        return select(is_tiny, -size, size + low / high)

    def far() -> Scalar:
        total = _corrected(*_far_log(x))
        return select(isfinite(total), total, math.inf)

    result = select(_is_pole(x), math.inf, _by_range(x, near, far))
    return convert(select(isinf(x), x, result), given.dtype)

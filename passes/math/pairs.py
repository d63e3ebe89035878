"""Numbers with twice the precision, each as a float and its rounding error."""

from __future__ import annotations

from typing import NamedTuple

from anyshape.passes.math.scalar import Operand, Scalar, fma


class Pair(NamedTuple):
    high: Scalar
    low: Scalar


def exact_sum(a: Scalar, b: Operand) -> Pair:
    high = a + b
    taken = high - a
    return Pair(high, (a - (high - taken)) + (b - taken))


def exact_product(a: Scalar, b: Scalar) -> Pair:
    high = a * b
    return Pair(high, fma(a, b, -high))


def plus_product(a: Scalar, b: Scalar, larger: Scalar) -> Pair:
    high = fma(a, b, larger)
    return Pair(high, fma(a, b, larger - high))


def plus(a: Pair, high: Operand, low: Operand) -> Pair:
    total = exact_sum(a.high, high)
    return Pair(total.high, (total.low + low) + a.low)


def times(a: Pair, b: Pair) -> Pair:
    high, low = exact_product(a.high, b.high)
    for left, right in ((a.high, b.low), (b.high, a.low)):
        if right.known != 0:
            low = fma(left, right, low)
    return Pair(high, low)


def scaled(a: Pair, factor: Scalar) -> Pair:
    return times(a, Pair(factor, factor.like(0)))


def over(a: Pair, b: Pair) -> Pair:
    high = a.high / b.high
    return Pair(high, fma(-high, b.low, fma(-high, b.high, a.high) + a.low) / b.high)

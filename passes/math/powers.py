"""Real powers and the cube root."""

from __future__ import annotations

import math
import operator

from anyshape.passes.math.control import rarely
from anyshape.passes.math.exponentials import clamp, saturation, scaled_exp
from anyshape.passes.math.integers import by_squaring
from anyshape.passes.math.logarithms import decompose, is_irregular
from anyshape.passes.math.pairs import Pair, exact_product, plus_product, scaled, times
from anyshape.passes.math.polynomials import parts, polynomial
from anyshape.passes.math.rules import rule
from anyshape.passes.math.scalar import Scalar, fma, select, sqrt, trunc
from anyshape.passes.math.signs import copysign, isfinite, isinf, isnan

_PLAIN_EXPONENTS = (-2, -1, 1, 2, 3, 4)  # few enough roundings to need no correction
_HALF_EXPONENTS = (-1.5, -0.5, 0.5, 1.5, 2.5)
_LONGEST_PRODUCT = 32


def precise_log(x: Scalar) -> Pair:
    """log |x|, with the extra bits that a large exponent brings into the result."""
    exponent, f = decompose(x, ignore_sign=True)
    # With u = f / (1 + f/2), log(1 + f) = u + u^3 (1/12 + u^2 P(u^2)).
    half = f * 0.5
    inverse = 1 / (half + 1)
    u = f * inverse
    u_error = fma(-u, half, f - u) * inverse
    square = exact_product(u, u)
    cube = scaled(square, u)
    twelfth, twelfth_error = parts("1/12", x)
    factor = plus_product(square.high, polynomial("power", square.high), x.like(twelfth))
    near_one, low = plus_product(cube.high, factor.high, u)
    low = fma(cube.low, factor.high, fma(cube.high, factor.low + twelfth_error, low))
    low = fma(u_error, fma(square.high, 0.256, 1), low)  # close to the slope, 1 / (1 - u^2/4)

    ln2, ln2_error = parts("ln2", x)
    high = fma(exponent, ln2, near_one)
    return Pair(high, (fma(exponent, ln2, -high) + near_one) + fma(exponent, ln2_error, low))


def _general_power(x: Scalar, y: Scalar) -> Scalar:
    product, error = scaled(precise_log(x), y)
    bounded = clamp(product, saturation(x))
    size = scaled_exp(bounded, tail=select(bounded.eq(product), error, 0))

    def special() -> list[Scalar]:
        whole = trunc(y).eq(y)
        odd = whole & trunc(y * 0.5).ne(y * 0.5)
        result = select(odd, copysign(size, x), size)
        result = select((x < 0) & isfinite(x) & ~whole, math.nan, result)
        return [select(y.eq(0) | x.eq(1) | (x.eq(-1) & isinf(y)), 1, result)]

    return rarely(is_irregular(x) | ~isfinite(y), special, size)[0]


def _integer_power(x: Scalar, count: int) -> Scalar:
    # Inverting first means that nothing overflows unless the result does.
    base = x if count > 0 else 1 / x
    if count in _PLAIN_EXPONENTS:
        return by_squaring(base, abs(count), operator.mul)
    error = x.like(0) if count > 0 else fma(-base, x, 1) * base
    high, low = by_squaring(Pair(base, error), abs(count), times)
    corrected = high + low
    return select(isnan(corrected) | high.eq(0), high, corrected)


def _half_power(x: Scalar, exponent: float) -> Scalar:
    base = select(x.eq(-math.inf), math.inf, x + 0.0)  # unlike sqrt, power drops these two signs
    if exponent == -0.5:
        return 1 / sqrt(base)
    if exponent < 0:
        base = 1 / base
    result = sqrt(base)
    for _ in range(int(abs(exponent))):
        result *= base
    return result


@rule("f")
def power(x: Scalar, y: Scalar) -> Scalar:
    if y.known is not None:
        exponent = float(y.known)
        if exponent.is_integer() and abs(exponent) <= _LONGEST_PRODUCT:
            return _integer_power(x, int(exponent)) if exponent else x.like(1)
        if exponent in _HALF_EXPONENTS:
            return _half_power(x, exponent)
    return _general_power(x, y)


@rule("f")
def cbrt(x: Scalar) -> Scalar:
    """Newton's steps towards the reciprocal of the root need no division."""
    (exponent, f), digits = decompose(abs(x)), x.format.fraction_bits
    thirds = fma(exponent, 1 / 3, x.format.rounder)
    rest = fma(thirds - x.format.rounder, -3, exponent)  # -1, 0 or 1
    size = (f + 1) * fma(fma(rest, 0.25, 0.75), rest, 1)
    guess = fma(fma(f, 2 / 9, -1 / 3), f, 1) * fma(fma(rest, 0.0268, -0.2331), rest, 1)
    for _ in range(x.width // 32):
        error = fma(guess * guess, guess * -size, 1)
        guess = fma(guess * error, fma(error, 2 / 9, 1 / 3), guess)
    root = size * (guess * guess)
    root = fma(fma(root * root, -root, size), guess * guess * (1 / 3), root)
    root = (root.view("u") + (thirds.view("u") << digits)).view("f")
    return select(isfinite(exponent), copysign(root, x), x)

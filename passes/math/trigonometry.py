"""Sine, cosine and tangent."""

from __future__ import annotations

import math
from typing import NamedTuple

from anyshape.dialect.types import F64
from anyshape.passes.math.casts import convert
from anyshape.passes.math.coefficients import DIGIT_BITS, TWO_OVER_PI
from anyshape.passes.math.control import rarely, repeat
from anyshape.passes.math.pairs import exact_sum
from anyshape.passes.math.polynomials import parts, polynomial
from anyshape.passes.math.rules import rule
from anyshape.passes.math.scalar import Scalar, constant, floor, fma, rint, select, sized
from anyshape.passes.math.scopes import scopes
from anyshape.passes.math.signs import at_least

# Up to here, three parts of pi/2 are enough. The polynomials allow for the misjudged quadrants.
_MODERATE = {32: 2.0**20, 64: 2.0**40}

# The digits of 2/pi that decide a result, even for the floats closest to a multiple of pi/2.
_WINDOW = 5


class _Reduced(NamedTuple):
    """An angle as a number of right angles, in the low bits of a word, and what is left."""

    quadrant: Scalar
    rest: Scalar
    tail: Scalar  # a tiny addition to the rest, kept apart to save a rounding


def _digits_from(first: Scalar, last_first: int) -> list[Scalar]:
    """A window on the digits of 2/pi, moved along by each bit of `first` in turn."""
    digits = [constant(digit, F64) for digit in TWO_OVER_PI[: last_first + _WINDOW]]
    for bit in reversed(range(last_first.bit_length())):
        stride = 1 << bit
        moves = (first & stride).ne(0)
        digits = [
            select(moves, digits[at + stride], digit) if at + stride < len(digits) else digit
            for at, digit in enumerate(digits[: stride - 1 + _WINDOW])
        ]
    return digits


def _reduce_huge(angle: Scalar) -> _Reduced:
    """Payne and Hanek's reduction: multiplies by 2/pi, less the digits that add whole turns."""
    x = convert(angle, F64)
    bits, rounder = x.view("u"), x.format.rounder
    field = (((bits >> 52) & 0x7FF) | x.bits_of(2.0**52)).view("f") - 2.0**52
    # The last bit of x is worth 2^(field - 1075), and a whole turn is 2^2.
    skipped = at_least(floor((field - 1076.5) * (1 / DIGIT_BITS)), 0)
    first = (skipped + rounder).view("u")
    digits = _digits_from(first, (angle.format.bias - 54) // DIGIT_BITS)
    scaled = x * (fma(skipped, -DIGIT_BITS, rounder + 1023).view("u") << 52).view("f")

    def iteration(
        left: Scalar, factor: Scalar, quadrant: Scalar, high: Scalar, low: Scalar, *window: Scalar
    ) -> tuple[Scalar, list[Scalar]]:
        factor *= 2.0**-DIGIT_BITS
        product = factor * window[0]
        for piece in (product, fma(factor, window[0], -product)):
            piece = fma(rint(piece * 0.25), -4, piece)
            total, lost = exact_sum(high, piece)
            low += lost
            quadrant += rint(total)
            high = total - rint(total)
        return left > 1, [left - 1, factor, quadrant, high, low, *window[1:], window[-1]]

    zero, iterations = x.like(0), constant(_WINDOW, sized("i", 4))
    quadrant, high, low = repeat(iteration, iterations, scaled, zero, zero, zero, *digits)[2:5]
    right_angle, right_angle_error, _ = parts("pi/2", x)
    rest = fma(high, right_angle, fma(high, right_angle_error, low * right_angle))
    word = convert((quadrant + rounder).view("u"), sized("u", angle.dtype.itemsize))
    return _Reduced(word, convert(rest, angle.dtype), angle.like(0))


def _reduce(x: Scalar) -> _Reduced:
    shifted = fma(x, 2 / math.pi, x.format.rounder)
    count = shifted - x.format.rounder
    high, middle, low = parts("pi/2", x)  # all positive, so that -0.0 stays
    rest = fma(count, -middle, fma(count, -high, x))
    huge = abs(x) > _MODERATE[x.width]
    usual, computed = (shifted.view("u"), rest, count * -low), scopes[-1].computed
    if (_reduce, rest) not in computed:  # a sine and a cosine share the branch too
        computed[_reduce, rest] = rarely(huge, lambda: _reduce_huge(x), *usual)
    return _Reduced(*computed[_reduce, rest])


def _near_zero(r: Scalar, tail: Scalar) -> tuple[Scalar, Scalar]:
    """The sine and cosine. One polynomial over half a turn would be shorter, but can exceed 1."""
    square = r * r
    shortfall = fma(square, polynomial("sin", square), 0)  # adding 0 keeps sin(-0.0)
    return r + fma(r, shortfall, tail), fma(square, polynomial("cos", square), 1)


def _is_odd(quadrant: Scalar) -> Scalar:
    return (quadrant << (quadrant.width - 1)).view("i") < 0


def _negate_if_bit_one(quadrant: Scalar, x: Scalar) -> Scalar:
    return (x.view("u") ^ ((quadrant >> 1) << (x.width - 1))).view("f")


def sin_and_cos(x: Scalar) -> tuple[Scalar, Scalar]:
    quadrant, rest, tail = _reduce(x)
    (sine, cosine), odd = _near_zero(rest, tail), _is_odd(quadrant)
    return (
        _negate_if_bit_one(quadrant, select(odd, cosine, sine)),
        _negate_if_bit_one(quadrant + 1, select(odd, sine, cosine)),
    )


@rule("f")
def sin(x: Scalar) -> Scalar:
    return sin_and_cos(x)[0]


@rule("f")
def cos(x: Scalar) -> Scalar:
    return sin_and_cos(x)[1]


@rule("f")
def tan(x: Scalar) -> Scalar:
    quadrant, rest, tail = _reduce(x)
    (sine, cosine), odd = _near_zero(rest, tail), _is_odd(quadrant)
    return select(odd, -cosine, sine) / select(odd, sine, cosine)

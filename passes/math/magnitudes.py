"""`hypot`, and comparisons with it that need no square root."""

from __future__ import annotations

import math
from functools import partial

from anyshape.passes.math.casts import convert
from anyshape.passes.math.control import rarely
from anyshape.passes.math.rules import define, rule
from anyshape.passes.math.scalar import Scalar, fma, select, sqrt
from anyshape.passes.math.signs import isinf


def _sum_of_squares(x: Scalar, y: Scalar) -> Scalar:
    """Not fused, so that it is symmetric and shares its products with a complex square."""
    return x * x + y * y


@rule("f")
def hypot(x: Scalar, y: Scalar) -> Scalar:
    total = _sum_of_squares(x, y)
    least = x.format.tiny * 2.0**x.format.fraction_bits

    def rescaled() -> list[Scalar]:
        factor = 2.0 ** (x.format.bias * 3 // 4)
        scale = select(total < 1, x.like(factor), 1 / factor)
        root = sqrt(_sum_of_squares(x * scale, y * scale))
        root *= select(total < 1, x.like(1 / factor), factor)
        return [select(isinf(x) | isinf(y), math.inf, root)]

    [length] = rarely(~((total >= least) & (total < math.inf)), rescaled, sqrt(total))
    length.legs = (x, y)
    return length


def _previous_if(condition: Scalar, x: Scalar) -> Scalar:
    """The float just below a positive `x`, where the condition holds."""
    bits = x.view("u")
    return (bits - convert(condition, bits.dtype)).view("f")


def _greatest_square(radius: Scalar, model: Scalar, strict: bool) -> Scalar:
    """The greatest float, of the model's dtype, whose rounded root is below or at the radius.

    The plain square of the radius would make `abs(z) <= abs(z).max()` false at the maximum.
    """
    root = convert(radius, model.dtype)
    kept = convert(root, radius.dtype)
    if root is not radius:
        root = _previous_if(kept >= radius if strict else kept > radius, root)
    elif strict:
        root = (root.view("u") - 1).view("f")
    # Roots round down to `root` as far as its midpoint with the next float.
    following = (root.view("u") + 1).view("f")
    square = root * following
    return _previous_if(fma(root, following, -square) < 0, square)


def _compare(a: Scalar, b: Scalar, strict: bool) -> Scalar:
    """`a < b` or `a <= b`. With a `hypot` on one side, the answer is the same but comes sooner."""
    legs = a.legs or b.legs
    if legs is None or (a.legs and b.legs):
        return a < b if strict else a <= b
    (x, y), inside = legs, a.legs is not None
    radius = b if inside else a

    def exact() -> list[Scalar]:
        length = convert(hypot(x, y), radius.dtype)
        low, high = (length, radius) if inside else (radius, length)
        return [low < high if strict else low <= high]

    if inside:
        quick = _sum_of_squares(x, y) <= _greatest_square(radius, x, strict)
    else:
        quick = _sum_of_squares(x, y) > _greatest_square(radius, x, not strict)
        quick = quick | isinf(x) | isinf(y)  # even beside a NaN
    reach = 2.0 ** (x.format.bias // 2 - x.format.fraction_bits)
    return rarely(~((radius > 1 / reach) & (radius < reach)), exact, quick)[0]


define("f", less=partial(_compare, strict=True), less_equal=partial(_compare, strict=False))

"""Evaluates the fitted polynomials, and hands out constants in several parts."""

from __future__ import annotations

from anyshape.passes.math.coefficients import CONSTANTS, POLYNOMIALS
from anyshape.passes.math.pairs import Pair, plus, scaled
from anyshape.passes.math.scalar import Scalar, fma

_LONGEST_CHAIN = 6  # coefficients


def polynomial(name: str, x: Scalar) -> Scalar:
    """A long one goes as two chains side by side. Its first term comes last, for accuracy."""
    first, *rest = POLYNOMIALS[name, x.width]
    if len(rest) < _LONGEST_CHAIN:
        return _horner([first, *rest], x)
    square = x * x
    return fma(x, fma(x, _horner(rest[1::2], square), _horner(rest[::2], square)), first)


def precise_polynomial(name: str, x: Scalar) -> Pair:
    """One whose first coefficients have a second part, with the error of each of their steps."""
    highs, lows = POLYNOMIALS[name, x.width], POLYNOMIALS[f"{name} errors", x.width]
    total = Pair(_horner(list(highs[len(lows) :]), x), x.like(0))
    for high, low in reversed(list(zip(highs, lows, strict=False))):
        total = plus(scaled(total, x), high, low)
    return total


def _horner(coefficients: list[float], x: Scalar) -> Scalar:
    *lower, highest = coefficients
    total = x.like(highest)
    for coefficient in reversed(lower):
        total = fma(x, total, coefficient)
    return total


def parts(name: str, model: Scalar) -> tuple[float, ...]:
    """Floats of the model's dtype whose sum is a constant, the largest first."""
    return CONSTANTS[name, model.width]

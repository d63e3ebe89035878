"""Logarithms, and the inverse hyperbolic functions."""

from __future__ import annotations

import math

from anyshape.passes.math.control import rarely
from anyshape.passes.math.polynomials import parts, polynomial
from anyshape.passes.math.rules import rule
from anyshape.passes.math.scalar import Scalar, fma, select, sqrt
from anyshape.passes.math.signs import copysign, isfinite

_LN2 = math.log(2)


def is_irregular(x: Scalar) -> Scalar:
    """Whether it is anything but a positive, normal, finite number."""
    least = x.bits_of(x.format.tiny)
    return x.view("u") - least >= x.bits_of(math.inf) - least


def decompose(x: Scalar, ignore_sign: bool = False) -> tuple[Scalar, Scalar]:
    """Gives e and f with x = 2^e (1 + f), where 1 + f is within a factor of sqrt(2) of 1.

    f is always finite. Where the logarithm is not, e is its value.
    """
    digits = x.format.fraction_bits
    offset = 2.0**digits + x.format.bias

    def irregular() -> list[Scalar]:
        size = abs(x) if ignore_sign else x
        subnormal = size < x.format.tiny
        special = select(size.eq(0), math.inf, select(size > 0, -size, math.nan))
        ordinary = select(subnormal, x.like(offset + digits), offset)
        return [
            select(subnormal, size * 2.0**digits, size),
            select((size > 0) & (size < math.inf), ordinary, special),
        ]

    normal, excess = rarely(is_irregular(x), irregular, x, x.like(offset))
    least = x.bits_of(math.sqrt(0.5))
    bits = normal.view("u") + (x.bits_of(1) - least)
    # Placing the exponent in a float's low bits converts it, which AVX2 cannot do for an i64.
    exponent = ((bits >> digits) | x.bits_of(2.0**digits)).view("f") - excess
    return exponent, ((bits & (2**digits - 1)) + least).view("f") - 1


def _curvature(f: Scalar) -> tuple[Scalar, Scalar]:
    """Two factors of log(1 + f) - f."""
    if f.width == 32:
        return f * f, polynomial("log", f)
    s = f / (f + 2)  # the series in s is a third as long
    square = s * s
    return s, fma(square, polynomial("log", square), -f)


def recompose(exponent: Scalar, f: Scalar) -> Scalar:
    """The logarithm of what `decompose` took apart."""
    return fma(exponent, _LN2, fma(*_curvature(f), f))


@rule("f")
def log(x: Scalar) -> Scalar:
    return recompose(*decompose(x))


@rule("f")
def log2(x: Scalar) -> Scalar:
    exponent, f = decompose(x)
    return fma(fma(*_curvature(f), f), 1 / _LN2, exponent)


@rule("f")
def log10(x: Scalar) -> Scalar:
    """Careful enough to be exact at the powers of ten, by which programs count digits."""
    exponent, f = decompose(x)
    high, low = parts("log10(2)", x)
    small = fma(exponent, low, fma(*_curvature(f), f) * math.log10(math.e))
    return fma(exponent, high, small)


@rule("f")
def log1p(x: Scalar) -> Scalar:
    whole = x + 1
    exponent, f = decompose(whole)
    lost = select(isfinite(exponent), (x - (whole - 1)) / whole, 0)
    return copysign(fma(exponent, _LN2, f + fma(*_curvature(f), lost)), x)


def _log1p_or_doubled(size: Scalar, moderate: Scalar) -> Scalar:
    """log1p(moderate), or log(2 size) where that is the same and squares might overflow."""
    huge = size > 2.0 ** (size.format.fraction_bits + 2)
    return log1p(select(huge, size, moderate)) + select(huge, size.like(_LN2), 0)


@rule("f")
def arcsinh(x: Scalar) -> Scalar:
    size = abs(x)
    moderate = fma(size, size / (sqrt(fma(x, x, 1)) + 1), size)
    return copysign(_log1p_or_doubled(size, moderate), x)


@rule("f")
def arccosh(x: Scalar) -> Scalar:
    moderate = (x - 1) + sqrt(fma(x, x, -1))
    return select(x < 1, math.nan, _log1p_or_doubled(x, moderate))


@rule("f")
def arctanh(x: Scalar) -> Scalar:
    size = abs(x)
    return copysign(log1p((size + size) / (1 - size)) * 0.5, x)

"""Complex arithmetic and ordering, by the formulas whose special values NumPy has."""

from __future__ import annotations

import math

from anyshape.passes.math.magnitudes import hypot
from anyshape.passes.math.rules import define, rule
from anyshape.passes.math.scalar import Complex, Scalar, rint, select
from anyshape.passes.math.signs import at_most, copysign, isfinite, isinf, isnan


def choose(condition: Scalar, if_true: Complex | complex, if_false: Complex) -> Complex:
    re, im = if_true if isinstance(if_true, Complex) else (if_true.real, if_true.imag)
    return Complex(select(condition, re, if_false.re), select(condition, im, if_false.im))


def is_zero(z: Complex) -> Scalar:
    return z.re.eq(0) & z.im.eq(0)


def _has_nan(z: Complex) -> Scalar:
    return isnan(z.re) | isnan(z.im)


define("f", complex=Complex)
define(
    "c",
    select=choose,
    real=lambda z: z.re,
    imag=lambda z: z.im,
    absolute=lambda z: hypot(z.re, z.im),
    negative=lambda z: Complex(-z.re, -z.im),
    conjugate=lambda z: Complex(z.re, -z.im),
    rint=lambda z: Complex(rint(z.re), rint(z.im)),
    isnan=_has_nan,
    isinf=lambda z: isinf(z.re) | isinf(z.im),
    isfinite=lambda z: isfinite(z.re) & isfinite(z.im),
    add=lambda a, b: Complex(a.re + b.re, a.im + b.im),
    subtract=lambda a, b: Complex(a.re - b.re, a.im - b.im),
    equal=lambda a, b: a.re.eq(b.re) & a.im.eq(b.im),
    not_equal=lambda a, b: a.re.ne(b.re) | a.im.ne(b.im),
)


@rule("c")
def multiply(a: Complex, b: Complex) -> Complex:
    # In this order, the cross products of a square are one step.
    return Complex(a.re * b.re - a.im * b.im, a.re * b.im + b.re * a.im)


def _slope(z: Complex) -> tuple[Scalar, Scalar, Scalar]:
    """Whether the real part is the larger, the smaller over the larger, and |z|^2 / the larger."""
    flat = abs(z.re) >= abs(z.im)
    larger, smaller = select(flat, z.re, z.im), select(flat, z.im, z.re)
    ratio = smaller / larger
    return flat, ratio, larger + smaller * ratio


@rule("c")
def divide(a: Complex, b: Complex) -> Complex:
    """Smith's algorithm."""
    flat, ratio, denominator = _slope(b)
    re, im = a.re * ratio, a.im * ratio
    turned = choose(flat, Complex(a.re + im, a.im - re), Complex(re + a.im, im - a.re))
    re, im = choose(is_zero(b), a, turned)
    scale = select(is_zero(b), math.inf, 1 / denominator)
    return Complex(re * scale, im * scale)


@rule("c")
def reciprocal(z: Complex) -> Complex:
    flat, ratio, denominator = _slope(z)
    return Complex(select(flat, 1, ratio) / denominator, -select(flat, ratio, 1) / denominator)


@rule("c")
def sign(z: Complex) -> Complex:
    length, zero = hypot(z.re, z.im), z.re.like(0)
    along_real = choose(isinf(z.im), complex(math.nan, math.nan), Complex(copysign(1, z.re), zero))
    along_axis = choose(isinf(z.re), along_real, Complex(zero, select(z.im > 0, zero.like(1), -1)))
    finite = choose(length.eq(0), 0j, Complex(z.re / length, z.im / length))
    return choose(length.eq(math.inf), along_axis, finite)


def _precedes(a: Complex, b: Complex, tie: Scalar) -> Scalar:
    return ((a.re < b.re) & ~(isnan(a.im) | isnan(b.im))) | (a.re.eq(b.re) & tie)


@rule("c")
def less_equal(a: Complex, b: Complex) -> Scalar:
    return _precedes(a, b, a.im <= b.im)


define("c", less=lambda a, b: _precedes(a, b, a.im < b.im))
define("c", maximum=lambda a, b: choose(_has_nan(a) | less_equal(b, a), a, b))
define("c", minimum=lambda a, b: choose(_has_nan(a) | less_equal(a, b), a, b))


@rule("c")
def least(a: Complex, b: Complex) -> Complex:
    earlier = (b.re < a.re) | (b.re.eq(a.re) & (b.im < a.im))
    return Complex(at_most(a.re, b.re), select(earlier, b.im, a.im))

"""Complex elementary functions, with the special values of C99's Annex G."""

from __future__ import annotations

import math
import operator
from functools import partial, reduce

from anyshape.passes.math import exponentials, logarithms, scalar
from anyshape.passes.math.complex_arithmetic import choose, divide, is_zero, multiply
from anyshape.passes.math.control import rarely, repeat
from anyshape.passes.math.inverse_trigonometry import arctan2
from anyshape.passes.math.rules import define, rule
from anyshape.passes.math.scalar import Complex, Scalar, floor, fma, select, trunc
from anyshape.passes.math.signs import at_least, at_most, copysign, isfinite, isinf, isnan
from anyshape.passes.math.trigonometry import sin_and_cos

_MULTIPLIED_BELOW = 100  # NumPy multiplies for the integer exponents that are smaller in size


def _rescale(z: Complex) -> tuple[Scalar, Scalar, Scalar]:
    """|re| and |im| times 4^k, such that their squares are safe to add, and k."""
    x, y = abs(z.re), abs(z.im)
    larger, bias = at_least(x, y), x.format.bias
    reach, k = 2.0 ** (bias // 4), bias * 11 // 32
    huge, small = larger > reach, larger < 1 / reach
    scale = select(huge, 4.0**-k, select(small, x.like(4.0**k), 1))
    return x * scale, y * scale, select(huge, -k, select(small, x.like(k), 0))


@rule("c")
def sqrt(z: Complex) -> Complex:
    def larger_part(x: Scalar, y: Scalar) -> Scalar:
        return scalar.sqrt((x + scalar.sqrt(fma(x, x, y * y))) * 0.5)

    def arrange(larger: Scalar, smaller: Scalar) -> Complex:
        left = z.re < 0
        return Complex(select(left, smaller, larger), copysign(select(left, larger, smaller), z.im))

    def extreme() -> Complex:
        x, y, k = _rescale(z)
        biased = (x.format.rounder + x.format.bias - k).view("u")
        unscale = (biased << x.format.fraction_bits).view("f")
        larger = select(isinf(z.re), math.inf, larger_part(x, y) * unscale)
        root = arrange(larger, select(is_zero(z), 0, abs(z.im) / (larger + larger)))
        return choose(isinf(z.im), Complex(abs(z.im), z.im), root)

    larger = larger_part(abs(z.re), z.im)
    usual = arrange(larger, abs(z.im) / (larger + larger))
    safe = (larger > 2.0 ** -(larger.format.bias // 8)) & (larger < math.inf)
    return Complex(*rarely(~safe, extreme, *usual))


@rule("c")
def log(z: Complex) -> Complex:
    x, y, k = _rescale(z)
    larger, smaller = select(x > y, x, y), select(x > y, y, x)
    exponent, f = logarithms.decompose(fma(larger, larger, smaller * smaller))
    # Near the unit circle, rounding the sum of squares would lose all that matters.
    first, second = larger * larger, smaller * smaller
    errors = fma(larger, larger, -first) + fma(smaller, smaller, -second)
    f = select(exponent.eq(0) & (first >= 0.5), ((first - 1) + second) + errors, f)
    re = logarithms.recompose(fma(k, -4, exponent), f) * 0.5
    return Complex(select(isinf(z.re) | isinf(z.im), math.inf, re), arctan2(z.im, z.re))


def _times_huge_exp(x: Scalar, factors: Complex, share: float) -> Complex:
    """Each factor times share exp(x), which may be finite although exp(x) is not."""
    root = exponentials.exp(at_most(x, 3 * x.format.bias * math.log(2)) * 0.25)
    re, im = (factor * root * (root * share) * root * root for factor in factors)
    return Complex(re, im)


def _overflows(x: Scalar) -> Scalar:
    return x > x.format.bias * math.log(2)


@rule("c")
def exp(z: Complex) -> Complex:
    sine, cosine = sin_and_cos(z.im)
    size = exponentials.exp(z.re)
    usual = Complex(size * cosine, size * sine)

    def extreme() -> Complex:
        result = choose(_overflows(z.re), _times_huge_exp(z.re, Complex(cosine, sine), 1), usual)
        endless = Complex(size, select(z.re > 0, math.nan, copysign(0, z.im)))
        re, im = choose(isinf(z.re) & isnan(sine), endless, result)
        return Complex(re, select(z.im.eq(0), z.im, im))

    return Complex(*rarely(_overflows(z.re) | ~isfinite(z.re), extreme, *usual))


def _hyperbolic(z: Complex, odd: bool) -> Complex:
    """sinh z if `odd`, otherwise cosh z."""
    x, y = z
    sine, cosine = sin_and_cos(y)
    first, second = exponentials.cosh(x), exponentials.sinh(x)
    if odd:
        first, second = second, first
    usual = Complex(first * cosine, second * sine)

    def extreme() -> Complex:
        signs = Complex(copysign(1, first) * cosine, copysign(1, second) * sine)
        re, im = choose(_overflows(abs(x)), _times_huge_exp(abs(x), signs, 0.5), usual)
        re = select(isinf(x) & isnan(sine), math.inf, re)
        im = select(isnan(x) & y.eq(0), y, im)
        if odd:
            return Complex(select(x.eq(0) & isnan(sine), x, re), im)
        return Complex(re, select(x.eq(0) & isnan(sine), 0, im))

    return Complex(*rarely(_overflows(abs(x)) | isnan(x) | isnan(sine), extreme, *usual))


@rule("c")
def tanh(z: Complex) -> Complex:
    x, y = z
    sine, cosine = sin_and_cos(y)
    odd, even = exponentials.sinh(x), exponentials.cosh(x)
    denominator = fma(odd, odd, cosine * cosine)
    usual = Complex(odd * even / denominator, sine * cosine / denominator)

    def extreme() -> Complex:
        fading = exponentials.exp(-abs(x)) * 2
        im = sine * cosine * fading * fading
        re = select(isinf(x) | ~isnan(im), copysign(1, x), math.nan)
        im = select(isinf(x) & isnan(sine), copysign(0, y), im)
        return Complex(select(x.eq(0), x, re), select(y.eq(0), y, im))

    return Complex(*rarely(~(abs(x) < 20) | isnan(sine), extreme, *usual))


def _swapped(z: Complex) -> Complex:
    """i conj(z). Conjugating an odd hyperbolic function by this gives its circular one."""
    return Complex(z.im, z.re)


sinh, cosh = partial(_hyperbolic, odd=True), partial(_hyperbolic, odd=False)
define("c", sinh=sinh, cosh=cosh, cos=lambda z: cosh(Complex(-z.im, z.re)))
define("c", sin=lambda z: _swapped(sinh(_swapped(z))), tan=lambda z: _swapped(tanh(_swapped(z))))


def _one(model: Scalar) -> Complex:
    return Complex(model.like(1), model.like(0))


def _constant_power(z: Complex, count: int) -> Complex:
    """NumPy's own sequence of products, on which infinities and the signs of zeros depend."""
    if count in (1, 2, 3):
        return z if count == 1 else multiply(z, _constant_power(z, count - 1))
    result = one = _one(z.re)
    for digit in reversed(f"{abs(count):b}"):
        if digit == "1":
            result = multiply(result, z)
        z = multiply(z, z)
    return divide(one, result) if count < 0 else result


def _counted_power(z: Complex, count: Scalar) -> Complex:
    """`_constant_power` for a count that is known only at run time."""

    def iteration(left: Scalar, *state: Scalar) -> tuple[Scalar, list[Scalar]]:
        result, square = Complex(*state[:2]), Complex(*state[2:])
        half = floor(left * 0.5)
        result = choose(left.ne(half + half), multiply(result, square), result)
        return half > 0, [half, *result, *multiply(square, square)]

    result = Complex(*repeat(iteration, abs(count), *_one(count), *z)[1:3])
    result = choose(count < 0, divide(_one(count), result), result)
    for small in (1, 2, 3):
        result = choose(count.eq(small), _constant_power(z, small), result)
    return result


def _recovering_product(a: Complex, b: Complex) -> Complex:
    """C's product, which keeps an infinity that the plain one would turn into two NaNs."""
    plain = multiply(a, b)

    def direction(z: Complex) -> Complex:
        endless = isinf(z.re) | isinf(z.im)
        re, im = (copysign(select(isinf(x), 1, select(endless | isnan(x), 0, x)), x) for x in z)
        return Complex(re, im)

    def recovered() -> Complex:
        re, im = multiply(direction(a), direction(b))
        endless = reduce(operator.or_, map(isinf, [*a, *b, *(x * y for x in a for y in b)]))
        return choose(endless, Complex(re * math.inf, im * math.inf), plain)

    return Complex(*rarely(isnan(plain.re) & isnan(plain.im), recovered, *plain))


@rule("c")
def power(a: Complex, b: Complex) -> Complex:
    if b.re.known is not None and b.im.known == 0 and _is_small_integer(float(b.re.known)):
        result = _constant_power(a, int(b.re.known))
    else:
        result = exp(_recovering_product(b, log(a)))
        if b.re.known is None or b.im.known is None:
            whole = b.im.eq(0) & (abs(b.re) < _MULTIPLIED_BELOW) & trunc(b.re).eq(b.re)
            result = Complex(
                *rarely(whole, lambda: _counted_power(a, select(whole, b.re, 0)), *result)
            )
    at_zero = choose(b.re > 0, 0j, Complex(a.re.like(math.nan), a.re.like(math.nan)))
    return choose(is_zero(b), 1 + 0j, choose(is_zero(a), at_zero, result))


def _is_small_integer(exponent: float) -> bool:
    return exponent.is_integer() and abs(exponent) < _MULTIPLIED_BELOW

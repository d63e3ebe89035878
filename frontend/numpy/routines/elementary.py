"""The ufuncs that are neither a primitive nor a short formula. Operands have their loop's dtype."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape.frontend.numpy.shortcuts import join
from anyshape.frontend.registry import formula

# Beyond this, 1 is lost beside a number in double precision.
_LARGE = 2.0**60


def _magnitude(x: Any) -> Any:
    return np.abs(x).astype(f"u{x.dtype.itemsize}")


@formula("i")
def gcd(a: Any, b: Any) -> Any:
    return np.gcd(_magnitude(a), _magnitude(b)).astype(a.dtype)


@formula("iu")
def lcm(a: Any, b: Any) -> Any:
    x, y = _magnitude(a), _magnitude(b)
    return (x // np.gcd(x, y) * y).astype(a.dtype)


@formula("f")
def frexp(x: Any) -> Any:
    wide = np.positive(x, dtype=np.float64)
    usual = np.isfinite(wide) & (wide != 0)
    guess = np.rint(np.log2(np.where(usual, np.abs(wide), 1))).astype(np.int32)
    near_one = np.ldexp(wide, -guess)
    above = usual & (np.abs(near_one) >= 1)
    return np.where(above, near_one / 2, near_one).astype(x.dtype), guess + above


@formula("f")
def spacing(x: Any) -> Any:
    endless = x.dtype.type(np.inf)
    away = endless if x.dtype == np.float16 else np.where(x < 0, -endless, endless)
    return np.where(np.isinf(x), np.nan, np.nextafter(x, away) - x)


@formula("c")
def fmax(a: Any, b: Any) -> Any:
    return np.where(np.isnan(b) | (a >= b), a, b)


@formula("c")
def fmin(a: Any, b: Any) -> Any:
    return np.where(np.isnan(b) | (a <= b), a, b)


@formula("c")
def exp2(z: Any) -> Any:
    return np.exp(join(z.real * math.log(2), z.imag * math.log(2)))


@formula("c")
def expm1(z: Any) -> Any:
    x, y = z.real, z.imag
    return join(np.expm1(x) * np.cos(y) - 2 * np.sin(y / 2) ** 2, np.exp(x) * np.sin(y))


@formula("c")
def log1p(z: Any) -> Any:
    return join(np.log(np.hypot(z.real + 1, z.imag)), np.arctan2(z.imag, z.real + 1))


def _parts(z: Any) -> tuple[Any, Any, Any]:
    """In double precision, and whether one of them is large."""
    x, y = z.real.astype(np.float64), z.imag.astype(np.float64)
    return x, y, (np.abs(x) > _LARGE) | (np.abs(y) > _LARGE)


def _angles(z: Any) -> tuple[Any, Any, Any]:
    """The real parts of arcsin and arccos, and the imaginary part of arcsin, by Kahan's method."""
    x, y, large = _parts(z)
    p, q = np.sqrt(join(1 - x, -y)), np.sqrt(join(1 + x, y))
    sine = np.arctan2(x, np.where(large, np.abs(y), p.real * q.real - p.imag * q.imag))
    cosine = np.where(large, np.arctan2(np.abs(y), x), 2 * np.arctan2(p.real, q.real))
    far = np.log(np.hypot(x / 2, y / 2)) + 2 * math.log(2)
    height = np.copysign(np.where(large, far, np.arcsinh(p.real * q.imag - p.imag * q.real)), y)
    return np.where(x == 0, x, sine), np.where(x == 0, np.pi / 2, cosine), height


def _swapped(z: Any) -> Any:
    return join(z.imag, z.real)


@formula("c")
def arcsin(z: Any) -> Any:
    angle, _, height = _angles(z)
    return join(angle, height).astype(z.dtype)


@formula("c")
def arccos(z: Any) -> Any:
    _, angle, height = _angles(z)
    return join(angle, -height).astype(z.dtype)


@formula("c")
def arcsinh(z: Any) -> Any:
    return _swapped(arcsin(_swapped(z)))


@formula("c")
def arccosh(z: Any) -> Any:
    _, angle, height = _angles(z)
    return join(np.abs(height), np.copysign(angle, height)).astype(z.dtype)


@formula("c")
def arctanh(z: Any) -> Any:
    x, y, large = _parts(z)
    size, length = np.abs(x), np.hypot(x / 2, y / 2)
    gap = (1 - size) ** 2 + y * y
    at_pole = 2 * (math.log(2) - np.log(np.abs(y)))
    near = np.where(gap < _LARGE**-4, at_pole, np.log1p(4 * size / gap)) / 4
    far = np.where(np.isinf(length), 0, size / 4 / length / length)
    re = np.where(x == 0, x, np.copysign(np.where(large, far, near), x))
    angle = np.arctan2(2 * y, (1 - size) * (1 + size) - y * y) / 2
    im = np.where(large & ~np.isnan(y), np.copysign(np.pi / 2, y), angle)
    return join(re, np.where(np.isnan(x) & ~np.isinf(y), x, im)).astype(z.dtype)


@formula("c")
def arctan(z: Any) -> Any:
    return _swapped(arctanh(_swapped(z)))

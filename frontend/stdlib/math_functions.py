"""The functions of `math` and `cmath` that are more than one primitive."""

from __future__ import annotations

import cmath
import math
import operator
from typing import Any

import numpy as np

from anyshape.frontend.numpy.shortcuts import primitive
from anyshape.frontend.registry import foreign, routine

# A double's range holds no more numbers that share no digit.
_MAX_PARTS = 2100


@foreign("math")
def gcd(*integers: Any) -> int:
    found = 0
    for number in integers:
        found = int(np.gcd(np.int64(found), np.int64(operator.index(number))).astype(np.uint64))
    return found


@foreign("math")
def lcm(*integers: Any) -> int:
    found = 1
    for number in integers:
        found = found // max(gcd(found, number), 1) * abs(operator.index(number))
    return found


def _counts(*given: Any) -> list[int]:
    counts = [operator.index(number) for number in given]
    if min(counts) < 0:
        raise ValueError("a count must not be negative")
    return counts


@foreign("math")
def perm(n: Any, k: Any = None, /) -> int:
    n, k = _counts(n, n if k is None else k)
    total = int(k <= n)
    for i in range(k * total):
        total *= n - i
    return total


@foreign("math")
def factorial(n: Any, /) -> int:
    return perm(n)


@foreign("math")
def comb(n: Any, k: Any, /) -> int:
    n, k = _counts(n, k)
    total = int(k <= n)
    for i in range(1, min(k, n - k) + 1):
        shared = gcd(total, i)  # dividing first, nothing overflows unless the result does
        total = total // shared * ((n - i + 1) // (i // shared))
    return total


@foreign("math")
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> bool:
    a, b = float(a), float(b)
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    if math.isinf(a) or math.isinf(b):
        return bool(a == b)
    return bool(a == b or abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


@foreign("math")
def frexp(x: Any, /) -> tuple[float, int]:
    fraction, exponent = np.frexp(float(x))
    return float(fraction), int(exponent)


@foreign("math")
def ldexp(x: Any, i: Any, /) -> float:
    result = float(np.ldexp(float(x), np.int64(operator.index(i))))
    if math.isinf(result) and math.isfinite(x):
        raise OverflowError("math range error")
    return result


@foreign("math")
def modf(x: Any, /) -> tuple[float, float]:
    fraction, whole = np.modf(float(x))
    return float(fraction), float(whole)


@foreign("math")
def nextafter(x: Any, y: Any, /) -> float:
    return float(np.nextafter(float(x), float(y)))


@foreign("math")
def remainder(x: Any, y: Any, /) -> float:
    x, y = float(x), abs(float(y))
    if math.isinf(x) or y == 0:
        return math.fmod(x, y)
    left = math.fmod(abs(x), y)
    is_odd = math.fmod(abs(x), 2 * y) >= y
    return math.copysign(1, x) * (left - y if (left, is_odd) > (y - left, False) else left)


@foreign("math")
def dist(p: Any, q: Any, /) -> float:
    total = 0.0
    for a, b in zip(p, q, strict=True):
        total = math.hypot(total, float(a) - float(b))
    return total


def _refuse_poles(x: float) -> None:
    if x <= 0 and x == np.floor(x):
        raise ValueError("math domain error")


def _in_range(result: Any, x: float) -> float:
    if np.isinf(result) and math.isfinite(x):
        raise OverflowError("math range error")
    return float(result)


@foreign("math")
def erf(x: Any, /) -> float:
    return float(primitive("erf", np.asarray(float(x))))


@foreign("math")
def erfc(x: Any, /) -> float:
    return float(primitive("erfc", np.asarray(float(x))))


@foreign("math")
def gamma(x: Any, /) -> float:
    _refuse_poles(float(x))
    return _in_range(primitive("gamma", np.asarray(float(x))), float(x))


@foreign("math")
def lgamma(x: Any, /) -> float:
    if math.isinf(x):
        return math.inf
    _refuse_poles(float(x))
    return _in_range(primitive("gammaln", np.asarray(float(x))), float(x))


@foreign("cmath")
def polar(z: Any, /) -> tuple[float, float]:
    return abs(complex(z)), cmath.phase(z)


@foreign("cmath")
def rect(r: Any, phi: Any, /) -> complex:
    return complex(
        float(r) * math.cos(phi),
        float(r) * math.sin(phi) if phi else math.copysign(1, r) * float(phi),
    )


def _register_complex(name: str, ufunc: Any) -> None:
    @foreign("cmath", name)
    def function(z: Any, /) -> complex:
        found = ufunc(complex(z))
        if np.isinf(found) and cmath.isfinite(z):
            raise ValueError("math domain error")
        return complex(found)


_register_complex("log10", np.log10)
for _name in ("cos", "cosh", "sin", "sinh", "tan", "tanh"):
    _register_complex(f"a{_name}", getattr(np, f"arc{_name}"))


@foreign("math", settles=False)
def fsum(seq: Any, /) -> float:
    """Keeps the exact sum as floats that share no digit, the smallest first."""
    parts, used, beyond = np.empty(_MAX_PARTS), 0, 0.0
    for item in seq:
        x, kept = np.float64(float(item)), 0
        if not math.isfinite(x):
            if math.isinf(x) and x == -beyond:
                raise ValueError("-inf + inf in fsum")
            beyond += float(x)
            continue
        for part in parts[:used]:
            total = x + part
            share = total - x
            parts[kept] = error = (x - (total - share)) + (part - share)
            x, kept = total, kept + int(error != 0)
        if not math.isfinite(x):
            raise OverflowError("intermediate overflow in fsum")
        parts[kept], used = x, kept + 1
    return beyond or sum((float(part) for part in parts[:used][::-1]), 0.0)


def _product_modulo(a: Any, b: Any, modulus: Any) -> Any:
    if modulus <= 2**32:
        return a * b % modulus
    total = np.uint64(0)
    while b:
        total, a, b = (total + a * (b & 1)) % modulus, 2 * a % modulus, b >> 1
    return total


def _inverse(number: int, modulus: int) -> int:
    a, b, x, y = number, modulus, 1, 0
    while b:
        a, b, x, y = b, a % b, y, x - a // b * y
    if a != 1:
        raise ValueError("base is not invertible for the given modulus")
    return x % modulus


@foreign("builtins", "pow")
def power_modulo(base: Any, exp: Any, mod: Any) -> int:
    if not all(isinstance(number, int) for number in (base, exp, mod)):
        raise TypeError("pow() with a modulus needs Python integers")
    if mod == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    base = _inverse(base % abs(mod), abs(mod)) if exp < 0 else base % abs(mod)
    result, square, modulus, left = np.uint64(1), np.uint64(base), np.uint64(abs(mod)), abs(exp)
    while left:
        if left & 1:
            result = _product_modulo(result, square, modulus)
        square, left = _product_modulo(square, square, modulus), left >> 1
    return int(result) % int(mod)


@routine(method="bit_length")
def bit_length(n: Any, /) -> int:
    bits = np.abs(np.int64(n)).astype(np.uint64)
    for shift in (1, 2, 4, 8, 16, 32):
        bits |= bits >> shift
    return int(np.bitwise_count(bits))


@routine(method="bit_count")
def bit_count(n: Any, /) -> int:
    return int(np.bitwise_count(n))


@routine(method="is_integer")
def is_integer(x: Any, /) -> bool:
    return bool(np.isfinite(x) & (np.floor(x) == x))

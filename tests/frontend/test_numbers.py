"""Python's own numbers, at run time."""

import itertools
import math
import random

import numpy as np
import pytest

import anyshape

INTEGERS = [0, 1, -1, 2, 7, -13, 30]
FLOATS = [0.0, -0.0, 1.0, -2.5, 0.5, 3.0, 1e300, math.inf, -math.inf, math.nan]


def test_integer_operators(check_lines):
    check_lines(
        """
        a + b, a - b, a * b, -a, +a, ~a, abs(a), a & b, a | b, a ^ b
        a // b
        a % b
        a / b
        divmod(a, b)
        a // 4, a % 4, a // -3, a % -3, (4 * a + 2) // 4, (a * b) % 2
        a << b
        a >> b
        a << 3, a >> 1, a & 255
        a ** 2, a ** 3, a ** 0
        (a % 3 - 1) ** b
        2 ** b
        a < b, a <= b, a == b, a != b, a > b, a >= b, 0 <= a < b, not a, bool(a)
        a < 2**70, a == -(2**70), a == None, a in (1, 7), a not in range(-1, b, 2)
        min(a, b), max(a, b, 3), max([a, -a]), min((a, b), key=abs)
        a and b, a or b, a if a > b else b
        (a > 0) + (b > 0), (a > 0) & (b > 0), (a > 0) | True, (a > 0) ^ (b > 0), -(a > 0)
        float(a), complex(a, b), int(a), round(a), a.real, a.imag, a.conjugate()
        math.isqrt(a)
        math.floor(a), math.prod([a, b, 2]), sum((a, b), 5), pow(a, 2)
        isinstance(a, int), isinstance(a, float), type(a) is int, np.isscalar(a)
        len(range(a, b)), len(range(a, b, 3)), len(range(a, b, -2))
        len(range(a, 9, b))
        range(a, b)[1], range(a, b)[-1]
        """,
        {"a": int, "b": int},
        list(itertools.product(INTEGERS, repeat=2)),
    )


def test_float_operators(check_lines):
    check_lines(
        """
        a + b, a - b, a * b, -a, abs(a), a * 2, 1 - a
        a / b
        a // b
        a % b
        a ** 2
        a ** -1
        abs(a) ** b
        a < b, a <= b, a == b, a != b, a > 1, bool(a), not a
        min(a, b), max(a, b)
        int(min(a, 1e18)) if a != -math.inf else 0
        round(a % 100)
        round(a, 2)
        math.floor(a % 100), math.ceil(a % 100), math.trunc(a % 100)
        math.sqrt(a)
        math.exp(a)
        math.log(a)
        math.log(a, b)
        math.log1p(a), math.log2(a), math.log10(a)
        math.sin(min(a, 9.0)), math.cos(min(a, 9.0))
        math.asin(a), math.acos(a)
        math.atanh(a)
        math.cosh(a), math.sinh(a)
        math.pow(a, b)
        math.fmod(a, b)
        math.tanh(a), math.atan2(a, b), math.hypot(a, b), math.copysign(a, b), math.fabs(a)
        math.isnan(a), math.isinf(a), math.isfinite(a), math.degrees(a)
        a & 1
        """,
        {"a": float, "b": float},
        list(itertools.product(FLOATS, repeat=2)),
        refused=1,
    )


def test_complex_operators(check_lines):
    check_lines(
        """
        z + w, z - w, z * w, -z, abs(z), z.real, z.imag, z.conjugate(), z == w, bool(z)
        z / w
        z ** 2, z ** 3, z * 2.0, 1 + z
        z ** w
        z < w
        z * np.float64(2), np.float64(2) * z, z * np.float32(2), 2j * np.abs(z)
        cmath.exp(z), cmath.sqrt(z), cmath.phase(z)
        """,
        {"z": complex, "w": complex},
        list(itertools.product([0j, 1 + 2j, -0.5 + 3j], repeat=2)),
        refused=1,
    )


def test_integers_and_floats_compare_exactly(check_lines):
    integers = [2**53, 2**53 + 1, 2**63 - 1, -(2**63), 3]
    floats = [2.0**53, 2.0**63, -(2.0**63), 3.0, math.nan]
    check_lines(
        "a < x, a <= x, a == x, a != x, x < a, x <= a, x == 2**53 + 1, a < 2.0**63",
        {"a": int, "x": float},
        list(itertools.product(integers, floats)),
    )


def test_rounding_to_digits_is_exact(check_lines):
    values = [2.675, 0.125, 0.375, 1.005, -0.285, 2.5, 1e17, 0.045, 8.345]
    check_lines("round(x, 2), round(x, 0)", {"x": float}, [(x,) for x in values], tolerance=0)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a + a,
        lambda a: a * 3,
        lambda a: -a - a - 1,
        lambda a: a << 1,
        lambda a: 3 ** (a >> 56),
        lambda a: int(a * 4.0),
        lambda a: (-a - a) // -1,
    ],
)
def test_overflow_raises(function):
    compiled = anyshape.compile(function, int)
    assert compiled(5) == function(5)
    with pytest.raises(OverflowError):
        compiled(2**62)


def test_a_complex_power_of_a_real_is_refused_when_it_happens():
    compiled = anyshape.compile(lambda x: x**0.5, float)
    assert compiled(4.0) == 2.0
    with pytest.raises(anyshape.UnsupportedError, match="complex"):
        compiled(-4.0)


def test_a_range_over_all_integers_does_not_overflow():
    def first_three(start, stop, step):
        found = np.zeros(3, np.int64)
        for count, number in enumerate(range(start, stop, step)):
            if count == 3:
                break
            found[count] = number
        return found

    compiled, top = anyshape.compile(first_three, int, int, int), 2**63 - 1
    for bounds in [(-top, top, 1), (-top, top, top), (top, -top - 1, -top - 1), (top, -top, 5)]:
        assert compiled(*bounds).tolist() == first_three(*bounds).tolist()


def test_a_quotient_of_integers_is_rounded_once():
    draw, exe = random.Random(0), anyshape.compile(lambda a, b: a / b, int, int)
    edges = [0, 1, -1, 3, 10**9, 2**53 + 1, 3 * (2**53 + 1), 2**54 + 2, 2**63 - 1, -(2**63)]
    numbers = edges + [draw.randrange(-(2**bits), 2**bits) for bits in (20, 55, 63) * 40]
    for a in numbers:
        for b in filter(None, numbers):
            assert repr(exe(a, b)) == repr(a / b), (a, b)

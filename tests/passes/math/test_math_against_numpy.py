"""Every elementwise op, at every dtype, against NumPy."""

import ctypes
import math
import operator
from fractions import Fraction
from functools import cache

import mpmath
import numpy as np
import pytest

import anyshape
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.passes import toolchain

from .harness import HOST, TARGETS, Case, Library, applying, llvm_ir
from .samples import DTYPES, check, identical, join, operands, precise, ulps

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# The bounds are below the 4 ulp that we promise, which leaves room for NumPy's own errors.
REAL_ULPS = dict.fromkeys(["exp", "exp2", "log", "log1p", "cbrt", "hypot"], 1.5)
REAL_ULPS |= dict.fromkeys(["expm1", "log2", "log10", "sin", "cos", "sinh", "cosh", "power"], 2.5)
REAL_ULPS |= dict.fromkeys(["arcsin", "arccos", "arctan", "arctan2"], 2.5)
REAL_ULPS |= dict.fromkeys(["arcsinh", "arccosh", "arctanh", "tanh"], 3)
REAL_ULPS |= {"tan": 3.5, "erf": 1.5, "erfc": 4, "gamma": 1.5, "gammaln": 2}
COMPLEX_ULPS = {"absolute": 1.5, "sqrt": 2.5, "log": 3, "exp": 5, "tan": 8, "tanh": 8}
COMPLEX_ULPS |= dict.fromkeys(["sin", "cos", "sinh", "cosh"], 6)


def all_cases():
    cases = {}
    for row in ELEMENTWISE.values():
        for dtype in (dtype for dtype in DTYPES if np.dtype(dtype).kind in row.kinds):
            if row.name == "cast":
                for target in DTYPES:
                    cases["cast", dtype, target] = Case(casting(target), (dtype,))
            elif row.name == "select":
                cases["select", dtype] = applying("select", "?", dtype, dtype)
            elif (row.name, dtype) != ("complex", "f2"):
                cases[row.name, dtype] = applying(row.name, *[dtype] * row.arity)
    return cases


def casting(target):
    return lambda builder, x: builder.cast(x, np.dtype(target))


CASES = all_cases()


def keys(wanted):
    return pytest.mark.parametrize("key", [key for key in CASES if wanted(*key[:2])], ids="-".join)


@cache
def library(lanes=1, always=False):
    return Library(CASES, lanes, always)


def run(key):
    inputs = operands(*CASES[key].dtypes)
    if key[0] == "power" and key[1][0] == "i":
        inputs[1] = np.where(inputs[1] < 0, ~inputs[1], inputs[1])
    return inputs, library()(key, *inputs)


def overflows(operation):
    def reference(a, b):
        return operation(a.astype(object), b.astype(object)) != operation(a, b).astype(object)

    return reference


REFERENCES = {
    "select": np.where,
    "complex": join,
    "least": np.minimum,
    "wrap": lambda a, b: np.where(a < b, a, a - b),
    "to_bits": lambda x: x.view(f"u{x.itemsize}"),
    "from_bits": lambda x: x.view(f"f{x.itemsize}" if x.itemsize > 1 else "u1"),
    "add_overflows": overflows(operator.add),
    "subtract_overflows": overflows(operator.sub),
    "multiply_overflows": overflows(operator.mul),
}


def is_exact(name, dtype):
    if dtype[0] == "c":
        return name not in (*COMPLEX_ULPS, "multiply", "sign", "power")
    return dtype[0] != "f" or name not in REAL_ULPS


@keys(lambda name, dtype: name != "cast" and is_exact(name, dtype))
def test_exact_ops(key):
    inputs, got = run(key)
    expected = (REFERENCES.get(key[0]) or getattr(np, key[0]))(*inputs)
    assert got.dtype == expected.dtype
    good = identical(got, expected)
    if key[0] in ("fmax", "fmin") or (key[0] in ("maximum", "minimum") and HOST == "aarch64"):
        good |= got == expected  # NumPy's choice between zeros depends on the place in the array
    if key[0] == "least":  # which is for numbers, and may give either zero
        good |= (got == expected) | np.isnan(expected)
    check(good, *inputs, got, expected)


@keys(lambda name, dtype: name == "cast")
def test_casts(key):
    [x], got = run(key)
    expected = x.astype(key[2])
    good = identical(got, expected)
    if x.dtype.kind in "fc" and got.dtype.kind in "iu" and (key[2] == "u4" or HOST == "aarch64"):
        # NumPy has no one answer for what does not fit.
        limits, real = np.iinfo(got.dtype), x.real.astype("g")
        good |= ~((real > limits.min - 1) & (real < limits.max + 1))
    check(good, x, got, expected)


class LongDouble(ctypes.c_longdouble):
    """ctypes rounds a result of the plain type to a Python float."""


def from_libm(name):
    function = getattr(ctypes.CDLL("libm.so.6"), name)
    function.argtypes, function.restype = [ctypes.c_longdouble], LongDouble
    return lambda x: np.frombuffer(b"".join(bytes(function(v)) for v in x.astype(float)), "g")


@keys(lambda name, dtype: dtype[0] == "f" and name in REAL_ULPS)
def test_real_functions(key):
    inputs, got = run(key)
    in_c = {"gamma": "tgamma", "gammaln": "lgamma"}.get(key[0], key[0])
    exact = precise(getattr(np, key[0], None) or from_libm(f"{in_c}l"), *inputs)
    if key[0] == "gammaln":  # as SciPy has it
        exact = np.where(np.isinf(inputs[0]), inputs[0], exact)
    if key[0] == "power":  # glibc's long double is wrong for (-inf) ** -(2 ** 63)
        exact = np.where(np.isinf(inputs[0]), np.power(*inputs), exact)
    check(ulps(got, exact) <= (0.51 if key[1] == "f2" else REAL_ULPS[key[0]]), *inputs, got, exact)


@keys(lambda name, dtype: dtype[0] == "c" and name in COMPLEX_ULPS)
def test_complex_functions(key):
    [z], got = run(key)
    exact = precise(getattr(np, key[0]), z)
    check(ulps(got, exact) <= COMPLEX_ULPS[key[0]], z, got, exact)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_close_to_multiples_of_a_right_angle(name, dtype):
    x = np.array(list(hard_angles(np.finfo(dtype))), dtype)
    with mpmath.workprec(1200):
        exact = np.array([mpmath.nstr(getattr(mpmath, name)(float(v)), 25) for v in x], "g")
    got = library()((name, dtype), x)
    check(ulps(got, exact) <= REAL_ULPS[name], x, got, exact)


def test_the_logarithm_of_gamma_near_its_roots():
    roots = [1.0, 2.0, -2.4570247382208006, -2.7476826467274127, -3.14358088834998]
    roots += [side / math.factorial(n) - n for n in range(10, 17) for side in (1, -1)]
    x = np.concatenate([root + np.spacing(root) * np.arange(-9, 10) ** 3 for root in roots])
    x = x[(x > 0) | (x % 1 != 0)]
    with mpmath.workprec(200):
        exact = np.array([mpmath.nstr(mpmath.loggamma(float(v)).real, 25) for v in x], "g")
    got = library()(("gammaln", "f8"), x)
    check(ulps(got, exact) <= REAL_ULPS["gammaln"], x, got, exact)
    factorials = library()(("gamma", "f8"), np.arange(1.0, 24))
    assert factorials.tolist() == [math.factorial(n) for n in range(23)]


def hard_angles(facts):
    """For each exponent, the best rational approximation finds a float near a multiple of pi/2."""
    with mpmath.workprec(1200):
        right_angle = Fraction(int(mpmath.ldexp(mpmath.pi, 1199)), 2**1200)
    for exponent in range(-facts.nmant, facts.maxexp - facts.nmant):
        turns = Fraction(2) ** exponent / right_angle
        yield math.ldexp(turns.limit_denominator(2 ** (facts.nmant + 1) - 1).denominator, exponent)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_answers_that_are_whole_numbers_are_exact(dtype):
    def ours(name, *arrays):
        return library()((name, dtype), *(np.array(array, dtype) for array in arrays)).tolist()

    limit = 2 ** np.finfo(dtype).nmant
    pairs = [(x, y) for x in range(-300, 300) for y in range(53) if abs(x**y) < limit]
    assert ours("power", *zip(*pairs, strict=True)) == [x**y for x, y in pairs]
    tens = range(int(np.log10(np.finfo(dtype).max)) + 1)
    assert ours("log10", [float(10**k) for k in tens]) == list(tens)
    twos = range(-149, 128)
    assert ours("log2", [2.0**k for k in twos]) == list(twos)
    assert ours("exp2", twos) == [2.0**k for k in twos]
    assert ours("cbrt", [k**3 for k in range(-200, 200)]) == list(range(-200, 200))
    assert ours("cos", [0, np.pi, 2 * np.pi]) == [1, -1, 1]
    assert ours("tanh", [-30, 30]) == [-1, 1]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_narrowing_to_f16_rounds_once(dtype):
    halves = np.arange(0x7C00, dtype="u2").view("f2").astype(dtype)
    ties = (halves[1:] + halves[:-1]) / 2
    x = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)])
    got = library()(("cast", dtype, "f2"), x)
    check(identical(got, x.astype("f2")), x, got)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_log_near_the_unit_circle(dtype):
    rng = np.random.default_rng(0)
    z = (1 + (rng.normal(size=4000) + 1j * rng.normal(size=4000)) * 1e-4).astype(dtype)
    got, exact = library()(("log", dtype), z), precise(np.log, z)
    check(ulps(got, exact) <= COMPLEX_ULPS["log"], z, got, exact)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_multiply_is_not_fused(dtype):
    (a, b), got = run(("multiply", dtype))
    expected = join(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)
    check(identical(got, expected), a, b, got, expected)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_sign(dtype):
    [z], got = run(("sign", dtype))
    expected = np.sign(z)
    check(ulps(got, expected.astype("G")) <= 4, z, got, expected)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_power(dtype):
    (a, b), got = run(("power", dtype))
    expected = np.power(a, b)
    multiplied = (b.imag == 0) & (abs(b.real) < 100) & (b.real % 1 == 0)
    check(identical(got, expected) | ~(multiplied | (a == 0)), a, b, got, expected)
    # As in NumPy, the error of b log(a) carries over to the result.
    condition = 1 + abs(precise(lambda a, b: b * np.log(a), a, b))
    exact = precise(np.power, a, b)
    stable = ~multiplied & (condition < 1000) & (abs(exact) < np.finfo(dtype).max / 2)
    facts = np.finfo(dtype)
    good = abs(got - exact) <= 4 * condition * facts.eps * abs(exact).clip(facts.tiny)
    check(good | ~stable, a, b, got, exact)
    limiting = ~(np.isfinite(a) & np.isfinite(b))
    for ours, theirs in ((got.real, expected.real), (got.imag, expected.imag)):
        alike = (np.isnan(ours) == np.isnan(theirs)) & (np.isinf(ours) == np.isinf(theirs))
        check(alike | ~limiting, a, b, got, expected)


@pytest.mark.parametrize(("lanes", "always"), [(1, True), (4, False)])
@pytest.mark.one_in(2)
def test_a_lane_does_not_depend_on_its_neighbours(lanes, always):
    for key, case in CASES.items():
        inputs = operands(*case.dtypes, count=2000)
        got, alone = library(lanes, always)(key, *inputs), library()(key, *inputs)
        check(identical(got, alone), [key] * len(got), *inputs, got, alone)


@pytest.mark.parametrize("target", [target for target in TARGETS if target != HOST])
@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.one_in(3)
def test_no_target_needs_another_library(target, lanes):
    text, _ = llvm_ir(list(CASES.values()), lanes)
    assert toolchain.build_library(text, *TARGETS[target]).startswith(b"\x7fELF")


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_vectors_of_wide_integers_divide_exactly_on_both_sides_of_the_float_path(dtype):
    rng = np.random.default_rng(2)
    edges = [
        sign * (2**bits + k)
        for bits in (0, 1, 26, 48, 49, 50, 53)
        for k in (-1, 0, 1)
        for sign in (1, -1)
    ]
    a, b = (np.array(each).astype(dtype).ravel() for each in np.meshgrid(edges, edges))
    divisors = rng.integers(1, 2**24, 4096)
    multiples = divisors * rng.integers(-(2**24), 2**24, 4096) + rng.integers(-1, 2, 4096)
    both = anyshape.jit(lambda a, b: (a // b, a % b))
    for pair in [(a, b), (a.repeat(64), b.repeat(64)), (multiples, divisors)]:
        x, y = (each.astype(dtype) for each in pair)
        assert np.array_equal(both(x, y), np.divmod(x, y))

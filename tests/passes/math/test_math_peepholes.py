"""The shorter forms for constant operands and for comparing a modulus: when, and how right."""

import numpy as np
import pytest

from .harness import Case, Library, applying, op_names, with_constant
from .samples import DTYPES, check, identical, join, operands, precise, special, ulps

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

_PLUMBING = ("arith.constant", "complex.", "builtin.")


def common_path(case):
    """The ops that always run."""
    found = op_names(case)
    return [name for name, nested in found if not nested and not name.startswith(_PLUMBING)]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (with_constant("divide", "f4", -8), "mulf"),
        (with_constant("divide", "f4", 3), "divf"),
        (with_constant("divide", "f4", 2.0**-149), "divf"),
        (with_constant("power", "f8", 3), "mulf mulf"),
        (with_constant("power", "i8", 4), "muli muli"),
        (with_constant("floor_divide", "i8", 16), "shrsi"),
        (with_constant("floor_divide", "i8", 7), "shrsi xori divui xori"),
        (with_constant("floor_divide", "u8", 7), "divui"),
        (with_constant("remainder", "i8", 16), "andi"),
        (with_constant("add_overflows", "i8", 1), "cmpi"),
        (with_constant("maximum", "f4", 6), "cmpf select"),
        (Case(lambda b, z: b.apply("multiply", z, z), ("c16",)), "mulf mulf subf mulf addf"),
        (applying("multiply", "c16", "c16"), "mulf mulf subf mulf mulf addf"),
    ],
)
def test_short_forms(case, expected):
    assert common_path(case) == [f"arith.{name}" for name in expected.split()]


def test_only_some_exponents_avoid_the_logarithm():
    for exponent in (0.5, -0.5, 1.5, -1.5, 12, -6):
        assert "scf.if" not in common_path(with_constant("power", "f8", exponent))
    for exponent in (0.25, 1000, np.inf):
        assert "scf.if" in common_path(with_constant("power", "f8", exponent))
    assert common_path(with_constant("power", "c16", 2)).count("arith.mulf") == 3


def test_sine_and_cosine_share_their_reduction():
    both = Case(lambda b, x: b.apply("add", b.apply("sin", x), b.apply("cos", x)), ("f8",))
    assert common_path(both).count("scf.if") == 1


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_real_power_with_a_constant_exponent(dtype):
    exponents = [*range(-8, 9), 12, 31, 32, -32, 33, 0.5, -0.5, 1.5, -1.5, 2.5, 0.3, np.inf, np.nan]
    library = Library({y: with_constant("power", dtype, y) for y in exponents})
    [x] = operands(dtype)
    for y in exponents:
        got, exact = library(y, x), precise(np.power, x, np.full_like(x, y))
        check(ulps(got, exact) <= 3, x, [y] * len(x), got, exact)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_power_is_the_same_for_a_constant_exponent(dtype):
    exponents = [*range(-4, 8), 99, 100, 0.5, 2 + 1j]
    cases = {y: with_constant("power", dtype, y) for y in exponents}
    library = Library(cases | {"any": applying("power", dtype, dtype)})
    [z] = operands(dtype)
    for y in exponents:
        got, expected = library(y, z), library("any", z, np.full_like(z, y))
        check(identical(got, expected), z, [y] * len(z), got, expected)


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype[0] != "c"])
@pytest.mark.one_in(2)
def test_other_ops_are_the_same_for_a_constant_operand(dtype):
    names = ["maximum", "minimum", "less", "multiply"]
    if dtype[0] in "iu":
        names += ["floor_divide", "remainder", "fmod", "power", "left_shift", "right_shift"]
    if dtype[0] == "i":
        names += ["add_overflows", "subtract_overflows", "multiply_overflows"]
    if dtype[0] == "f":
        names += ["divide", "remainder"]
    numbers = special(dtype)
    keys = [(name, at) for name in names for at in range(len(numbers))]
    cases = {(name, at): with_constant(name, dtype, numbers[at].item()) for name, at in keys}
    library = Library(cases | {name: applying(name, dtype, dtype) for name in names})
    [x] = operands(dtype, count=2000)
    for name, at in keys:
        if name != "power" or numbers[at] >= 0:
            y = np.full_like(x, numbers[at])
            got, expected = library((name, at), x), library(name, x, y)
            check(identical(got, expected), [name] * len(x), x, y, got, expected)


@pytest.mark.parametrize("source", DTYPES)
def test_casts_are_the_same_for_a_constant(source):
    def casting(target, number=None):
        def build(b, x):
            given = x if number is None else b.constant(number.item(), np.dtype(source))
            return b.cast(given, np.dtype(target))

        return Case(build, (source,))

    numbers = special(source)[:: 37 if source[0] == "c" else 3]
    cases = {(to, at): casting(to, x) for to in DTYPES for at, x in enumerate(numbers)}
    library = Library(cases | {to: casting(to) for to in DTYPES})
    for to in DTYPES:
        got = np.concatenate([library((to, at), numbers[:1]) for at in range(len(numbers))])
        check(identical(got, library(to, numbers)), numbers, got)


def comparing(name, inside, dtype, radius_dtype, radius=None):
    """`abs(z) < r`, or `r < abs(z)` if not `inside`."""

    def build(b, z, r):
        length = b.cast(b.apply("absolute", z), np.dtype(radius_dtype))
        r = r if radius is None else b.constant(radius, np.dtype(radius_dtype))
        return b.apply(name, *((length, r) if inside else (r, length)))

    return Case(build, (dtype, radius_dtype))


def test_comparing_a_modulus_takes_no_root():
    assert "math.sqrt" not in common_path(comparing("less", True, "c16", "f8"))
    assert "math.sqrt" not in common_path(comparing("less_equal", False, "c8", "f8"))
    fixed = {name for name, _ in op_names(comparing("less", True, "c16", "f8", 2))}
    assert not fixed & {"math.sqrt", "scf.if", "ash.any"}


@pytest.mark.parametrize(
    "case",
    [
        comparing("less", True, "c16", "f4"),
        comparing("equal", True, "c16", "f8"),
        comparing("less", True, "c16", "f8", -2),
        comparing("less", True, "c16", "f8", 1e200),
        Case(lambda b, v, r: b.apply("less", b.apply("sqrt", v), r), ("f8", "f8")),
        Case(lambda b, x, r: b.apply("less", b.apply("hypot", x, x), r), ("f2", "f2")),
    ],
)
def test_other_comparisons_keep_their_root(case):
    assert "math.sqrt" in common_path(case)


@pytest.mark.parametrize(("dtype", "radius_dtype"), [("c8", "f4"), ("c8", "f8"), ("c16", "f8")])
@pytest.mark.parametrize("name", ["less", "less_equal"])
@pytest.mark.parametrize("inside", [True, False])
def test_comparing_a_modulus_agrees_with_computing_it(dtype, radius_dtype, name, inside):
    radii = (None, 2, 0.1, 0, -1, 1e30, np.inf)
    cases = {radius: comparing(name, inside, dtype, radius_dtype, radius) for radius in radii}
    library = Library(cases | {"abs": applying("absolute", dtype)})
    z, given = operands(dtype, radius_dtype)
    circle = np.linspace(0, 7, 2000)
    rings = [join(r * np.cos(circle), r * np.sin(circle)).astype(dtype) for r in (2, 0.1)]
    z, given = np.concatenate([z, *rings]), np.resize(given, len(z) + 2 * len(circle))
    length = library("abs", z).astype(radius_dtype)
    close = [length, np.nextafter(length, 0), np.nextafter(length, np.inf)]
    trials = [(None, r) for r in (given, *close)]
    trials += [(radius, np.full_like(given, radius)) for radius in radii[1:]]
    for key, r in trials:
        expected = getattr(np, name)(*((length, r) if inside else (r, length)))
        got = library(key, z, r)
        check(got == expected, z, r, got, expected)

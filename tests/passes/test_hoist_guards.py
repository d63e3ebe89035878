import numpy as np
import pytest

import anyshape
from support import assert_matches

from .text import after

ARGUMENTS = "%n: i64, %k: i64, %p: i1, %q: i1, %cell: !cell"
SHOWN = "guard check read while"
# A flag that is known only when the loop gets there.
FROM_DATA = """
  %item = "ash.read"(%cell) : (!cell) -> f64
  %data = "ash.isnan"(%item) : (f64) -> i1
"""


def hoisted(body):
    return after("hoist-guards", ARGUMENTS, body, SHOWN)


def looping(iteration):
    return hoisted(f"scf.for %i = %zero to %k step %one : i64 {{\n{iteration}\n}}")


def test_a_repeated_guard_is_dropped():
    body = "guard %p ValueError\nguard %p IndexError\nscf.if %q {\nguard %p ValueError\n}"
    assert after("simplify", ARGUMENTS, body, SHOWN) == "guard"


def test_a_guard_in_one_arm_proves_nothing_after_it():
    assert hoisted("scf.if %p {\nguard %q ValueError\n}\nguard %q ValueError") == "guard guard"


@pytest.mark.parametrize(
    ("error", "wanted"), [("ValueError", "guard read guard"), ("IndexError", "read guard guard")]
)
def test_a_guard_passes_only_guards_of_its_own_class(error, wanted):
    assert hoisted(f"{FROM_DATA}\nguard %data ValueError\nguard %p {error}") == wanted


def test_a_guard_does_not_pass_a_loop_that_may_not_end():
    body = "scf.while : () -> () { scf.condition(%q) } do { scf.yield }\nguard %p ValueError"
    assert hoisted(body) == "while guard"


def test_a_steady_guard_leaves_its_loop():
    assert looping("guard %p ValueError") == "guard"


def test_a_steady_guard_stays_behind_one_of_another_class():
    shown = looping(f"{FROM_DATA}\nguard %data IndexError\nguard %p ValueError")
    assert shown == "for(read guard guard)"


def test_a_steady_guard_stays_under_a_branch_on_data():
    shown = looping(f"{FROM_DATA}\nscf.if %data {{\nguard %p ValueError\n}}")
    assert shown == "for(read if(guard))"


def index_check(index, before=""):
    return looping(f"""{before}
      %at = {index} : (i64, i64) -> i64
      %ok = "ash.less"(%at, %n) : (i64, i64) -> i1
      guard %ok IndexError
    """)


def test_an_affine_index_is_checked_once():
    assert index_check('"ash.multiply"(%i, %n)') == "check(guard)"


def test_an_index_that_is_not_affine_is_checked_on_every_iteration():
    assert index_check('"ash.multiply"(%i, %i)') == "for(guard)"


def test_a_range_check_does_not_pass_the_later_iterations_of_another_class():
    shown = index_check('"ash.add"(%i, %one)', f"{FROM_DATA}\nguard %data ValueError")
    assert shown == "for(read guard guard)"


def window_products(x, count, stride):
    total = 0.0
    for i in range(count):
        total += x[stride * i] * x[i + 1]
    return total


def grid_sum(x, rows, columns):
    total = 0.0
    for i in range(rows):
        for j in range(columns):
            total += x[i, j - 1]
    return total


def repeated_sum(x, y, count):
    x, done = x.copy(), 0
    while done < count:
        x += y
        done += 1
    return x


def search(x, count):
    for i in range(count):
        if x[i] > 3:
            return i
    return -1


X = np.arange(6.0)
PROGRAMS = [
    (window_products, ("f64[n]", int, int), [
        (X, count, stride) for count in (-1, 0, 1, 3, 5, 6, 2**63 - 1) for stride in (0, 1, 2, -2)
    ]),
    (grid_sum, ("f64[n, m]", int, int), [
        (X.reshape(2, 3), rows, columns) for rows in (0, 2, 3) for columns in (0, 4, 5)
    ]),
    (repeated_sum, ("f64[n]", "f64[m]", int), [(X, X[:k], n) for k in (1, 2, 6) for n in (0, 2)]),
    (search, ("f64[n]", int), [(X, 100), (X[:3], 100), (X[:3], 3)]),
]  # fmt: skip


@pytest.mark.parametrize("disable", [(), ("hoist-guards",)])
@pytest.mark.parametrize(("function", "specs", "calls"), PROGRAMS)
def test_errors_come_exactly_where_numpys_do(function, specs, calls, disable):
    assert_matches(function, *specs, calls=calls, widens=True, disable=disable)


def places(function, specs):
    return {guard.place for guard in anyshape.explain(function, *specs).guards}


@pytest.mark.parametrize(("function", "specs"), [program[:2] for program in PROGRAMS[:2]])
def test_index_checks_reach_the_entry(function, specs):
    assert places(function, specs) == {"entry"}


def test_a_size_check_leaves_a_while_loop():
    guards = anyshape.explain(repeated_sum, *PROGRAMS[2][1]).guards
    assert {guard.place for guard in guards if "ValueError" in guard.check} == {"entry"}


def test_an_index_check_stays_in_a_loop_with_an_exit():
    assert places(search, PROGRAMS[3][1]) == {"loop"}


def test_a_hoisted_check_names_the_first_bad_index():
    compiled = anyshape.compile(window_products, *PROGRAMS[0][1])
    with pytest.raises(IndexError, match=r"index 8 is out of bounds .* size 6"):
        compiled(X, 10**12, 4)


def test_a_guard_does_not_pass_a_raise_of_its_own_class():
    def checked(x, y):
        if x.sum() < 0:
            raise ValueError("the sum is negative")
        return x + y

    with pytest.raises(ValueError, match="the sum is negative"):
        anyshape.compile(checked, "f64[n]", "f64[m]")(-X, X[:2])


def forward_difference(x, out):
    for i in range(len(x)):
        out[i] = x[i + 1] - x[i]


def two_statements(x, out):
    x *= 0.5
    out += x


def time_steps(x, out):
    for _ in range(3):
        x *= 0.5
        out += x


def until_small(x, out):
    while x.max(initial=0) > 1:
        x *= 0.5
        out += x


def nest(x, out):
    for i in range(len(out)):
        x[i] += 1
        for j in range(len(out) + 1):
            out[i] += x[j]
            if len(x) > 4:
                out[j] -= 1


def two_classes(x, out):
    for i in range(len(x)):
        x[i] = 12 // (3 - int(x[i]))
        out[2 * i] = x[i]


def falling_scale(x, out):
    for step in range(len(out)):
        x *= 1 / (3 - step)


WRITERS = [
    forward_difference, two_statements, time_steps, until_small, nest, two_classes, falling_scale
]  # fmt: skip


@pytest.mark.parametrize("target", ["cpu", "cuda:sim"])
@pytest.mark.parametrize("function", WRITERS)
def test_the_writes_before_an_error_are_made(function, target):
    sizes = [(0, 0), (1, 1), (3, 4), (4, 3), (5, 5), (6, 12), (40, 2), (40, 41)]
    calls = [(np.arange(float(n)), np.ones(m)) for n, m in sizes]
    calls.append((np.arange(5.0), np.broadcast_to(np.ones(5), 5)))  # which is read-only
    assert_matches(function, "f64[n]", "f64[m]", calls=calls, target=target)


@pytest.mark.parametrize("function", [forward_difference, time_steps, nest])
def test_a_loop_that_writes_to_arguments_still_sheds_its_guards(function):
    assert "loop" not in places(function, ("f64[n]", "f64[m]"))


def test_only_a_loop_that_may_write_to_an_argument_has_a_replay():
    def replaced(x, y):
        for _ in range(3):
            new = np.zeros(len(x))
            new[1:] = x[1:]
            new += y
            x = new
        return x

    def swapped(x, y):
        other = np.zeros(len(x))
        for i in range(4):
            other[...] = x + 1
            other[i] = y[i]
            x, other = other, x

    calls = [(np.arange(4.0), np.ones(n)) for n in (2, 3, 4)]
    for function in (replaced, swapped):
        assert_matches(function, "f64[n]", "f64[m]", calls=calls)
        stage = anyshape.explain(function, "f64[n]", "f64[m]").stages["hoist-guards"]
        assert ("replay" in stage) == (function is swapped)

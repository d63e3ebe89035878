"""The analysis alone: which loops carry a dependence, and under which run-time tests."""

import itertools
import random

import pytest

from anyshape.dialect.access import body
from anyshape.passes.analysis import constraints
from anyshape.passes.analysis.dependences import Dependences, is_in_range
from anyshape.passes.analysis.recurrences import reduction_of
from support.loop_ir import program


def verdict_of(p, depth=0):
    loop = p.find("scf.for")[depth]
    verdict = Dependences(p.aliases, loop).carried(body(loop).arguments[0])
    return (
        sorted(type(test).__name__ for test in verdict.tests) if verdict.is_legal else "dependent"
    )


@pytest.mark.parametrize(
    ("statement", "wanted"),
    [
        ("a[i] = a[i] + b[i + 1]", []),
        ("a[i + 1] = a[i]", "dependent"),
        ("a[i] = a[i + 1]", "dependent"),
        ("a[2 * i] = a[2 * i + 1] + a[4 * i + 3]", []),
        ("a[2 * i] = a[4 * i + 2]", "dependent"),
        ("a[i] = a[i + m]", []),  # beyond all that the loop writes
        ("a[i] = a[i + p]", "dependent"),
        ("a[i] = a[2 * m - 1 - i]", []),
        ("a[i] = a[m - 1 - i]", "dependent"),
        ("a[i + 1] = a[0]", []),
        ("a[0] = b[i]", "dependent"),
        ("a[i] = b[Z[i]]", []),
        ("a[i] = a[Z[i]]", "dependent"),
        ("a[Z[i]] = b[i]", "dependent"),
        ("a[i, Z[i]] = a[i, 0]", []),
        ("a[p * i] = b[i]", ["NonZero"]),
        ("A[i] = a[i]", ["Disjoint"]),  # its own elements may overlap
        ("A[i] = B[i + 1]", ["Disjoint", "Disjoint"]),
    ],
)
def test_one_loop(statement, wanted):
    with program(f"for i in range(m): {statement}") as p:
        assert verdict_of(p) == wanted


@pytest.mark.parametrize(
    ("columns", "statement", "wanted"),
    [
        ("p", "a[i * p + j] = a[i * p + j] * 2.0", []),
        ("p", "a[i * p + j] = a[i * p + j + 1]", "dependent"),
        ("n", "a[i * p + j] = 1.0", "dependent"),  # rows may be longer than their spacing
        ("i", "a[i, j] = a[j, i]", []),  # one triangle from the other
        ("m", "a[i, j] = a[j, i]", "dependent"),
    ],
)
def test_the_outer_of_two_loops(columns, statement, wanted):
    with program(f"for i in range(m):\n for j in range({columns}): {statement}") as p:
        assert verdict_of(p) == wanted


@pytest.mark.parametrize(("test", "wanted"), [("i != p", []), ("i != n", "dependent")])
def test_a_branch_narrows_the_iterations(test, wanted):
    with program(f"for i in range(m):\n if {test}: a[i] = a[i] - a[p]") as p:
        assert verdict_of(p) == wanted


@pytest.mark.parametrize(("test", "wanted"), [("i == p", []), ("i != p", "dependent")])
def test_the_other_arm_runs_where_the_condition_is_false(test, wanted):
    text = f"for i in range(m):\n if {test}: b[i] = a[p]\n else: a[i] = 1.0"
    with program(text) as p:
        assert verdict_of(p) == wanted


def test_constant_nests_agree_with_enumeration():
    rng, found = random.Random(5), []
    for _ in range(150):
        store, load = ([rng.randint(-2, 2), rng.randint(-1, 1), rng.randint(0, 9)] for _ in "ab")
        texts = [
            "{} * i + {} * j + {}".format(*(f"(0 - {-k})" for k in ks)) for ks in (store, load)
        ]
        text = "for i in range(4):\n for j in range(i + 1): a[{}] = a[{}] + 1.0".format(*texts)
        points = [(i, j) for i in range(4) for j in range(i + 1)]
        meets = any(
            x[0] != y[0] and store[0] * x[0] + store[1] * x[1] + store[2] == k * y[0] + l * y[1] + c
            for x, y, (k, l, c) in itertools.product(points, points, (store, load))  # noqa: E741
        )
        with program(text.replace("(0 - -", "(")) as p:
            verdict = verdict_of(p)
        # A store that does not move with the loop counts as dependent without asking.
        assert (verdict == "dependent") == meets or store[0] == 0, text
        assert verdict == "dependent" or not meets, text
        found.append(meets)
    assert 10 < sum(found) < 140


def test_a_spent_budget_means_dependent(monkeypatch):
    monkeypatch.setattr(constraints, "_MAX_OPERATIONS", 5)
    monkeypatch.setattr(constraints, "_context", constraints._context.__wrapped__)
    monkeypatch.setattr(constraints, "_is_satisfiable", constraints._is_satisfiable.__wrapped__)
    with program("for i in range(m): a[2 * i] = a[4 * i + 3]") as p:
        assert verdict_of(p) == "dependent"


@pytest.mark.parametrize(
    ("subscript", "wanted"), [("i - 1", True), ("n - i", True), ("i + 1", False), ("i - 2", False)]
)
def test_ranges(subscript, wanted):
    with program(f"for i in range(1, n): b[i] = a[{subscript}]") as p:
        [load] = p.find("ash.load")
        assert is_in_range(load, load) == wanted


@pytest.mark.parametrize(
    ("statements", "kind"),
    [
        ("s += a[i]", "add"),
        ("s = s - a[i] + b[i]", "add"),
        ("if a[i] < 1.0: s += a[i]", "add"),
        ("for j in range(m): s += a[j]", "add"),
        ("s = select(a[i] < s, a[i], s)", "minimum"),
        ("s = select(s < a[i], a[i], s)", "maximum"),
        ("s = a[i] - s", None),
        ("s = s + s", None),
        ("s *= a[i]", None),  # a part of the product may overflow
        ("s = maximum(s + a[i], b[i])", None),
        ("s += a[i]; b[i] = s", None),
        ("if s < 9.0: s += a[i]", None),
        ("s = select(a[i] < s, b[i], s)", None),
        ("y = a[i] - c; u = s + y; c = u - s - y; s = u", None),  # compensated
    ],
)
def test_reductions(statements, kind):
    with program(f"s = 0.0\nc = 0.0\nfor i in range(n):\n {statements}\nout(s)") as p:
        found = reduction_of(p.find("scf.for")[0], 0)
        assert (found and found.kind) == kind

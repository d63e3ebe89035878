"""A short, seeded run of the generator, the shrinker, and what longer runs have found."""

import ast
import inspect
import re
from collections import Counter

import numpy as np
import pytest
from fuzz.campaign import COUNTED, LEAST_SHARE, SAMPLE
from fuzz.judging import GOOD, described, passes_that_change, verdict
from fuzz.mutations import MUTATIONS, applied, mutated
from fuzz.programs import random_program
from fuzz.shrinking import shrink

import anyshape
from support import assert_matches


@pytest.mark.parametrize("seed", SAMPLE)
@pytest.mark.one_in(3)
def test_random_programs(seed, empty_cache):
    program = random_program(seed)
    found = verdict(program)
    assert found.word in GOOD, described(program, found)


@pytest.mark.thorough
def test_every_optional_pass_and_transformation_gets_work():
    seeds = range(600)  # with fewer, a share of 4% would often fall short by chance
    counts = Counter(name for seed in seeds for name in passes_that_change(random_program(seed)))
    assert not {name: counts[name] for name in COUNTED if counts[name] < LEAST_SHARE * len(seeds)}


@pytest.mark.parametrize("mutation", MUTATIONS, ids=lambda mutation: mutation.fault)
def test_each_bug_can_still_be_planted(mutation):
    module, source = mutated(mutation)
    assert ast.dump(ast.parse(source)) != ast.dump(ast.parse(inspect.getsource(module)))


def test_a_planted_bug_is_caught_and_shrunk(monkeypatch, empty_cache):
    monkeypatch.setenv("ANYSHAPE_CACHE_MB", "0")
    [mutation] = (each for each in MUTATIONS if each.module == "graph.select_masks")
    programs = (
        each for each in map(random_program, SAMPLE) if re.search(r"\)\].*sum\(", each.text)
    )
    programs = (each for each in programs if "def layer" not in each.text)  # calls are not inlined
    with applied(mutation):
        program, found = next((p, v) for p in programs if (v := verdict(p)).word == "wrong")
        report = described(program, found)
    assert report[report.index("def program") :].count("\n") <= 5, report
    assert verdict(program).word == "passed"


def test_shrinking_keeps_only_the_cause():
    text = (
        "def program(a, b):\n"
        "    b[...] = a * 2\n"
        "    for i in range(3):\n"
        "        if i > 1:\n"
        "            a += np.abs(b[1:] % 5).sum() - 1\n"
        "    return a, b\n"
    )
    assert shrink(text, lambda smaller: "% 5" in smaller) == "def program(a, b):\n    a += b % 5\n"


def test_a_mask_with_no_axes():
    def program(a, flag):
        a[flag > 0] += a[flag > 0][::-1]
        return a[:, flag > 0]

    calls = [(np.arange(6.0).reshape(2, 3), np.array(flag)) for flag in (0.0, 1.0)]
    assert_matches(program, "f64[n, m]", "f64[]", calls=calls)


def test_an_empty_mask_of_the_wrong_shape():
    assert_matches(lambda a: a[a[3:] > 0], "f64[n]", calls=[(np.ones(2),), (np.ones(5),)])


def test_a_masked_ufunc_keeps_what_it_does_not_write():
    """Where the output overlaps an input, NumPy loses its imaginary parts."""

    def program(z, mask):
        np.maximum(z.real, 0, out=z[::-1], where=~mask)

    z = np.arange(4) + 1j
    anyshape.jit(program)(z, np.ones(4, bool))
    assert z.tolist() == [1j, 1 + 1j, 2 + 1j, 3 + 1j]


def test_a_value_with_extra_axes_may_be_empty():
    def program(a, value):
        a[np.arange(len(a))] = value

    shapes = [(0, 0), (3, 0), (1, 2), (2, 2), (0, 1)]
    calls = [(np.zeros(shape[1]), np.ones(shape)) for shape in shapes]
    assert_matches(program, "f64[n]", "f64[k, m]", calls=calls)


def test_a_flag_takes_the_truth_of_an_array_of_one_element():
    def program(flags, x):
        flags[0] = x

    calls = [(np.zeros(2, bool), np.full(shape, 0.5)) for shape in [(1, 1), (0, 1), (1, 2)]]
    assert_matches(program, "bool[n]", "f64[a, b]", calls=calls)


def test_the_shape_of_a_value_is_checked_before_the_indices():
    def program(a, places):
        a[places] = a + 1

    calls = [(np.ones(2), np.array(places)) for places in ([0, 5, 1], [0, 5], [1, 0])]
    assert_matches(program, "f64[n]", "i64[m]", calls=calls)

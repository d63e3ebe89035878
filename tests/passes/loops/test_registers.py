"""Keeping elements in registers: IR in and IR out."""

import pytest

from anyshape.passes.loops.transforms.registers import promote_invariants
from support.loop_ir import program


def promoted(version, loop):
    return promote_invariants(loop, version, with_loads=False)


def test_an_accumulator_is_loaded_and_stored_once_if_it_is_in_range():
    with program("for i in range(m): a[p] += b[i]") as p:
        assert p.in_version(promoted)
        p.check("""
            r1 = for i in range(m) with s0 = a[p]?:
                yield s0 + b[i]
            a[p] = r1 if (0 <= p) & (p < n)
        """)


@pytest.mark.parametrize("statement", ["a[p] += a[i]", "a[p] += b[i]; a[n] = 0.0", "a[i] += b[p]"])
def test_an_element_that_has_another_name_stays_in_memory(statement):
    with program(f"for i in range(m): {statement}") as p:
        assert not p.in_version(promoted)


def test_a_store_is_handed_to_the_next_iteration():
    with program("for i in range(m): a[i + 1] = a[i] * b[i]") as p:
        assert p.schedule("carry-stores") == {"keep-in-registers"}
        p.check("""
            if 0 < m:
                a[1] = a[0] * b[0]
                r1 = for i in range(1, m) with s0 = a[0] * b[0]:
                    a[i + 1] = s0 * b[i]
                    yield s0 * b[i]
        """)


@pytest.mark.parametrize(
    "statements",
    [
        "a[i + 2] = a[i]",
        "if b[i] < 1.0: a[i + 1] = a[i]",
        "a[i + 1] = a[i]; a[p] = 0.0",
        "a[p] = 0.0; a[i + 1] = a[i]",
        "A[i + 1] = A[i]; B[i] = 0.0",
        "a[Z[i] + 1] = a[Z[i]]",
    ],
)
def test_a_store_that_may_not_be_what_the_next_iteration_loads(statements):
    with program(f"for i in range(m):\n {statements}") as p:
        assert not p.schedule("carry-stores")

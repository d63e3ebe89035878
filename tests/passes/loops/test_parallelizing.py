"""From sequential loops to kernels, through `widen-loops`: IR in and IR out."""

import pytest

from support.loop_ir import program

PRODUCT = "c[i, j] += a[i, k] * b[k, j]"


@pytest.mark.parametrize("order", ["ijk", "ikj", "kij"])
def test_a_matmul_in_any_order_reaches_one_form(order):
    loops = "".join(f"{' ' * depth}for {i} in range(n):\n" for depth, i in enumerate(order))
    with program(f"{loops}   {PRODUCT}") as p:
        assert ("interchange" in p.schedule("widen-loops")) == (order != "ijk")
        p.check("""
            for i, j in kernel(n, n):
                r0 = for k in reduction(n) with add:
                    yield a[i, k] * b[k, j]
                c[i, j] = c[i, j] + r0
        """)


def test_branches_become_selects_and_masks():
    text = """
        for i in range(n):
            if a[i] < 0.0:
                b[i] = 0.0
            else:
                b[i] = a[i]
            if i < m:
                c[i] = a[i + 1]
    """
    with program(text) as p:
        assert p.schedule("widen-loops") == {"parallelize", "if-convert"}
        p.check("""
            for i in kernel(n):
                b[i] = select(a[i] < 0.0, 0.0, a[i])
                c[i] = a[i + 1]? if i < m
        """)


def test_a_check_is_speculated_where_a_failure_leaves_no_trace():
    with program("for i in range(n):\n guard(0.0 < a[i])\n b[i] = log(a[i])") as p:
        p.schedule("widen-loops")
        p.check("""
            r2 = if cast(n) < 4294967296.0:
                r0 = for i in reduction(n) with bitwise_and:
                    b[i] = log(a[i])
                    yield 0.0 < a[i]
                r1 = if r0:
                    yield True
                else:
                    yield False
                yield r1
            else:
                yield False
            if r2:
                pass
            else:
                for i in range(n):
                    guard(0.0 < a[i])
                    b[i] = log(a[i])
        """)


def test_checks_go_first_where_an_argument_is_written():
    with program("for i in range(n):\n guard(0.0 < A[i])\n A[i] = log(A[i])") as p:
        p.schedule("widen-loops")
        p.check("""
            r3 = if ...:
                r2 = if cast(n) < 4294967296.0:
                    r0 = for i in reduction(n) with bitwise_and:
                        yield 0.0 < A[i]
                    r1 = if r0:
                        for i in kernel(n):
                            A[i] = log(A[i])
                        yield True
                    else:
                        yield False
                    yield r1
                else:
                    yield False
                yield r2
            else:
                yield False
            if r3:
                pass
            else:
                for i in range(n):
                    guard(0.0 < A[i])
                    A[i] = log(A[i])
        """)


def test_the_place_of_a_minimum_is_found_by_a_second_loop():
    text = """
        best = 9.0
        label = 0.0
        for i in range(n):
            if absolute(a[i]) < best:
                best = absolute(a[i])
                label = b[i]
        out(label)
    """
    with program(text) as p:
        p.schedule("widen-loops")
        p.check("""
            r0 = for i in reduction(n) with minimum:
                yield ...
            r1 = for i in reduction(n) with minimum:
                yield ...
            r2 = if 0 <= select(minimum(9.0, r0) < 9.0, r1, -1):
                yield b[select(minimum(9.0, r0) < 9.0, r1, -1)]
            else:
                yield 0.0
        """)


def test_an_update_through_an_index_accumulates():
    with program("for i in range(n): h[Z[i]] -= a[i]") as p:
        p.schedule("widen-loops")
        p.check("""
            for i in kernel(n):
                h[Z[i]] += negative(a[i])
        """)


def test_a_gpu_gets_one_thread_for_each_point():
    with program(f"for i in range(n):\n for j in range(n):\n  for k in range(n): {PRODUCT}") as p:
        p.schedule("widen-loops", target="cuda:sim")
        p.check("""
            for i, j in kernel(n, n):
                r1 = for k in range(n) with s0 = c[i, j]:
                    yield s0 + (a[i, k] * b[k, j])
                c[i, j] = r1
        """)


@pytest.mark.parametrize(
    "statements",
    [
        "a[i + 1] = a[i]",
        "s = s * 0.5 + a[i]",
        "a[Z[i]] = b[i]",
        "h[Z[i]] += h[i]",
        "b[i] = a[i]; b[i] += b[i] * s; s += 1.0",
        "A[i, p] = 2.0; guard(0.0 < A[i, m])",  # the check may read what its iteration stored
    ],
)
def test_loops_that_stay_sequential(statements):
    with program(f"s = 0.0\nfor i in range(n): {statements}\nout(s)") as p:
        before = str(p)
        assert not p.schedule("widen-loops")
        assert str(p) == before

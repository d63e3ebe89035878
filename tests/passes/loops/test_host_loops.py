"""Users' loops that threads share, that become kernels, or that keep an element in a register."""

import numpy as np
import pytest

import anyshape
from support import assert_matches, fresh_copy, in_all_layouts, run_python

RANDOM = np.random.default_rng(8)


def floats(*shape, dtype=np.float64):
    return RANDOM.random(shape).astype(dtype) + 0.5


def numbers(*shape, dtype=np.int64):
    return RANDOM.integers(0, 100, shape).astype(dtype)


def stage(function, *specs, name):
    return anyshape.explain(function, *specs).stages[name]


def row_sums(starts, columns, x):
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        y[row] = np.sort(x[columns[starts[row] : starts[row + 1]]]).sum()
    return y


def test_shared_iterations_fail_as_the_earliest_does():
    specs = ("i64[n]", "i64[k]", "f64[m]")
    starts, columns, x = np.arange(4001) * 7, numbers(28_000), floats(100)
    exe = assert_matches(row_sums, *specs, calls=[(starts, columns, x), (starts[:1], columns, x)])
    assert "ash.share" in stage(row_sums, *specs, name="share-loops")
    columns[[13_000, *range(14_100, 28_000)]] = [111, *[222] * 13_900]
    for _ in range(20):
        with pytest.raises(IndexError, match="index 111 "):
            exe(starts, columns, x)
    assert anyshape.allocation_stats()["unreleased_buffers"] == 0


def test_an_iteration_after_a_failure_is_not_waited_for(tmp_path):
    script = """
        import numpy as np, anyshape

        def halvings(x, table):
            y = np.zeros(len(x))
            for i in range(len(x)):
                v = x[i] + table[i]
                while v > 1:
                    v /= 1.001
                y[i] = table[int(x[i])] + v
            return y

        x = np.full(4000, 50.0)
        x[1500], x[1501:] = 1e6, np.inf
        try:
            anyshape.jit(halvings)(x, np.zeros(4000))
        except IndexError:
            print("raised")
    """
    assert "raised" in run_python(tmp_path, script, ANYSHAPE_THREADS="4")


def smooth_rows(out, x):
    for i in range(1, len(out)):
        out[i] = np.sqrt(x[i - 1] + x[i])


def running_rows(out, x):
    for i in range(1, len(out)):
        out[i] = np.sqrt(out[i - 1] + x[i])


def one_row(out, x):
    for i in range(len(out)):
        out[0] = np.sqrt(out[0] + x[i])


def transposing(out, x):
    for i in range(len(out)):
        out[i] = np.sqrt(out[:, i] + x[i])


@pytest.mark.parametrize("function", [smooth_rows, running_rows, one_row, transposing])
def test_only_independent_iterations_are_shared(function):
    specs = ("f64[n, n]", "f64[n, n]")
    square, line = floats(600, 600), floats(1200)
    windows = np.lib.stride_tricks.as_strided(line, (600, 600), (8, 8))
    calls = [(floats(600, 600), square), (square, square), (square, square.T), (windows, square)]
    assert_matches(function, *specs, calls=calls)
    shared = anyshape.explain(function, *specs, disable=["widen-loops"]).stages["share-loops"]
    assert ("ash.share" in shared) == (function is smooth_rows)
    assert_matches(function, *specs, calls=calls, disable=["widen-loops"])


def leaky(y, x, k):
    for i in range(len(y)):
        if x[i] > 50:
            y[i] = x[i]
        elif x[len(x) - 1 - i] > y[i]:
            y[i] += i
        y[i] *= 3


def leaky_both_ways(y, x, k):
    for i in range(1, len(y) - 1):
        mirrored = x[len(x) - 1 - i]
        if x[i] > 50:
            y[i] = x[i - 1] * 0 + x[i]
        elif mirrored > y[i]:
            y[i] += i
        y[i] = y[i] * 3 + x[i - 1] - x[i + 1]


def partly(y, x, k):
    for i in range(len(y) + 10**6):
        if i < len(y):
            y[i] = x[i] + 1


def shifting(y, x, k):
    for i in range(1, len(y)):
        y[i] = y[i - 1] + x[i]


@pytest.mark.parametrize("function", [leaky, leaky_both_ways, partly, shifting])
def test_only_independent_loops_over_elements_become_kernels(function):
    line, specs = numbers(2001), ("i64[n]", "i64[n]", "int")
    calls = in_all_layouts(*((numbers(n), numbers(n), 3) for n in (0, 2, 30, 1001)))
    calls += [(line, line, 3), (line[1:], line[:-1], 3), (line[:-1], line[1:], 3)]
    calls += [(np.lib.stride_tricks.as_strided(line, (999,), (0,)), numbers(999), 3)]
    assert_matches(function, *specs, calls=calls)
    is_kernel = "ash.kernel" in stage(function, *specs, name="widen-loops")
    assert is_kernel == (function is not shifting)


def diffuse(u):
    old = u.copy()
    for i in range(1, len(u) - 1):
        u[i] = old[i] + 0.1 * (old[i - 1] - 2 * old[i] + old[i + 1])


def through_a_window(u):
    for i in range(1, len(u) - 1):
        thirds = u[i - 1 : i + 2] / 3
        u[i] = thirds[0] + thirds[1] + thirds[2]


def through_a_reversed_window(u):
    for i in range(2, len(u)):
        doubled = u[i - 2 : i + 1][::-1] * 2
        u[i] = doubled[0] - doubled[1] + doubled[2] / 9


@pytest.mark.parametrize("function", [diffuse, through_a_window, through_a_reversed_window])
def test_a_load_keeps_its_own_indices(function):
    calls = in_all_layouts(*((floats(n),) for n in (0, 1, 3, 4, 102, 1031)))
    assert_matches(function, "f64[n]", calls=calls, fires="widen-loops" * (function is diffuse))


def test_a_widened_loop_sees_its_own_writes_to_the_same_row():
    def rows(a, k, m):
        for j in range(a.shape[1]):
            a[k, j] = a[m, j] + j
        for j in range(a.shape[1]):
            a[k, j] *= 2
            a[0, j] += a[m, j]

    calls = in_all_layouts(*((numbers(3, 501), k, m) for k in (0, 1) for m in (0, 1, -1)))
    assert_matches(rows, "i64[n, m]", "int", "int", calls=calls, fires="widen-loops")


def warp(a, b):
    cost = np.ones((len(a) + 1, len(b) + 1))
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            if a[i - 1] < b[j - 1]:
                cost[i, j] = cost[i, j - 1] + 1
            else:
                cost[i, j] = min(cost[i - 1, j], cost[i, j - 1]) + a[i - 1]
    for j in range(len(b) - 1, -1, -1):
        cost[0, j] += cost[0, j + 1] / 2
    return cost


def test_a_recurrence_stays_in_a_register():
    calls = [(floats(n), floats(m)) for n, m in [(0, 0), (1, 1), (3, 0), (9, 600)]]
    assert_matches(warp, "f64[n]", "f64[m]", calls=calls)
    stages = anyshape.explain(warp, "f64[n]", "f64[m]").stages
    assert stages["carry-stores"].count("iter_args") == 2


def test_a_recurrence_sees_all_other_writes():
    def smooth(x, y, z, start):
        for i in range(start, len(x)):
            x[i] = x[i - 1] * 2 + z[i]
        for i in range(1, len(x)):
            x[i] = x[i - 1] - z[i]
        for i in range(1, len(x)):
            x[i] += x[i - 1]
            y[i] = i
        for i in range(1, len(x)):
            if z[i] % 3:
                x[i] = x[i - 1] + 1
        for i in range(1, len(x)):
            x[i] = i
            x[i] = x[i - 1] + z[i]

    def calls():
        line = np.arange(60) % 7
        still = np.lib.stride_tricks.as_strided(line, (20,), (0,))
        views = [(line[:20], line[20:40]), (line[:20], line[:20]), (still, line[20:40])]
        return [fresh_copy((x, y, line[1:21], start)) for x, y in views for start in (0, 1, 20)]

    assert_matches(smooth, *["i64[n]"] * 3, "int", calls=calls, fires="carry-stores")


def test_a_light_loop_may_end_at_the_largest_integer():
    def last_digits(i, stop):
        digits = np.int64(0)
        while i < stop:
            digits = digits * 3 + i % 10
            i += 1
        return digits

    top = 2**63 - 1
    calls = [(top - 10, top), (top - 600, top - 1), (top, -top), (-top, 300 - top), (0, 513)]
    with np.errstate(over="ignore"):
        assert_matches(last_digits, "int", "int", calls=calls, fires="count-loops")

"""Loops that are kernels only in part, or once their subscripts or bounds are rewritten."""

import math

import numpy as np
import pytest

from support import assert_matches, in_all_layouts

RANDOM = np.random.default_rng(5)


def whole_numbers(*shape):
    """Small ones, whose sums are exact in any order."""
    return RANDOM.integers(1, 9, shape) * 1.0


def with_spikes(length, **places):
    line = whole_numbers(length)
    for value, place in places.items():
        line[place] = {"negative": -1, "huge": 1e3}[value]
    return line


def driven(x, out):
    level = 0.0
    for i in range(len(x)):
        level = level / 2 + math.sqrt(x[i]) * math.exp(x[i])
        out[i] = level
    return level


def test_work_before_a_recurrence_leaves_the_writes_up_to_an_error():
    lines = [whole_numbers(n) for n in (0, 31, 32, 2049, 5000)]
    lines += [with_spikes(5000, negative=2100), with_spikes(5000, huge=4500, negative=4600)]
    calls = [(x, np.zeros(len(x))) for x in lines]
    calls += [(lines[4], np.zeros(3000)), (lines[4][:-1], lines[4][1:])]
    assert_matches(driven, "f64[n]", "f64[m]", calls=calls, emits="ash.simd")


def likelihood(x):
    spread, total = 1, 0
    for value in x:
        total += math.log(spread) + value * value / spread
        spread = 0.5 * spread + value
    return total


def test_work_after_a_recurrence_raises_as_python_does():
    lines = [whole_numbers(n) for n in (1, 31, 33, 4097)]
    lines.append(np.r_[lines[3], -99, 1])
    assert_matches(likelihood, "f64[n]", calls=[(x,) for x in lines], emits="ash.simd")


def ring_energy(s, shift):
    n, m = s.shape
    total, rows = 0, np.zeros(n)
    for i in range(n):
        for j in range(m):
            total += s[i, j] * (s[(i + 1) % n, j] + s[i - 1, j - 2])
    for i in range(n):
        for j in range(m):
            rows[i] += s[i, (j + shift) % m] * j
    return total / 2, rows


def test_periodic_subscripts():
    shapes = [(0, 3), (3, 0), (1, 1), (1, 2), (5, 37), (70, 19)]
    calls = in_all_layouts(*((whole_numbers(*shape), -41) for shape in shapes))
    assert_matches(ring_energy, "f64[n, m]", int, calls=calls, widens=True, fires="split-wraps")


def knapsack(weights, room):
    best = np.zeros(room)
    for i in range(len(weights)):
        for c in range(room - 4, max(weights[i], 0) - 1, -1):
            best[c] = max(best[c], best[c - weights[i]] + i)
    return best


def test_an_offset_from_data_may_point_either_way():
    weights = [[3, 0, 17, 1, 900], [5, -2, 8], [5, -9], []]
    calls = [(np.array(each, int), room) for each in weights for room in (0, 9, 700)]
    assert_matches(knapsack, "i64[n]", int, calls=calls, fires="widen-loops")


def relative_to_one_column(a, k):
    for i in range(len(a)):
        for j in range(a.shape[1]):
            a[i, j] -= a[i, k] + 1


def test_a_range_is_split_where_it_overwrites_what_it_reads():
    calls = [(whole_numbers(3, m), k) for m in (5, 70) for k in (0, 4, 33, 69, 70, -1)]
    assert_matches(relative_to_one_column, "f64[n, m]", int, calls=in_all_layouts(*calls))


def window_sums(x, w):
    out = np.zeros(len(x))
    for i in range(len(x)):
        for j in range(max(i - w, 0), min(i + w + 1, len(x))):
            out[i] += x[j] * (i - j)
    return out


def test_a_window_of_any_width():
    widths = (-1, 0, 3, 60, 500, 2**62 + 5)
    calls = [(whole_numbers(n), w) for n in (0, 1, 101) for w in widths]
    assert_matches(window_sums, "f64[n]", int, calls=calls, emits="ash.simd")


def small_products(a, b, v):
    for _ in range(3):
        gram = (a @ b) @ b.T % 5
        v = (gram @ v + v @ a[: len(v)]) % 7
    return gram, v


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.thorough)])
def test_small_products_in_a_loop(dtype):
    sizes = [(0, 3), (3, 0), (1, 1), (4, 9), (9, 4), (17, 2), (40, 33)]
    calls = [
        tuple(whole_numbers(*shape).astype(dtype) for shape in ((n, n), (n, m), (n,)))
        for n, m in sizes
    ]
    specs = f"{dtype}[n, n]", f"{dtype}[n, m]", f"{dtype}[n]"
    assert_matches(small_products, *specs, calls=in_all_layouts(*calls), fires="inline-small")


def longest_run(x, run):
    best = 0
    for value in x:
        if value > 4:
            run += 1
            best = max(best, run)
        else:
            run = 0
    return best


def test_a_count_overflows_only_in_the_branch_that_is_taken():
    largest = 2**63 - 1
    calls = [(whole_numbers(300), 2), (np.array([1.0, 5.0]), largest)]
    compiled = assert_matches(longest_run, "f64[n]", int, calls=calls)
    with pytest.raises(OverflowError):
        compiled(np.array([5.0]), largest)

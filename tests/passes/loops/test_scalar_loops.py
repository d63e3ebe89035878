"""Loops that stay scalar: short ones unrolled, indices tested once, and chunks for the threads."""

import math

import numpy as np
import pytest

import anyshape
from support import assert_matches, in_all_layouts

RANDOM = np.random.default_rng(4)


def neighbors(a):
    out = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(a.shape[1]):
            for down in range(-1, 2):
                for right in range(-1, 2):
                    out[i, j] += a[(i + down) % len(a), j - abs(right)] * (down + 2)
            out[i, j] -= a[i, 2]
    return out


@pytest.mark.parametrize("target", ["cpu", "cuda:sim"])
def test_short_loops_are_unrolled(target):
    shapes = [(0, 3), (1, 3), (4, 2), (5, 37)]
    calls = in_all_layouts(*[(RANDOM.integers(0, 9, shape),) for shape in shapes])
    assert_matches(neighbors, "i64[n, m]", calls=calls, fires="unroll-loops", target=target)


def follow(links, at, steps):
    while steps > 0:
        at, steps = links[at], steps - 1
        links[at - 1] += 0
    return at


def test_indices_at_each_edge():
    places = [-(2**63), -6, -5, -4, -1, 0, 4, 5, 6, 2**63 - 1]
    calls = [(np.array([1, to, -5, 0, 3]), 0, 4) for to in places[1:]]
    calls += [(np.arange(n), at, 1) for n in (0, 1, 5) for at in places]
    assert_matches(follow, "i64[n]", int, int, calls=calls, fires="shorten-paths")


def test_floats_at_each_edge_of_the_integers():
    def last(x):
        found = 0
        for value in x:
            found = found // 2 ^ int(value)
        return found

    edge = 2.0**63
    values = [np.nan, np.inf, -np.inf, -edge, np.nextafter(edge, 0), -0.9, 1e18]
    assert_matches(last, "f64[n]", calls=[(np.array([1.5, each, 2]),) for each in values])
    with pytest.raises(OverflowError):
        anyshape.jit(last)(np.array([1, edge]))


def test_scalar_remainders():
    def chain(a, b):
        out, last = np.zeros_like(a), 0
        for i in range(len(a)):
            out[i] = last = (a[i] + (last == 99)) % b[i]
        return out

    numbers = [-(2**63), -7, -5, -1, 0, 1, 4, 5, 6, 2**63 - 1]
    a, b = (each.ravel() for each in np.meshgrid(numbers, numbers))
    assert_matches(chain, "i64[n]", "i64[n]", calls=[(a, b)])


def binned(x, start):
    counts, sums, labels = np.zeros(9, np.int64), np.ones((9, 2)), np.zeros(len(x))
    for i in range(len(x)):
        place = int(x[i])
        labels[i] += place
        if place != 3:
            counts[place] += 1
            sums[place, i % 2] -= x[i]
            start += 1
    return counts, sums, labels, start


def test_chunks_keep_their_own_totals():
    calls = [(RANDOM.integers(-9, 9, n) * 1.0, 7) for n in (0, 1, 31, 100_003)]
    compiled = assert_matches(binned, "f64[n]", int, calls=calls, fires="widen-loops")
    assert "in chunks" in str(anyshape.explain(binned, "f64[n]", int))
    x = np.ones(300_000)
    assert compiled(x, 2**63 - 1 - len(x))[3] == 2**63 - 1
    with pytest.raises(OverflowError):
        compiled(x, 2**63 - len(x))
    x[140_000], x[150_000:] = 11, np.nan
    for _ in range(10):
        with pytest.raises(IndexError, match="index 11 "):
            compiled(x, 0)
    assert anyshape.allocation_stats()["unreleased_buffers"] == 0


@pytest.mark.parametrize("shift", [1, 3, -1])
def test_a_loop_that_loads_ahead_of_its_stores(shift):
    def rolled_back(v, w):
        for last in range(len(v) - 3, len(v) - 6, -1):
            for i in range(1, last):
                v[i] = max(v[i] / 2 + v[i + shift] / 4, w[i])

    def calls():
        pairs = [(RANDOM.random(n), RANDOM.random(n)) for n in (0, 5, 40, 30_001)]
        return [*in_all_layouts(*pairs[:3]), pairs[3]]

    compiled = assert_matches(rolled_back, "f64[n]", "f64[n]", calls=calls(), tolerance=0)
    assert ("vectorized" in str(anyshape.explain(rolled_back, "f64[n]", "f64[n]"))) == (shift > 0)
    ours, theirs = np.arange(301.0) % 7, np.arange(301.0) % 7
    compiled(ours[1:], ours[:-1])
    rolled_back(theirs[1:], theirs[:-1])
    assert ours.tolist() == theirs.tolist()


def test_a_failed_check_on_floats_raises_though_its_lanes_go_on():
    def roots(x):
        out = np.zeros((len(x), 3))
        for i in range(len(x)):
            out[i, 1] = math.sqrt(x[i])
            out[i, 2] = x[int(out[i, 1])]
        return out

    x = np.arange(500.0)
    calls = [(x,), *((np.where(x == 77, bad, x),) for bad in (-1, np.nan, 1e18, np.inf))]
    assert_matches(roots, "f64[n]", calls=calls)

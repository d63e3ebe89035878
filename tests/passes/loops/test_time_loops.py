"""Time loops swap their arrays and are tiled, and other loops get their own scratch arrays."""

import numpy as np
import pytest

import anyshape
from support import assert_matches
from support.passes import changing_passes


def relax(u, source, steps):
    for t in range(steps):
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + source[1:-1, 2:]) / 4
        u[:, 0] = t


def wave(u, source, steps):
    old = u.copy()
    for _ in range(steps):
        new = u.copy()
        new[1:-1, 1:-1] = u[2:, 1:-1] + u[1:-1, :-2] - old[1:-1, 1:-1]
        old, u = u, new
    return u


@pytest.mark.parametrize(
    ("function", "expected"), [(relax, {"swap-buffers", "tile-steps"}), (wave, {"tile-steps"})]
)
def test_arrays_that_outgrow_the_cache(function, expected, empty_cache):
    large, small = (np.random.random(shape) for shape in [(1500, 801), (9, 12)])
    calls = [(large, large + 1, 5), (small, small, 5), (small.T, small.T + 1, 7), (small, small, 0)]
    with changing_passes() as names:
        assert_matches(function, "f64[n, m]", "f64[n, m]", int, calls=calls, tolerance=0)
    assert names >= expected


def test_an_argument_is_not_swapped_in_a_loop_that_may_raise(empty_cache):
    def program(u, steps):
        for t in range(steps):
            u[1:-1] = u[:-2] + u[2:] + 1 // (t - 5)

    with changing_passes() as names:
        assert_matches(program, "f64[n]", int, calls=[(np.arange(20.0), 9)])
    assert "swap-buffers" not in names


@pytest.mark.parametrize(("first", "is_private"), [(0, True), (1, False)])
def test_a_scratch_array_is_private_only_if_each_iteration_fills_it(first, is_private):
    def program(x):
        out, sums = np.empty_like(x), np.zeros(x.shape[1])
        for i in range(len(x)):
            sums[first] = x[i, 0]
            for j in range(1, x.shape[1]):
                sums[j] = sums[j - 1] / 2 + x[i, j]
            out[i] = sums[::-1]
        return out

    assert ("own scratch arrays" in str(anyshape.explain(program, "f64[n, m]"))) == is_private
    assert_matches(program, "f64[n, m]", calls=[(np.random.random((900, 30)),)])

"""Time loops swap their arrays and are tiled, and other loops get their own scratch arrays."""

import numpy as np
import pytest

import anyshape
from support import assert_matches
from support.passes import changing_passes


def relax(u, source, steps):
    for t in range(steps):
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
        u[:, 0] = t


def forced(u, source, steps):
    """Its source may be one of the elements that it changes."""
    flux = np.zeros_like(u)
    for _ in range(steps):
        flux[1:] = u[1:] - u[:-1] + source[5, 5]
        u[:-1] += flux[1:] - flux[:-1]


def wave(u, source, steps):
    old = u.copy()
    for _ in range(steps):
        new = u.copy()
        new[1:-1, 1:-1] = u[2:, 1:-1] + u[1:-1, :-2] - old[1:-1, 1:-1]
        old, u = u, new
    return u


@pytest.mark.parametrize("function", [relax, forced, wave])
def test_arrays_that_outgrow_the_cache(function, empty_cache):
    large, small = (np.random.random(shape) for shape in [(1500, 801), (9, 12)])
    calls = [(large, small, 5), (large, large, 4), (small.T, small, 7), (small, small, 0)]
    with changing_passes() as names:
        assert_matches(function, "f64[n, m]", "f64[a, b]", int, calls=calls, tolerance=0)
    assert "tile-steps" in names
    assert ("swap-buffers" in names) == (function is relax)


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

"""Writes to memory that is also being read: NumPy's answer, or a refusal that writes nothing."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import anyshape
from anyshape import UnsupportedError
from support import assert_behaves_like, assert_matches, layouts


def assert_refused(exe, *arguments, match):
    before = [np.copy(each) for each in arguments]
    with pytest.raises(UnsupportedError, match=match):
        exe(*arguments)
    np.testing.assert_equal(list(arguments), before)


def increment(x):
    x += 1


def assign_then_sum(x):
    x[...] = np.arange(x.shape[1])
    return x.sum()


def under_a_mask(x):
    x[x >= 0] += 1


def swapped(x):
    y = x.copy()
    for _ in range(len(x)):
        x, y = y, x
        y *= 2


@pytest.mark.parametrize("function", [increment, assign_then_sum, under_a_mask, swapped])
def test_an_array_whose_elements_overlap_is_not_updated(function):
    base = np.arange(40.0)
    apart = [*layouts(base.reshape(5, 8)), base.reshape(5, 8)[::2, ::3], base[:0].reshape(0, 3)]
    apart += [as_strided(base, (1, 3), (0, 8)), as_strided(base, (3, 0), (0, 0))]
    exe = assert_matches(function, "f64[n, m]", calls=[(x,) for x in apart])
    for strides in ((8, 8), (0, 8), (16, 8), (-8, 8), (80, 4), (80, 0)):
        assert_refused(exe, as_strided(base[9:], (3, 3), strides), match="overlap each other")


def test_overlapping_windows_take_rows_elements_and_a_filling():
    def overlap_add(windows, frames):
        windows[...] = 1
        for k in range(len(windows)):
            windows[k] += frames[k]
        windows[0] *= 2
        windows[1] *= 3
        for k in range(len(windows)):
            for j in range(windows.shape[1]):
                windows[k, j] += j
        return windows.sum()

    def calls():
        shapes = [(2, 3), (300, 40)]
        return [(as_strided(np.zeros(700), shape, (16, 8)), np.ones(shape)) for shape in shapes]

    assert_matches(overlap_add, "f64[n, m]", "f64[n, m]", calls=calls)


def test_a_broadcast_view_is_not_updated():
    def add(x, y):
        stretched, _ = np.broadcast_arrays(x * 2, y)
        stretched[1:] += y[1:]
        return stretched

    exe = assert_matches(add, "f64[n]", "f64[m]", calls=[(np.ones(3), np.arange(3.0))])
    assert_refused(exe, np.ones(1), np.arange(3.0), match="overlap each other")


def masked(a, mask, values):
    a[mask] = values


def through_flat(a, mask, values):
    a.flat[mask] = values


def placed(a, mask, values):
    np.place(a, mask, values)


def on_the_diagonal(a, mask, values):
    np.fill_diagonal(a.reshape(2, 3), values)


@pytest.mark.parametrize("function", [masked, through_flat, placed, on_the_diagonal])
def test_values_that_overlap_a_write_in_turn(function):
    base, mask = np.arange(12.0), np.ones(6, bool)
    calls = [(base[:6], mask, other) for other in (base[6:], base[3:4])]
    calls += [(base[::2], mask, base[1::2])] + [(base[:6], mask, base[:6])] * (function is masked)
    exe = assert_matches(function, "f64[n]", "bool[n]", "f64[m]", calls=calls)
    for values in (base[:6], base[6:0:-1]):
        assert_refused(exe, base[1:7], mask, values, match="reads what it has just written")


def copied(a, mask, values):
    np.copyto(a, values, where=mask)


@pytest.mark.parametrize("function", [masked, placed, copied])
def test_a_mask_that_overlaps_its_target(function):
    flags = np.array([1, 1, 0, 1, 0, 0, 1], bool)
    exe = assert_matches(function, "bool[n]", "bool[n]", bool, calls=[(flags, flags, False)])
    assert_refused(exe, flags[1:], flags[:-1], True, match="reads what it has just written")


def test_a_slice_that_overtakes_its_source():
    def assign(a, count, start, step, other_start, other_step):
        a[start::step][:count] = a[other_start::other_step][:count]

    def direct(a, count, start, step, other_start, other_step):
        stop, other_stop = start + count * step, other_start + count * other_step
        a[start:stop:step] = a[other_start:other_stop:other_step]

    steps = (1, 2, 3, -1, -2)
    for function in (assign, direct):
        exe, refused = anyshape.compile(function, "f64[n]", *[int] * 5), set()
        for sign, count, *rest in itertools.product(
            (1, -1), (2, 5), (20,), steps, range(15, 26), steps
        ):
            ours, theirs = np.arange(45.0)[::sign], np.arange(45.0)[::sign]
            function(theirs, count, *rest)
            try:
                exe(ours, count, *rest)
            except UnsupportedError:
                refused.add((sign, *rest))
                continue
            np.testing.assert_array_equal(ours, theirs)
        assert (1, 20, 2, 20, 1) in refused  # spreading a line out
        assert (1, 20, 1, 20, 2) not in refused  # packing one
        assert all(step != other for _, _, step, _, other in refused)


def test_the_indices_before_a_bad_one_are_written_to():
    def put(a, places, through_flat):
        if through_flat:
            a.flat[places] = [7, 8]
        else:
            np.put(a, places, [7, 8])

    exe = anyshape.compile(put, "f64[n, m]", "i64[k]", bool)
    for places, through_flat in itertools.product(
        ([0, -2, 9, 1, -99], [6], [5, 1], []), (True, False)
    ):
        calls = [(a, np.array(places, np.int64), through_flat) for a in layouts(np.zeros((2, 3)))]
        assert_behaves_like(exe, put, calls)
    with pytest.raises(IndexError, match="index 9 is"):
        exe(np.zeros((2, 3)), np.array([0, -2, 9, 1, -99]), True)


def test_at_refuses_a_read_only_array():
    exe = anyshape.compile(lambda a, i: np.add.at(a, i, 1), "f64[n]", "i64[m]")
    assert_refused(exe, np.broadcast_to(np.zeros(3), 3), np.array([1]), match="read-only")


def test_the_powers_before_a_negative_exponent_are_written():
    def raised(x, exponents):
        x **= exponents

    rows = ([2, 3, -1, 2], [-1, 2, 2, 2], [1, 2, 3, 0], [-1], [2, -1])
    calls = [(np.arange(2, 10).reshape(2, 4), np.array(row)) for row in rows]
    assert_matches(raised, "i64[n, m]", "i64[k]", calls=calls)


def test_the_items_of_a_list_before_a_bad_one_are_written():
    def fill(out, x, k):
        out[:] = [x[0], 7, x[1], k]

    values = [([1.5, 2], 3), ([1, np.nan], 3), ([1, 2], 300), ([np.inf, 2], 3)]
    calls = [(np.zeros(n, np.int8), np.array(x, float), k) for x, k in values for n in (3, 4)]
    assert_matches(fill, "i8[n]", "f64[2]", int, calls=calls)

"""A number has the type that the path taken gave it, in every use."""

import re

import numpy as np
import pytest

import anyshape
from support import assert_matches

LINES = [np.zeros(0), np.array([0.5]), np.array([-1.0, 1.5, 2.5]), np.array([3.0, -2.0, 0.0, 7.0])]


def test_a_factor_keeps_its_type():
    def expose(pixels, dim):
        return pixels * (0.5 if dim else 2)

    pixels = np.array([10, 100, 200], np.uint8)
    assert_matches(expose, "u8[n]", bool, calls=[(pixels, True), (pixels, False)])


def test_an_integer_keeps_every_digit():
    def earliest(stamps):
        best = float("inf")
        for stamp in stamps:
            best = min(best, int(stamp))
        return best

    calls = [(2**60 + np.array([3, 1, 2]),), (np.zeros(0, int),)]
    assert_matches(earliest, "i64[n]", calls=calls)


def false_or_an_index(x):
    found = False
    for i in range(len(x)):
        if x[i] < 0:
            found = i
            break
    return found, found is False


def mean(x):
    total, count = 0, 0
    for value in x:
        total += value
        count += 1
    return total / count


def ramp(x):
    return np.vectorize(lambda value: 0 if value < 0 else value)(x)


def scaled_singles(x):
    total = 0
    for value in x:
        total += value
    return x.astype(np.float32) * total, np.full(2, total), np.asarray(-total)


def moments(x):
    a = b = c = d = e = f = g = h = i = j = 0
    for v in x:
        a, b, c, d, e = a + v, b + v * v, c - v, max(d, v), min(e, v)
        f, g, h, i, j = f + 2 * v, g + abs(v), h + v / 2, i - v * v, j + 1
    return np.array([a, b, c, d, e, f, g, h, i, j])


def offsets(x):
    starts = [0]
    for length in x.astype(np.int32):
        starts.append(starts[-1] + length)
    return np.array(starts), np.asarray(starts[-1])


def nested_and_named(x):
    sums = [0]
    for value in x:
        sums.append(sums[-1] + value)
    signs = [int(value > 0) for value in x]
    return np.stack([sums, sums]), np.concatenate([signs, [1]]), np.diff([1], append=sums)


def relaxed_list(x):
    best = [0] * (len(x) + 1)
    for i in range(len(x)):
        if x[i] > 1:
            best[i + 1] = best[i] + x[i]
    best.reverse()
    best.insert(1, True)
    out = np.empty(len(best) - 1, np.int8)
    out[:] = best[1:]
    return np.array(best), np.asarray(best.pop(0)), out, np.array(sorted(best))


def table(x):
    rows = [[0] * 3 for _ in range(len(x))]
    for i in range(len(x)):
        if x[i] > 1:
            rows[i][i % 3] = rows[i - 1][0] + x[i]
    return np.array(rows)


def records(x):
    found, peak = [], 0
    for i in range(len(x)):
        peak = max(peak, x[i] - 2)
        found.append((i, peak))
    return np.array(found)


def short_list(x):
    sums = [0, 0.5, False]
    for i in range(len(x)):
        sums[i * i % 3] += x[i]
    return [np.asarray(total) for total in sums]


def chased(x):
    links, at, steps = np.argsort(x), 0, np.zeros(len(x))
    for _ in range(len(x)):
        steps[at:] += 1
        for i in range(at, len(x)):
            steps[i] *= 2
        at = links[at]
    return steps, np.asarray(at + 1)


@pytest.mark.parametrize(
    "function",
    [
        *(false_or_an_index, mean, ramp, scaled_singles, moments, offsets, relaxed_list, table),
        *(records, short_list, chased, nested_and_named),
    ],
)
def test_a_number_has_its_own_paths_type(function):
    assert_matches(function, "f64[n]", calls=[(x,) for x in LINES])


def test_a_message_shows_such_a_number():
    def checked(x):
        total = 0
        for value in x:
            total += value
        if total > 2:
            raise ValueError(f"the total is {total}")

    with pytest.raises(ValueError, match=r"the total is 3\.0"):
        anyshape.compile(checked, "f64[n]")(LINES[2])


def row_sums(a):
    out = np.empty(len(a))
    for i in range(len(a)):
        total = 0
        for j in range(a.shape[1]):
            total += a[i, j]
        out[i] = total
    return out


def orbit(a):
    x = y = 0.0
    for c in a[0]:
        x, y = x * x - y * y + c, 2 * x * y + 0.5
    return x


def peak(a):
    best = 0
    for value in a[0]:
        best = max(best, value)
    return a / best


def centred(a):
    total = 0
    for value in a[0]:
        total += value
    return np.exp(a - total) * 2


@pytest.mark.parametrize("function", [row_sums, orbit, peak, centred])
def test_uses_that_treat_all_types_alike_cost_no_branch(function):
    calls = [(np.arange(n * 3).reshape(3, n) / 9,) for n in (0, 1, 4)]
    assert_matches(function, "f64[n, m]", calls=calls, widens=True)
    assert anyshape.explain(function, "f64[n, m]").stages["simplify"].count("scf.if") == (
        function is peak  # whose own comparison is one
    )


def test_a_loop_carries_no_tag_that_it_only_sets():
    def average(x):
        total = 0
        for value in x:
            total += value
        return total / len(x)

    assert_matches(average, "f64[n]", calls=[(x,) for x in LINES])
    [loop] = re.findall(
        r"iter_args.* -> \((.*)\)", anyshape.explain(average, "f64[n]").stages["fuse"]
    )
    assert loop == "f64"

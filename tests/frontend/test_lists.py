"""Lists whose length or order is decided at run time, and the rest of Python's integers."""

import itertools

import numpy as np
import pytest

from support import assert_matches

LINES = [np.array(line, float) for line in ([], [2], [3, 1, 2, 1, 5], range(40, 0, -1))]


def test_lists_of_numbers(check_lines):
    check_lines(
        """
        y = x.tolist(); y.insert(k, 9.5); np.array(y)
        y = x.tolist(); y.pop(k), np.array(y)
        y = x.tolist(); y.remove(k); np.array(y)
        y = x.tolist(); z = y.copy(); y.clear(); len(y), np.array([0.5] + z + z), k in z, z.count(1)
        y = x.tolist(); y.sort(key=lambda v: v % 3, reverse=k > 0); np.array(y)
        sorted([x[0], x[-1], x.mean()]), [x[0], x[-1]].index(x.max()), (1, 2).count(k)
        sorted([x[None], x], key=np.ndim), sorted([("b", x), ("a", k)]), sorted([(k, 1), (1, k)])
        math.fsum(x / 7), math.fsum([1e100, k, -1e100]), math.fsum(v * math.inf for v in x)
        """,
        {"x": "f64[n]", "k": int},
        [(x, k) for x in LINES for k in (0, 1, -2, 7)],
    )


def test_slices_are_assigned_and_deleted(check_lines):
    check_lines(
        """
        y = x.tolist(); y[k:-1] = y[::-2]; y
        y = x.tolist(); y[::k] = y[::k][::-1] + [7] * (k == 7); del y[1::k]; y
        y = [(i, x[:i]) for i in range(len(x))]; y[1:k] = y[-1:]; y
        """,
        {"x": "f64[n]", "k": int},
        [(x, k) for x in LINES for k in (0, 1, -2, 7)],
    )


def test_statistics(check_lines):
    check_lines(
        """
        y = (x / 7).tolist(); statistics.mean(y), statistics.stdev(y), statistics.fmean(y)
        statistics.median(x), statistics.variance(int(v) for v in x)
        statistics.pvariance(x), statistics.pstdev(x)
        """,
        {"x": "f64[n]"},
        [(x,) for x in LINES],
    )


def test_a_copy_of_a_list_is_another_list(check_lines):
    check_lines(
        """
        y = x.tolist(); z = copy.copy(y); z.append(1.0); z[0] = 7.0; np.array(y), np.array(z)
        y = [(v, k) for v in x]; z = copy.copy(y); z.pop(); len(y), len(z)
        y = [x * v for v in x]; z = copy.deepcopy(y); z.pop(); len(y), len(z)
        y = [[k] * len(x) for _ in x]; z = copy.deepcopy(y); z[0][k] = 9; np.array(y), np.array(z)
        """,
        {"x": "f64[n]", "k": int},
        [(x, k) for x in LINES for k in (0, 2)],
    )


def writes_ahead_of_its_pairs(x):
    for i, (a, b) in enumerate(itertools.pairwise(x)):
        x[i + 1] = a + b


def test_pairs_hold_what_was_read():
    assert_matches(writes_ahead_of_its_pairs, "f64[n]", calls=[(x,) for x in LINES])


def test_lists_of_tuples_and_of_arrays(check_lines):
    check_lines(
        """
        y = [(v, i) for i, v in enumerate(x)]; y.insert(k, (x.sum(), k)); y.pop(0), y[-1]
        np.array([(v, i) for i, v in enumerate(x)][::-1])
        y = sorted((v % 3, -i) for i, v in enumerate(x)); y.reverse(); y[k], len(y)
        y = [x * i for i in range(len(x))]; np.stack(y[k::2])
        y = [(i, x[:i]) for i in range(len(x))]; y[k][0], y[k][1] * 1
        y = [x * i for i in range(len(x))]; z = np.array(y); z[k] += y[k]; z
        """,
        {"x": "f64[n]", "k": int},
        [(x, k) for x in LINES for k in (0, 1, -2, 7)],
    )


def test_lists_of_lists(check_lines):
    check_lines(
        """
        np.array([[a * b + k for a in x] for b in x])
        np.array([[v, 1.0] for v in x]), np.array([[0] * 3 for _ in x])
        np.array([list(range(i + 1)) for i in range(len(x))])
        y = [[0] * 3 for _ in x]; y[k][1] += 2.5; y[0].reverse(); np.array(y), sum(y[k]), len(y[0])
        y = [[v] * 2 for v in x]; row = y[k]; row[0] = x.sum(); np.array(y), np.array(row[:1])
        """,
        {"x": "f64[n]", "k": int},
        [(x, k) for x in LINES for k in (0, 1, -2, 7)],
    )


def test_a_table_of_lists_for_dynamic_programming():
    def common_length(a, b):
        table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
        for i, x in enumerate(a):
            for j, y in enumerate(b):
                if x == y:
                    table[i + 1][j + 1] = table[i][j] + 1
                else:
                    table[i + 1][j + 1] = max(table[i][j + 1], table[i + 1][j])
        return table[-1][-1], np.array(table)

    assert_matches(common_length, "f64[n]", "f64[m]", calls=[(a, b) for a in LINES for b in LINES])


def repeats_one_row(n):
    row = [0] * n
    return np.array([row for _ in range(n)])


def changes_a_listed_row(n):
    rows = []
    for i in range(n):
        row = [i] * n
        rows.append(row)
        row[0] = 5
    return np.array(rows)


def lengthens_a_row(n):
    rows = [[i] for i in range(n)]
    rows[0].append(1)
    return len(rows[0])


@pytest.mark.parametrize("function", [repeats_one_row, changes_a_listed_row, lengthens_a_row])
def test_rows_that_are_shared_or_changed(function):
    assert_matches(function, int, calls=[(1,), (4,)])


def test_counting_without_end():
    def halvings(x):
        for axis in itertools.count(-3):
            if axis == 0:
                break
        for steps in itertools.count(1, 2):
            x = x / 2
            if x.sum(axis) < 1:
                return steps

    assert_matches(halvings, "f64[n]", calls=[(x,) for x in LINES])


def test_integer_methods(check_lines):
    check_lines(
        """
        n.bit_length(), n.bit_count(), (n / 2).is_integer()
        pow(3, n, m)
        pow(n, -1, m)
        """,
        {"n": int, "m": int},
        [(n, m) for n in (0, 1, -6, 255, 2**61 + 5) for m in (0, 1, -7, 1000, 2**63 - 25)],
    )

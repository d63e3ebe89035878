"""What `explain` says of each source loop."""

import numpy as np

import anyshape


def loops_of(function, *specs):
    """Each line, also in the sentences, is counted from the function's first."""
    first, report = function.__code__.co_firstlineno, anyshape.explain(function, *specs)

    def relative(sentence):
        for number in range(first, first + 20):
            sentence = sentence.replace(f"line {number}", f"line +{number - first}")
        return sentence

    assert all(loop.text in str(report) and loop.outcome in str(report) for loop in report.loops)
    return {
        loop.line - first: (relative(loop.outcome), relative(loop.reason)) for loop in report.loops
    }


def test_a_nest_says_which_loop_has_the_threads_and_the_lanes():
    def column_sums(a):
        s = np.zeros(a.shape[1])
        for i in range(len(a)):
            for j in range(a.shape[1]):
                s[j] += a[i, j]
        return s

    assert loops_of(column_sums, "f64[n, m]") == {
        2: ("is vectorized inside line +3, unless sizes and strides favor that loop", ""),
        3: ("is moved outside line +2; is shared among threads and vectorized", ""),
    }


def test_a_serial_loop_names_the_two_accesses():
    def echo(a):
        for i in range(3, len(a)):
            earlier = a[i - 3]
            a[i] += earlier

    reason = "the store at line +3 writes an element that the load at line +2 touches"
    assert loops_of(echo, "f64[n]") == {1: ("runs in order", f"{reason} 3 iterations later")}


def test_a_serial_loop_names_what_it_carries():
    def smooth(x):
        s = 0.0
        for v in x:
            s = 0.9 * s + v
        while s > 1:
            s /= 2
        return s

    assert loops_of(smooth, "f64[n]") == {
        2: ("runs in order", "each iteration needs what the one before computes at line +3"),
        4: ("runs in order", "whether it goes on is known only as it runs"),
    }


def test_fused_loops_name_each_other():
    def both(x):
        s = q = 0.0
        for i in range(len(x)):
            s += x[i]
        for i in range(len(x)):
            q += x[i] * x[i]
        return s, q

    found = loops_of(both, "f64[n]")
    assert found[2][0].endswith("is fused with line +4")
    assert found[4][0].endswith("is fused with line +2")


def test_a_loop_over_whole_arrays_moves_into_the_kernel():
    def iterate(x, steps):
        for _ in range(steps):
            x = np.cos(x)
        return np.sort(x).cumsum()

    [(outcome, reason)] = loops_of(iterate, "f64[n]", "int").values()
    assert outcome.startswith("runs for each element inside a kernel") and not reason

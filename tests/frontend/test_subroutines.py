"""Library code that is compiled once and called."""

import numpy as np
import pytest

import anyshape
from anyshape import tracing
from support import assert_matches, in_all_layouts

RANDOM = np.random.default_rng(5)


def matrices(*shape):
    return RANDOM.standard_normal(shape) + shape[-1] * np.eye(shape[-1])


def once(a):
    return np.linalg.solve(a, a.T)


def often(a):
    for _ in range(2):
        a = np.linalg.inv(a) + np.linalg.solve(a.T, a) + np.linalg.inv(a[::-1, ::-1]) + a
    return a, np.linalg.solve(a, a[0])


def test_all_uses_share_one_copy_for_each_dtype():
    def count(function, spec):
        return tracing.trace(function, [spec]).text.count("func.func")

    assert count(once, "f64[n, n]") == count(often, "f64[n, n]") == 3
    assert count(lambda a: (once(a), once(a.astype("f4"))), "f64[n, n]") == 3
    assert count(lambda a: (once(a), once(a + 1j)), "f64[n, n]") == 5


@pytest.mark.parametrize("target", ["cpu", "cuda:sim"])
def test_calls_in_loops_and_at_every_layout(target):
    sizes = (1, 2, 5) if target == "cpu" else (3,)  # the simulator takes seconds for each call
    calls = in_all_layouts(*((matrices(n, n),) for n in sizes))
    calls += [(matrices(70, 70),)] * (target == "cpu")
    assert_matches(often, "f64[n, n]", calls=calls, tolerance=1e-9, target=target)


def test_an_error_names_the_line_of_its_own_call():
    def program(a, b):
        first = np.linalg.inv(a)
        return first, np.linalg.inv(b)

    compiled = anyshape.compile(program, "f64[n, n]", "f64[m, m]")
    good, bad = np.eye(2), np.ones((3, 3))
    for offset, call in [(1, (bad, good)), (2, (good, bad))]:
        with pytest.raises(np.linalg.LinAlgError) as caught:
            compiled(*call)
        text = "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
        assert f":{program.__code__.co_firstlineno + offset}" in text


def test_a_call_keeps_its_place_among_writes_and_errors():
    def program(a, log, k):
        for i in range(len(a)):
            log[i] = 1
            np.linalg.inv(a[i])  # unused, and still it raises
            a[i] += log[i + k]
        before = np.linalg.inv(a[0])
        a[0] *= 2
        return before, np.linalg.inv(a[0])

    singular = matrices(4, 3, 3)
    singular[2] = 0
    calls = [(a, np.zeros(4), k) for a in (matrices(4, 3, 3), singular) for k in (0, 2, 3)]
    assert_matches(program, "f64[k, n, n]", "f64[_]", int, calls=calls, tolerance=1e-10)


def test_a_result_is_an_array_of_its_own():
    def program(a):
        first, second = np.linalg.inv(a), np.linalg.inv(a)
        first += 1
        return first, second

    assert_matches(program, "f64[n, n]", calls=[(matrices(n, n),) for n in (0, 3)], tolerance=1e-12)


def test_stacks_of_several_blocks():
    def program(a):
        return np.linalg.inv(a), np.linalg.slogdet(a), np.linalg.cholesky(a @ a.mT)

    shapes = [(0, 2, 2), (3, 0, 0), (1, 1, 1), (5003, 3, 3), (70, 17, 17), (5, 60, 60)]
    calls = [(matrices(*shape),) for shape in shapes]
    calls += [(np.roll(matrices(999, 4, 4), 1, 1),), (matrices(5003, 3, 3),)]
    calls[-1][0][4000] = 0
    assert_matches(program, "f64[k, n, n]", calls=calls, tolerance=1e-8)


def test_a_traced_size_is_known_to_the_caller():
    text = tracing.trace(lambda a: np.linalg.inv(a) + a, ["f64[n, n]"]).text
    assert "broadcast" not in text[text.index("@main") :]


def test_transforms_on_the_simulator():
    def filtered(x):
        return np.fft.irfft(np.fft.rfft(x) / 2, x.shape[1])

    calls = [(RANDOM.random(shape),) for shape in [(0, 2), (1, 1), (3, 24), (2, 17), (1, 200)]]
    assert_matches(filtered, "f64[n, m]", calls=calls, tolerance=1e-12, target="cuda:sim")


def test_eliminations_that_swap_most_rows():
    def program(a):
        return np.linalg.solve(a, a[0]), np.linalg.slogdet(a)

    calls = [(matrices(n, n)[RANDOM.permutation(n)],) for n in (2, 7, 48, 49, 131)]
    assert_matches(program, "f64[n, n]", calls=calls, tolerance=1e-9)

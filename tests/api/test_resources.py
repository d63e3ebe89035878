"""Memory, signals, threads and forks, with real compiled code."""

import contextlib
import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anyshape
from support import assert_same, run_python


def usage(function, *arguments):
    gc.collect()
    before = anyshape.allocation_stats(reset=True)["live_bytes"]
    function(*arguments)
    stats = anyshape.allocation_stats()
    return stats | {"peak_bytes": stats["peak_bytes"] - before}


def escape(c, iterations):
    z, steps = np.zeros_like(c), np.zeros(c.shape, int)
    for _ in range(iterations):
        near = np.abs(z) < 2
        z[near] = z[near] ** 2 + c[near]
        steps += near
    return steps


def normalise(c, iterations):
    for _ in range(iterations):
        c = c[::-1] / np.abs(c).max() + c[c.real > 0].sum() * 1e-9
    return c


def test_a_fused_chain_allocates_only_its_result():
    def chain(x, y):
        return np.sqrt(x * x + y * y) * np.exp(-np.abs(x - y)) + (x > y)

    x = np.ones((300, 500), np.float32)
    for compiled in (anyshape.compile(chain, "f32[a, b]", "f32[b]"), anyshape.jit(chain)):
        stats = usage(compiled, x, x[0])
        assert (stats["total_buffers"], stats["total_bytes"]) == (1, x.nbytes)


@pytest.mark.parametrize("function", [escape, normalise])
def test_memory_does_not_grow_with_the_trip_count(function):
    compiled, c = anyshape.compile(function, "c128[n]", int), np.linspace(0.1, 0.5, 1000) + 0.1j
    few, many = usage(compiled, c, 5), usage(compiled, c, 2000)
    assert 0 < many["peak_bytes"] <= few["peak_bytes"]


def test_many_calls_leak_nothing():
    def pick(x, i):
        kept = x[x > 0]
        return {"view": x[1:], "new": kept * kept[i]}

    x = np.ones(3)
    functions = anyshape.compile(pick, "f64[n]", int), anyshape.jit(pick)

    def use(rounds):
        for function in functions:
            for i in [0, 1, 2, 3, -9] * rounds:
                with contextlib.suppress(IndexError):
                    function(x, i)
            for _ in range(rounds // 10):
                with contextlib.suppress(TypeError):
                    function(x)
        gc.collect()
        stats = anyshape.allocation_stats()
        exact = stats["live_buffers"], stats["unreleased_buffers"], sys.getrefcount(x)
        return exact, sys.getallocatedblocks()

    (exact_before, blocks_before), (exact, blocks) = use(100), use(10_000)
    assert exact == exact_before
    assert blocks - blocks_before < 500


def test_ctrl_c_stops_a_long_loop(tmp_path):
    script = """
        import os, signal, threading
        import numpy as np
        import anyshape

        def scalar(x, iterations):
            value = x[0]
            while iterations:
                value = value * 0.5 + 1
                iterations -= 1
            return value

        def masked(x, iterations):
            z = x.copy()
            for _ in range(iterations):
                near = np.abs(z) < 3
                z[near] = z[near] * 0.5 + 1
            return z[0]

        def allocating(x, iterations):
            for _ in range(iterations):
                x = x[::-1] * (0.5 * x.mean() / x.max()) + 1
            return x[0]

        signal.signal(signal.SIGINT, signal.default_int_handler)
        for function in (scalar, masked, allocating):
            compiled, x = anyshape.compile(function, "f64[n]", int), np.ones(100_000)
            try:
                threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
                compiled(x, 2**60)
            except KeyboardInterrupt:
                print(anyshape.allocation_stats()["live_buffers"], compiled(x, 1))
    """
    assert run_python(tmp_path, script).splitlines() == ["0 1.5"] * 3


def test_threads_compile_and_call_at_once():
    def weigh(x, i):
        return (x * x[i]).sum(axis=1)

    shared = anyshape.compile(weigh, "f64[_, _]", int)

    def work(number):
        x = np.random.default_rng(number).random((200 + number, 700))
        own = anyshape.compile(lambda x: x + number % 2, x)
        for i in range(40):
            assert_same(shared(own(x), i), weigh(x + number % 2, i))
            with pytest.raises(IndexError, match=f"size {200 + number}"):
                shared(x, 999)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_forked_child_calls_and_compiles(tmp_path):
    script = """
        import os, threading
        import numpy as np
        import anyshape

        def total(x):
            return np.sqrt(x).sum()

        compiled, x = anyshape.compile(total, "f64[n]"), np.ones(2_000_000)
        done = threading.Event()

        def keep_the_pool_busy():
            while not done.is_set():
                compiled(x)

        threading.Thread(target=keep_the_pool_busy).start()
        for _ in range(3):
            if (child := os.fork()) == 0:
                try:
                    same = compiled(x) == anyshape.jit(total)(x.astype("f4")) == x.size
                    os._exit(0 if same else 1)
                finally:
                    os._exit(2)
            print(os.waitpid(child, 0)[1], compiled(x) == x.size)
        done.set()
    """
    assert run_python(tmp_path, script, ANYSHAPE_THREADS="3").splitlines() == ["0 True"] * 3


def test_results_do_not_depend_on_the_number_of_threads(tmp_path):
    script = """
        import numpy as np
        import anyshape

        x = np.random.default_rng(0).standard_normal((1501, 1003), np.float32)
        sums = anyshape.jit(lambda x: (x.sum(), x.sum(axis=0), x[:100] @ x.T))(x)
        print(anyshape.thread_count(), [hash(tuple(each.ravel().tolist())) for each in sums])
    """
    one, five = (run_python(tmp_path, script, ANYSHAPE_THREADS=count) for count in "15")
    assert (one[0], five[0], one[1:]) == ("1", "5", five[1:])

"""A `jit` function's next run finds its trace in the cache, but only if that would be the same."""

import functools
import logging
import math
import types
import zipfile
import zlib

import numpy as np
import pytest
from api.test_staleness import CHANGES, X

import anyshape
from anyshape import tracing
from support import assert_same, run_python


@pytest.fixture
def traces(monkeypatch, empty_cache):
    """Grows by one each time that the tracer runs."""
    made, trace = [], tracing.trace_parameters
    monkeypatch.setattr(
        tracing, "trace_parameters", lambda *a, **k: made.append(a) or trace(*a, **k)
    )
    return made


PROGRAM = """
    import logging, sys
    import numpy as np
    import anyshape

    class Walker:
        def __init__(self, seed):
            self.at, self.steps, self.rng = np.zeros(4), 0, np.random.default_rng(seed)

        @anyshape.jit
        def walk(self, count, axis):
            visited = []
            for _ in range(count):
                self.at += GAIN * self.rng.normal(size=len(self.at))
                self.steps += 1
                visited.append(self.at.sum(axis=axis))
            print(f"{self.steps} steps")
            return visited

    GAIN = %s
    print(np.round(Walker(%d).walk(3, 0), 9))
    print(any(name.startswith(("mlir", "anyshape.frontend.python")) for name in sys.modules))
"""


def test_the_next_run_loads_no_compiler(tmp_path, empty_cache):
    for gain, seed, is_traced in [(2.0, 4, True), (2.0, 7, False), (3.0, 7, True)]:
        *got, loaded = run_python(tmp_path, PROGRAM % (gain, seed)).splitlines()
        want = run_python(tmp_path, PROGRAM % (gain, seed), ANYSHAPE_DISABLE="1").splitlines()
        assert (got, loaded) == (want[:-1], str(is_traced))


@pytest.mark.parametrize("scenario", CHANGES)
def test_a_change_before_the_first_call_is_noticed(scenario):
    function, _ = scenario()
    anyshape.jit(function)(X)
    for is_edited in (False, True):
        function, edit = scenario()
        if is_edited:
            function(X)
            edit()
        assert_same(anyshape.jit(function)(X), function(X))


def scaled(by, shift):
    return lambda x: x * by + shift


def test_a_closure_reads_its_own_arrays(traces):
    for first in (1.0, 5.0):
        shift = np.arange(3.0) + first
        compiled = anyshape.jit(scaled(2.0, shift))
        assert_same(compiled(X), X * 2 + shift)
        shift += 1
        assert_same(compiled(X), X * 2 + shift)
    assert len(traces) == 1


@pytest.mark.parametrize(
    "values",
    [(0.0, -0.0), (1, True), (1, 1.0), (np.float32(0.1), np.float64(0.1)), (2**70, 2**70 + 2**40)],
)
def test_constants_that_are_alike_are_told_apart(values):
    for by in values:
        for x in (X, X > 0) if by < 2 else (X,):
            got, want = anyshape.jit(scaled(by, by))(x), scaled(by, by)(x)
            assert (got.dtype, got.tobytes()) == (want.dtype, want.tobytes())


def test_objects_that_are_shared_are_told_from_equal_ones():
    def compared(first, second):
        return lambda x: x + (first is second)

    one, other = types.SimpleNamespace(a=1), types.SimpleNamespace(a=1)
    assert_same(anyshape.jit(compared(one, one))(X), X + 1)
    assert_same(anyshape.jit(compared(one, other))(X), X)


def test_a_stored_trace_goes_stale_like_a_new_one(traces):
    def made():
        settings = types.SimpleNamespace(steps=[1.0])
        return settings, anyshape.jit(lambda x: x * sum(settings.steps))

    made()[1](X)
    settings, compiled = made()
    assert_same(compiled(X), X)
    assert len(traces) == 1
    settings.steps.append(2.0)
    assert_same(compiled(X), X * 3)


def test_what_the_libraries_read_of_themselves_does_not_keep_a_trace_from_being_stored(traces):
    stats = pytest.importorskip("scipy.stats")

    def function(x):
        line = np.polynomial.Polynomial([1.0, 2.0])
        return stats.norm.pdf(line(x.cumsum())) + np.ogrid[: len(x)]

    for _ in range(2):
        assert_same(anyshape.jit(function)(X), function(X))
    assert len(traces) == 1


def test_an_argument_that_is_a_constant_is_part_of_the_key(traces):
    table = np.arange(6.0).reshape(2, 3)
    for axis in (0, 1, 0, 1):
        assert_same(anyshape.jit(lambda x, axis: x.sum(axis=axis))(table, axis), table.sum(axis))
    assert len(traces) == 3  # the first only finds out that `axis` is needed


@pytest.mark.parametrize(
    ("owner", "name", "value"), [(math, "tau", 1.0), (np, "sin", np.cos), (np, "sin", lambda x: -x)]
)
def test_a_patched_library_is_noticed(monkeypatch, owner, name, value):
    def function(x):
        return np.sin(x) * math.tau

    anyshape.jit(function)(X)
    monkeypatch.setattr(owner, name, value)
    got, want = anyshape.jit(function)(X), function(X)
    monkeypatch.undo()
    assert_same(got, want)


def test_host_calls_reach_this_run_s_objects(traces, caplog):
    def made(log):
        seen = []
        note = anyshape.host(functools.partial(list.append, seen))

        def function(x):
            note(x.sum())
            log.warning("%d elements", len(x))
            return x + np.random.rand()

        return seen, anyshape.jit(function)

    for name in ("first", "first", "second"):
        seen, compiled = made(logging.getLogger(name))
        np.random.seed(1)
        assert_same(compiled(X), X + np.random.RandomState(1).rand())
        assert (seen, caplog.records[-1].name) == ([3.0], name)
    assert len(traces) == 2


def test_a_host_function_that_changes_a_constant_is_still_refused(traces):
    def made():
        settings = types.SimpleNamespace(mode="a")
        edit = anyshape.host(functools.partial(setattr, settings, "mode", "b"))
        return anyshape.jit(lambda x: (edit(), x * len(settings.mode))[1])

    for _ in range(2):
        with pytest.raises(anyshape.UnsupportedError, match="has changed `mode`"):
            made()(X)
    assert len(traces) == 1


def test_an_error_is_of_this_run_s_class(traces):
    def made():
        class Negative(ValueError):
            pass

        def function(x):
            if x[0] < 1:
                raise Negative("too low")
            return x

        return Negative, anyshape.jit(function)

    for _ in range(2):
        kind, compiled = made()
        with pytest.raises(kind, match="too low"):
            compiled(X)
    assert len(traces) == 1


@pytest.mark.parametrize(
    "function",
    [lambda x: x + len(next(iter({"a", "bc", "def"}))), lambda x: x + hash("a") % 5],
)
def test_what_depends_on_hashes_is_not_stored(function, empty_cache):
    assert_same(anyshape.jit(function)(X), function(X))
    assert not list(empty_cache.glob("*.trace"))


def test_a_function_that_reaches_much_is_traced_each_time(traces):
    table = {k: float(k) for k in range(100_000)}
    for _ in range(2):
        assert_same(anyshape.jit(lambda x: x * table[7])(X), X * 7)
    assert len(traces) == 2


def test_a_damaged_file_is_replaced(traces, empty_cache):
    anyshape.jit(scaled(2.0, 1.0))(X)
    (file,) = empty_cache.glob("*.trace")
    whole = file.read_bytes()
    with zipfile.ZipFile(file) as archive:
        middle = whole.index(archive.read("program.pickle.zlib")) + 100
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for count, data in enumerate([b"", whole[:-40], flipped], 2):
        file.write_bytes(data)
        for _ in range(2):
            assert_same(anyshape.jit(scaled(2.0, 1.0))(X), X * 2 + 1)
        assert len(traces) == count


def test_the_file_holds_no_data_of_the_user_s(empty_cache):
    settings = types.SimpleNamespace(gain=np.full(3, 1234.5678), password="not-for-the-file")
    anyshape.jit(lambda x: x * settings.gain)(X)
    (file,) = empty_cache.glob("*.trace")
    with zipfile.ZipFile(file) as archive:
        data = file.read_bytes() + zlib.decompress(archive.read("program.pickle.zlib"))
    assert b"not-for-the-file" not in data
    assert settings.gain[:1].tobytes() not in data


def test_clearing_the_cache_removes_traces(tmp_path, empty_cache):
    anyshape.jit(scaled(2.0, 1.0))(X)
    run_python(tmp_path, "from anyshape.cli import main; main(['cache', 'clear'])")
    assert not list(empty_cache.iterdir())

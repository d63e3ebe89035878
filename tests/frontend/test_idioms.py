"""What published scientific code does beside arithmetic: flags, text, iterators and solvers."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import anyshape
from support import assert_matches, assert_script_matches

SPECS = {"a": "f64[3, 4]", "v": "f64[n]", "k": int}
DRAW = np.random.default_rng(0)
CALLS = [(DRAW.normal(size=(3, 4)), DRAW.normal(size=n).round(), k) for n, k in ((9, 2), (0, -41))]


def test_tuples_text_and_iterators(check_lines):
    check_lines(
        """
        t = tuple(x for x in v if x > 0); t, t[1:] + (1,), isinstance(t, tuple), 1 in t, t == (1,)
        t, _ = zip(*[(x, 1) for x in v]); type(t) is tuple, t[-1], np.array(t), t.count(0)
        g = (x for x in v if x); next(g) + next(g), list(zip(map(abs, v), filter(None, v)))
        s = "GATTACA" * 6; s[k], s[k] == "TAG"[k % 3], sum(k for c in s if c in "GC")
        g = itertools.groupby(v); _, p = next(g); _, q = next(g); list(p), list(q)
        [float(x) for x in np.nditer(a.T)], v.__len__(), np.ma.is_masked(v), k == np
        w = np.nditer(a, ["multi_index"], ["readwrite"]); w.iternext(); w[0] = k; w.multi_index
        p, q = itertools.tee(v); next(q, None), [x - y for x, y in zip(p, q)]
        np.array((0.5,) * k + (1,)), "k" in globals(), globals()["np"].pi, [1] - [k] if k < 0 else 0
        b = v + 1; b.setflags(write=False); b.flags.writeable, b.fill(0) if k < 0 else 0
        """,
        SPECS,
        CALLS,
    )


def test_sparse_systems(check_lines):
    check_lines(
        """
        m = sparse.spdiags(a, [0, 1, -2], 4, 4); m @ a[0], sparse.linalg.spsolve(m, a[1])
        m = sparse.lil_matrix((3, 3)); m.setdiag(a[0], 1); m[0, :] = k; m[-1, 1] += 1; m.toarray()
        """,
        SPECS,
        CALLS,
        tolerance=1e-8,
    )


@pytest.mark.thorough
def test_other_solvers_and_older_transforms(check_lines):
    check_lines(
        """
        m = sparse.csc_array(a[:, :3]); sparse.linalg.inv(m).toarray()
        m = sparse.csc_array(a.T[1:]); sparse.linalg.factorized(m)(a), sparse.linalg.splu(m).shape
        [f((1, 2)).shape for f in (sparse.lil_array, sparse.dok_matrix, sparse.dok_array)]
        fftpack.ifft(fftpack.fft(a[0], 3)), fftpack.idct(fftpack.dct(a[0]))
        fftpack.ifft2(fftpack.fft2(a), (2, 2)), fftpack.ifftn(fftpack.fftn(a, axes=[0]))
        fftpack.idst(fftpack.dst(a, 1), 3), fftpack.idct(a, norm="ortho")
        """,
        SPECS,
        CALLS,
        tolerance=1e-8,
    )


def test_a_matrix_that_is_wide_or_singular_goes_to_superlu():
    def script(jit):
        @jit
        def solve(matrix, b):
            try:
                return scipy.sparse.linalg.splu(matrix.tocsc()).solve(b)
            except RuntimeError:
                return matrix @ b

        made = [([4.0, 1], [0, 1]), ([4.0, 1], [0, 150]), ([1.0, 1], [1, 2])]
        bands = [scipy.sparse.diags_array(v, offsets=at, shape=(200, 200)) for v, at in made]
        return [solve(each, np.arange(200.0)) for each in bands]

    assert_script_matches(script, tolerance=1e-9)


def test_a_numpy_scalar_is_no_array():
    def script(jit):
        @jit
        def advance(start):
            time = start
            time += 1
            return time - start, isinstance(start, float), np.isscalar(start)

        return [advance(each) for each in (np.array(1.0), np.float64(1), np.array(2.0))]

    assert_script_matches(script, traces=2)


@dataclass
class Settings:
    is_shown: bool = False
    last: object = None


def test_what_a_flag_turns_off_need_not_compile():
    @anyshape.jit
    def total(v, settings, debug=0, scale=1):
        if debug > 1:
            np.save("never", v)
        if not vars(settings)["is_shown"]:
            return v.sum() * scale
        return np.save("never", v)

    assert [total(np.ones(2), Settings(), 0, scale) for scale in (1, 2)] == [2, 4]
    assert total.trace_count == 1
    for arguments in ((Settings(True),), (Settings(), 2)):
        with pytest.raises(anyshape.UnsupportedError, match=r"np\.save"):
            total(np.ones(2), *arguments)


@functools.cache
def weights(count):
    found = np.arange(count) + 0.5
    found.flags.writeable = False
    return found


def test_values_that_exist_on_some_paths():
    def script(jit):
        @jit
        def run(v, settings):
            answer = anyshape.host(len)(v) if v[0] > 0 else None
            rows = v if v[1] > 0 else v[None]
            rows = rows[None] if rows.ndim == 1 else rows
            for key, _ in itertools.groupby(v, lambda x: print(x) or x > 0):
                settings.last = weights(len(v))[1] * key
                if not key:
                    break
            return answer is None, rows[0, 1]

        given = ([1.0, 2, -3, 4], [-1.0, -2])
        every = [Settings(last=blank) for blank in [np.array([None])] * 2]
        return [(run(np.array(v), s), s.last) for v, s in zip(given, every, strict=True)]

    assert_script_matches(script)


class Model:
    def __init__(self, rate):
        self.rate, self.rule = rate, self.decay
        self.rates = self.history = []

    def decay(self, x):
        self.rate /= 2
        self.rates.append(self.rate)
        return x * self.rate


class Result(dict):
    __getattr__ = dict.get


def test_an_object_may_hold_its_own_method_and_one_list_twice():
    def script(jit):
        step = jit(lambda model, x: Result(x=model.rule(x), last=model.history[-1]))
        return [(type(r), r.x, r.last) for r in (step(Model(rate), 3.0) for rate in (1.0, 4.0))]

    assert_script_matches(script)


def test_a_numpy_scalar_as_an_example_is_not_changed_in_place():
    def elapsed(start, x):
        now = start
        now += 1
        return (now - start) * x, start

    assert_matches(elapsed, np.float32(0), "f64[n]", calls=[(np.float32(3), np.ones(2))])

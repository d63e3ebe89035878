"""Large products go to cuBLASLt, here the simulator's stand-in, in every layout that it takes."""

import numpy as np
import pytest

import anyshape
from anyshape.runtime import _native
from support import assert_behaves_like

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _installed(monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CUBLASLT", "1")


def whole(*shape, dtype="f4"):
    return rng.integers(-2, 3, shape).astype(dtype)


def taken(exe, function, *arguments):
    """Checks a call, and gives its launches and how many of them were the library's."""
    assert_behaves_like(exe, function, [arguments], tolerance=1e-300)
    before = _native.device_activity()
    exe(*arguments)
    launches, _, _, products = np.subtract(_native.device_activity(), before)
    return launches, products


def matmul(a, b):
    return a @ b


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_every_layout_of_two_matrices(dtype):
    exe = anyshape.compile(matmul, f"{dtype}[m, k]", f"{dtype}[k, n]", target="cuda:sim")
    a, b, long = whole(67, 93, dtype=dtype), whole(93, 91, dtype=dtype), whole(1 << 19, dtype=dtype)
    pairs = [(a.copy(first), b.copy(second)) for first in "CF" for second in "CF"]
    pairs += [(a[1:, 1:], b[1:, 1:]), (np.repeat(a, 2, 0)[::2], b)]
    pairs += [(long[None], long[:, None] > 1), (long[:, None], a[:1, :1]), (a[:1, :1], long[None])]
    pairs += [(long.reshape(-1, 64), b[:64, :1]), (a[:1, :64], long.reshape(64, -1))]
    for left, right in pairs:
        assert taken(exe, matmul, left, right.astype(dtype, copy=False)) == (1, 1)
    pairs = [(a[::-1], b), (a, np.repeat(b, 2, 1)[:, ::2]), (np.broadcast_to(a[0], a.shape), b)]
    for left, right in [*pairs, (a[:60], b), (a[:, :0], b[:0])]:
        assert taken(exe, matmul, left, right) == (1, 0)
    assert taken(exe, matmul, a[:0], b) == (0, 0)


def test_stacks():
    exe = anyshape.compile(matmul, "f32[_, _, m, k]", "f32[_, _, k, n]", target="cuda:sim")
    a, b = whole(2, 3, 45, 47), whole(2, 3, 47, 43)
    pairs = [(a, b), (a, b[:1, :1]), (a[:1, :1], b), (a, b[:, :1]), (a[..., 1:, :], b[:1, :1])]
    pairs += [(a.reshape(6, 45, 1, 47), b[:1, :1]), (a.mT.copy().mT, b.mT.copy().mT)]
    for left, right in pairs:
        assert taken(exe, matmul, left, right) == (1, 1)
    for left, right in [(a, b[:1]), (a[::-1, ::-1], b), (a, b[:, ::-1])]:
        assert taken(exe, matmul, left, right) == (1, 0)


def test_a_product_that_the_library_refuses_gets_our_kernel():
    def summed(a, b):
        return a @ b + 1

    # The matrices share their right factor, but their rows are not evenly spaced.
    a, b = whole(65_536, 3, 32)[:, :2], whole(32, 1)
    exe = anyshape.compile(summed, "f32[s, 2, 32]", "f32[32, n]", target="cuda:sim")
    assert taken(exe, summed, a[:65_535], b) == (2, 1)
    assert taken(exe, summed, a, b) == (1, 0)


def test_epilogues_and_targets():
    def layers(x, w, v, out):
        np.matmul(x, w, out=out.T)
        hidden = x + 1
        return np.maximum(hidden @ w + w[0], 0).T, hidden @ v, (x @ v).astype("f2"), (w.T @ w)[1:]

    specs = "f32[m, k]", "f32[k, n]", "f32[k, n]", "f32[n, m]"
    exe = anyshape.compile(layers, *specs, target="cuda:sim")
    x, (w, v) = whole(70, 90), whole(2, 90, 91)
    assert taken(exe, layers, x, w, v, whole(91, 70))[1] == 5
    assert taken(exe, layers, x, w, v[::-1], whole(91, 140)[:, ::2])[1] > 0
    assert taken(exe, layers, x[:3], w[:, :5], v[:, :5], whole(5, 3))[1] == 0


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_no_precision_is_given_up(dtype):
    """The stand-in would round to TF32, and keep partial sums in `f16`, if it were allowed to."""
    exe = anyshape.compile(matmul, f"{dtype}[m, k]", f"{dtype}[k, n]", target="cuda:sim")
    a = rng.random((90, 90)).astype(dtype)
    assert taken(exe, matmul, a, np.eye(90, dtype=dtype)) == (1, 1)
    terms = np.tile(np.r_[2048, 1, np.zeros(87), -2048], (90, 1)).astype(dtype)
    np.testing.assert_array_equal(exe(terms, np.ones_like(a)), 1)


def test_the_host_and_a_profile_see_the_library_as_a_kernel():
    def powers(x):
        y = x + 1
        for i in range(1, len(y)):
            y[i, 0] = y[i - 1, 0] % 3 + 1
        z = y @ y
        for i in range(1, len(z)):
            z[i, 0] += z[i - 1, 1] * z[i - 1, 0] % 2
        return z

    exe, x = anyshape.compile(powers, "f64[n, n]", target="cuda:sim"), whole(81, 81, dtype="f8")
    assert taken(exe, powers, x) == (2, 1)
    assert [each.runs for each in exe.profile(x).kernels if "matmul" in each.text] == [1]


@pytest.mark.parametrize("setting", ["", "0"])
def test_without_the_library_our_tiles_run(monkeypatch, setting):
    monkeypatch.setenv("ANYSHAPE_CUBLASLT", setting)
    exe = anyshape.compile(matmul, "float32[m, k]", "float32[k, n]", target="cuda:sim")
    assert taken(exe, matmul, *whole(2, 81, 81)) == (1, 0)
    monkeypatch.setenv("ANYSHAPE_CUBLASLT", "yes")
    with pytest.raises(anyshape.Error, match="ANYSHAPE_CUBLASLT must be 0 or 1"):
        anyshape.load(exe.artifact.to_bytes())

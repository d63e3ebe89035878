"""Matmuls that sum in a wider dtype than their factors', and their epilogues on the GPU."""

import re

import numpy as np
import pytest

import anyshape
from support import assert_matches, layouts

from .test_gpu import check  # noqa: F401
from .text import after

SIZES = [(1, 1, 1), (0, 3, 2), (3, 0, 2), (2, 9, 40), (130, 37, 65), (17, 300, 140)]


def factors(left, right, sizes=SIZES):
    draw = np.random.default_rng(0)

    def matrix(dtype, *shape):
        limits = np.iinfo(dtype) if np.dtype(dtype).kind in "iu" else None
        low, high = (limits.min, limits.max + 1) if limits else (-3, 4)
        return draw.integers(low, high, shape).astype(dtype)

    return [(matrix(left, m, k), matrix(right, k, n)) for m, k, n in sizes]


def of_bytes(a, b):
    wide = a.astype(np.int32) @ b.astype(np.int32)
    return a @ b, wide, np.matmul(a[None], b, dtype=np.int32) - 1, np.tensordot(b, a, (0, 1))


@pytest.mark.parametrize(
    ("left", "right"), [("int8", "int8"), ("uint8", "int8"), ("uint8", "uint8")]
)
def test_bytes_are_summed_exactly(left, right):
    calls = factors(left, right)
    calls += [(a, calls[-1][1]) for a in layouts(calls[-1][0])]
    greatest = (np.full((3, 40_000), np.iinfo(dtype).max, dtype) for dtype in (left, right))
    calls.append((next(greatest), next(greatest).T))  # whose sums wrap in i32, if unsigned
    assert_matches(of_bytes, f"{left}[m, k]", f"{right}[k, n]", calls=calls)


def test_bytes_are_summed_exactly_on_the_gpu(check):  # noqa: F811
    check(of_bytes, "u8[m, k]", "i8[k, n]", calls=factors("uint8", "int8"))


@pytest.mark.parametrize(("depth", "floats"), [(258, "f32"), (259, "f64"), ("k", "f32 f64")])
def test_bytes_go_through_the_narrowest_float_that_is_exact(depth, floats):
    def product(a, b):
        return np.matmul(a, b, dtype=np.int32)

    specs, lengths = (f"u8[m, {depth}]", f"u8[{depth}, n]"), (258, 259) if depth == "k" else [depth]
    calls = [(np.full((3, k), 255, np.uint8), np.full((k, 5), 255, np.uint8)) for k in lengths]
    assert_matches(product, *specs, calls=calls)
    text = anyshape.explain(product, *specs).stages["widen-factors"]
    assert re.findall(r"ash.matmul.*x(\w+)>", text) == floats.split()


def test_a_broadcast_factor_is_widened_once():
    exe = anyshape.compile(lambda a, b: a @ b, "f16[s, m, k]", "f16[k, n]")
    a, b = np.ones((200, 1, 100), np.float16), np.ones((100, 100), np.float16)
    before = anyshape.allocation_stats(reset=True)["live_bytes"]
    assert np.array_equal(exe(a, b), a @ b)
    assert anyshape.allocation_stats()["peak_bytes"] - before < 20 * b.nbytes


def layer(x, w, bias, residual):
    return (np.maximum(x @ w + bias, 0) / x.max(initial=1) + residual).T


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_an_epilogue_runs_as_the_tile_is_stored(check, dtype):  # noqa: F811
    calls = [(x, w, w.sum(0), (x @ w)[::-1]) for x, w in factors(dtype, dtype)]
    specs = [f"{dtype}[{sizes}]" for sizes in ("m, k", "k, n", "n", "m, n")]
    report = check(layer, *specs, calls=calls)
    texts = [kernel.text for kernel in report.kernels]
    assert texts == ["maximum.reduce", "matmul, add, maximum, divide"]


def test_halves_that_are_widened_first_still_go_to_the_tensor_cores(check):  # noqa: F811
    def wide(a, b):
        return a.astype(np.float32) @ b.astype(np.float32) + 0.001

    report = check(wide, "f16[m, k]", "f16[k, n]", calls=factors("float16", "float16"))
    assert "mma.sync" in report.stages["ptx"]


def test_what_cannot_be_an_epilogue_runs_apart(check):  # noqa: F811
    def uses(x, w):
        twice, early = x @ w, x @ w.T
        x += 1
        w[...] = w @ w
        single = x[:1, :1] @ w[:1, :1] + 1
        return twice * twice[::-1], early + 1, (x @ w)[1:] * 2, (x @ x.T).sum(1), single

    calls = factors("float32", "float32", [(1, 1, 1), (9, 5, 5), (140, 33, 33)])
    check(uses, "f32[m, k]", "f32[k, k]", calls=calls)
    calls = factors("float32", "float32", [(1, 7, 1)])
    check(lambda a, b: a @ b + 1, "f32[1, k]", "f32[k, 1]", calls=calls)


@pytest.mark.parametrize(
    ("target", "expected"), [("cpu", "gemm kernel(exp)"), ("cuda", "kernel(dot exp)")]
)
def test_fuse_makes_an_epilogue_only_where_the_matmul_is_generated(target, expected):
    body = """
      %x = "ash.read"(%a, %n, %n) : (!rm, i64, i64) -> !m
      %p = "ash.matmul"(%x, %x) : (!m, !m) -> !m
      %e = "ash.exp"(%p) : (!m) -> !m
      %r = "ash.to_buffer"(%e) : (!m) -> !rm
      "ash.output"(%r) {word = 1} : (!rm) -> ()
    """
    assert after("fuse", "%a: !rm, %n: i64", body, "gemm dot exp", target=target) == expected

"""Attention, products with one left factor and reshapes, each in as few launches as promised."""

import numpy as np
import pytest

import anyshape
from support import assert_behaves_like, assert_matches
from support.onnx_models import assert_agrees, normal, parse, session

rng = np.random.default_rng(0)


def draw(*shape, dtype="f4"):
    return rng.standard_normal(shape).astype(dtype)


def softmax(scores, floor=-np.inf):
    terms = np.exp(scores - scores.max(-1, keepdims=True, initial=floor))
    return terms / terms.sum(-1, keepdims=True)


def attend(q, k, v):
    return softmax(q @ k.mT / 4) @ v


def factors(batch, queries, keys, depth, columns, dtype="f4"):
    shapes = (queries, depth), (keys, depth), (keys, columns)
    return tuple(draw(batch, *shape, dtype=dtype) for shape in shapes)


def launches(exe, *arguments):
    return exe.profile(*arguments).launches


SIZES = [(0, 2, 2, 2, 2), (1, 0, 2, 2, 2), (1, 2, 0, 2, 2), (1, 2, 2, 0, 2), (1, 2, 2, 2, 0)]
SIZES += [(1, 1, 1, 1, 1), (2, 67, 131, 19, 5), (1, 3, 64, 35, 129), (1, 2, 3, 2, 257)]


@pytest.mark.parametrize(("dtype", "tolerance"), [("f2", 1e-2), ("f4", 1e-5), ("f8", 1e-12)])
def test_attention_at_every_size_and_layout(dtype, tolerance):
    calls = [factors(*size, dtype) for size in SIZES]
    q, k, v = factors(2, 5, 70, 9, 7, dtype)
    calls += [tuple(map(np.asfortranarray, (q, k, v))), (q[:1], k[::-1, ::-2], v[:1, ::2, ::-1])]
    calls += [(q[:1], k[:1], v), (q, k[:1], v[:1])]
    specs = [f"{np.dtype(dtype)}[_, _, _]"] * 3
    exe = assert_matches(attend, *specs, calls=calls, target="cuda:sim", tolerance=tolerance)
    assert [launches(exe, *factors(1, 2, 3, 2, n, dtype)) for n in (256, 257)] == [1, 3]


def test_attention_stores_no_scores():
    exe = anyshape.compile(attend, *["f32[n, 8]"] * 3, target="cuda:sim")
    anyshape.allocation_stats(reset=True)
    exe(*draw(3, 200, 8))
    assert anyshape.allocation_stats()["total_bytes"] == 200 * 8 * 4


def test_masks_and_scores_that_are_not_finite():
    def masked(q, k, v, bias, floor):
        is_seen = np.tri(len(q), len(k), 90, bool)
        return np.tanh(softmax(np.where(is_seen, q @ k.T, -np.inf) + bias, floor) @ v).T + 1

    q, k, v = (each[0] for each in factors(1, 9, 150, 4, 3))
    bias = 30 * draw(9, 150)
    bias[0], bias[1, :70], bias[2, 60:], bias[3] = -np.inf, -np.inf, -np.inf, -3e38
    bias[4, 80], bias[5, 3], bias[6, 149] = np.inf, np.nan, np.inf
    spoilt = v.copy()
    spoilt[140, 0], spoilt[141, 1] = np.nan, np.inf  # which no query sees
    calls = [(q, k, v, bias, floor) for floor in (-np.inf, -1e30, 90.0, np.inf, np.nan)]
    calls += [(q, k, spoilt, bias, -np.inf), (q, k, v, bias[1:2], 0.0), (q[:1], k, v, bias, 0.0)]
    specs = "f32[_, 4]", "f32[m, 4]", "f32[m, 3]", "f32[_, _]", float
    exe = assert_matches(masked, *specs, calls=calls, target="cuda:sim", tolerance=1e-5)
    assert launches(exe, *calls[0]) == 1


def test_a_floor_far_above_the_scores_leaves_halves_their_precision():
    def halved(q, k, v):
        return softmax(q @ k.T - 30, 0).astype("f2") @ v

    q, k, v = (each[0] for each in factors(1, 3, 70, 4, 5))
    specs, calls = ("f32[n, 4]", "f32[m, 4]", "f16[m, 5]"), [(q, k, v.astype("f2"))]
    exe = assert_matches(halved, *specs, calls=calls, target="cuda:sim", tolerance=1e-2)
    assert launches(exe, *calls[0]) == 1


def test_scores_in_a_wider_dtype_than_their_factors():
    def scaled(q, k, v):
        return softmax(q @ k.mT / np.sqrt(q.shape[-1])) @ v

    specs = "f32[b, n, 5]", "f32[b, m, 5]", "f64[b, m, 70]"
    q, k, v = factors(1, 33, 35, 5, 70)
    calls = [(q, k, v.astype(float))]
    exe = assert_matches(scaled, *specs, calls=calls, target="cuda:sim", tolerance=1e-5)
    assert launches(exe, *calls[0]) == 1


@pytest.mark.parametrize("keys", [3, 80])
def test_grouped_queries_of_a_model(keys):
    model = parse(
        """g (float[b, 4, n, 8] q, float[b, 2, m, 8] k, float[b, 2, m, 8] v, float[n, m] mask)
            => (float[b, 4, n, 8] y) {
            y = Attention<is_causal = 1, softcap = 5.0>(q, k, v, mask)
        }""",
        opset=23,
    )
    inputs = {"q": normal(2, 4, keys, 8), "mask": normal(keys, keys)}
    inputs |= {"k": normal(2, 2, keys, 8, seed=1), "v": normal(2, 2, keys, 8, seed=2)}
    exe = anyshape.compile_model(model, target="cuda:sim")
    assert_agrees(exe, session(model), inputs)
    texts = [kernel.text for kernel in exe.profile(**inputs).kernels if "matmul" in kernel.text]
    assert ["attention" in text for text in texts] == [True]


def test_a_models_softmax_of_halves():
    model = parse(
        """g (float16[n, 8] q, float16[8, m] k, float16[m, 8] v) => (float16[n, 8] y) {
            scores = MatMul(q, k)
            shares = Softmax(scores)
            y = MatMul(shares, v)
        }"""
    )
    inputs = [draw(*shape, dtype="f2") for shape in [(5, 8), (8, 131), (131, 8)]]
    profile = anyshape.compile_model(model, target="cuda:sim").profile(*inputs)
    q, k, v = (each.astype(float) for each in inputs)
    np.testing.assert_allclose(profile.result["y"], softmax(q @ k) @ v, atol=2e-2)
    assert profile.launches == 1


@pytest.mark.parametrize("groups", [2, 4])
def test_a_convolution_of_halves_sums_in_f32(groups):
    model = parse(
        f"""g (float16[b, 4, h, w] x, float16[4, {4 // groups}, 3, 3] taps, float16[4] bias)
            => (float16[b, 4, h, w] y) {{
            y = Conv<pads = [1, 1, 1, 1], group = {groups}>(x, taps, bias)
        }}"""
    )
    x, taps = np.ones((2, 4, 5, 9), "f2"), np.ones((4, 4 // groups, 3, 3), "f2")
    taps[:, 0, 0, 1], taps[:, -1, 2, 1] = 4096, -4096  # beside which `f16` would lose the others
    exe = anyshape.compile_model(model, target="cuda:sim")
    found = exe(x, taps, np.ones(4, "f2"))["y"]
    np.testing.assert_array_equal(found[..., 1:-1, 1:-1], 9 * 4 // groups - 2 + 1)
    if groups < 4:  # or else it is no product
        assert b"mma.sync" in anyshape.compile_model(model, target="cuda").artifact.library


def test_what_only_resembles_attention_keeps_its_kernels():
    def lookalikes(q, k, v):
        kept, other = softmax(q @ k.T), q @ k.T * 2
        uneven = np.exp(other - (other / 2).max(1, keepdims=True))
        early, scores = softmax(q @ k.T * 3), q @ k.T * 4
        k += 1
        return (
            (kept @ v, kept),
            uneven / uneven.sum(1, keepdims=True) @ v,
            early @ v,
            softmax(scores)[:, 1:] @ v[1:],
            softmax(q @ k.T).T @ v,
            softmax(v @ k.T)[::-1] @ v,
            softmax((v @ q.T).T) @ v,
            softmax(q @ v.T).astype("f2").astype("f4") @ v,
        )

    calls = [tuple(draw(3, 7, 4) / 2)]
    assert_matches(lookalikes, *["f32[n, 4]"] * 3, calls=calls, target="cuda:sim", tolerance=1e-5)


def test_products_of_one_left_factor_share_a_launch():
    def projections(x, a, b, c, bias):
        return x @ a + bias, np.maximum(x @ b, 0), x @ c

    def chained(x, a, b, c, bias):
        first = x @ a
        x[0] = 0
        second = x @ b
        return first, second, x @ c * second

    def call(batch, rows, depth, columns):
        a, b, c = np.round(draw(3, batch, depth, columns))
        return np.round(draw(batch, rows, depth)), a[0], b[0].copy("F"), c, draw(columns)

    specs = "f32[b, n, k]", "f32[k, m]", "f32[k, m]", "f32[b, k, m]", "f32[m]"
    calls = [call(1, 0, 2, 2), call(1, 2, 0, 2), call(1, 1, 1, 1), call(2, 70, 9, 131)]
    exe = assert_matches(projections, *specs, calls=calls, target="cuda:sim")
    assert launches(exe, *calls[-1]) == 1
    assert_matches(chained, *specs, calls=[call(2, 3, 4, 5)], target="cuda:sim")


def test_a_reshape_that_only_kernels_read_needs_no_copy():
    def merged(x, w):
        return (x @ x).transpose(1, 0, 2).reshape(x.shape[1], 6) @ w

    def written_later(x, w):
        y = x @ x
        z = y.transpose(1, 0, 2).reshape(x.shape[1], 6)
        y += 1
        return z @ w, (x + 1).transpose(1, 0, 2).reshape(x.shape[1], 2, 3)

    specs, calls = ("f32[2, 3, 3]", "f32[6, n]"), [(draw(2, 3, 3), draw(6, 5))]
    exe = anyshape.compile(merged, *specs, target="cuda:sim")
    assert_behaves_like(exe, merged, calls)
    assert launches(exe, *calls[0]) == 2
    assert_matches(written_later, *specs, calls=calls, target="cuda:sim")

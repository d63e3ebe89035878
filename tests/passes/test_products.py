import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import anyshape
from anyshape.frontend import memory, tensors
from anyshape.frontend.operands import tensor
from anyshape.frontend.registry import FUNCTIONS, Entry
from support import assert_matches, assert_same, in_all_layouts, layouts


def over_three_axes(a, b):
    return np.einsum("imabc,iabcn->imn", a, b)


def _traced(a, b):
    return memory.to_buffer(tensors.matmul(tensor(a), tensor(b), depth=3))


def convolution(image, weights):
    windows = sliding_window_view(image, (2, 3), axis=(0, 1)).transpose(0, 1, 3, 4, 2)
    return over_three_axes(windows, np.broadcast_to(weights, (len(windows), *weights.shape)))


@pytest.mark.parametrize("target", ["cpu", "cuda:sim"])
def test_a_product_sums_over_several_axes(target, monkeypatch):
    monkeypatch.setitem(FUNCTIONS, over_three_axes, Entry("product", _traced))
    random = np.random.default_rng(0)
    exe = anyshape.compile(convolution, "f32[h, w, c]", "f32[2, 3, c, n]", target=target)
    for h, w, c, n in [(2, 3, 1, 1), (9, 12, 5, 19), (4, 4, 0, 3), (3, 5, 2, 0)]:
        weights = random.random((2, 3, c, n), np.float32)
        for image in layouts(random.random((h, w, c), np.float32)):
            assert_same(np.asarray(exe(image, weights)), convolution(image, weights))


def test_a_gpu_reads_the_windows_of_a_convolution_in_place(monkeypatch):
    monkeypatch.setitem(FUNCTIONS, over_three_axes, Entry("product", _traced))
    random = np.random.default_rng(0)
    for dtype, spec in ((np.float32, "f32"), (np.float64, "f64")):
        specs = f"{spec}[h, w, c]", f"{spec}[2, 3, c, n]"
        exe = anyshape.compile(convolution, *specs, target="cuda:sim")
        image, weights = (
            random.integers(3, size=s).astype(dtype) for s in ((21, 19, 7), (2, 3, 7, 3))
        )
        anyshape.allocation_stats(reset=True)
        found = exe(image, weights)
        assert anyshape.allocation_stats()["total_bytes"] == found.nbytes + 2 * 8 * 42  # offsets
        np.testing.assert_array_equal(found, convolution(image, weights))


def test_a_gpu_stacks_the_matrices_that_share_a_right_factor():
    def layer(a, b, bias):
        return np.maximum(a @ b + bias, 3)

    def whole(*shape):
        return np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)

    calls = [
        (a, np.broadcast_to(whole(*shared, 5, 3), (i, j, 5, 3)), whole(i, j, m, 3))
        for i, j, m in [(0, 2, 3), (2, 0, 3), (2, 2, 0), (1, 1, 1), (3, 7, 23), (2, 1, 131)]
        for shared in [(1, 1), (i, 1), (1, j), (i, j)]
        for a in (whole(i, j, m, 5), whole(5, m, j, i).T[::-1])
    ]
    specs = "f32[i, j, m, k]", "f32[i, j, k, n]", "f32[i, j, m, n]"
    exe = anyshape.compile(layer, *specs, target="cuda:sim")
    for call in calls:
        np.testing.assert_array_equal(exe(*call), layer(*call))


def test_a_loop_may_carry_both_factors():
    def square_repeatedly(a, times):
        for _ in range(times):
            a = a @ a
        return a

    calls = [(np.random.default_rng(0).random((5, 5)), times) for times in (0, 1, 3)]
    assert_matches(square_repeatedly, "f64[n, n]", "int", calls=calls)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def attention(q, k, v):
    return softmax(q @ k.swapaxes(-1, -2) / 8) @ v


def causal_attention(q, k, v):
    scores = q @ k.swapaxes(-1, -2)
    ahead = np.arange(q.shape[-2])[:, None] < np.arange(k.shape[-2])
    return softmax(np.where(ahead, -np.inf, np.tanh(scores))) @ (v + 1)


def attention_and_weights(q, k, v):
    weights = softmax(q @ k.swapaxes(-1, -2))
    return weights @ v, weights


def attention_over_a_write(q, k, v):
    weights = softmax(q @ k.swapaxes(-1, -2))
    k *= 2
    return weights @ v


def attention_with_two_scores(q, k, v):
    turned = k.swapaxes(-1, -2)
    return softmax(q @ turned - np.abs(q) @ turned) @ v


def attention_from_other_rows(q, k, v):
    return softmax((q @ k.swapaxes(-1, -2))[..., ::-1, :]) @ v


def attention_down_columns(q, k, v):
    scores = q @ k.swapaxes(-1, -2)
    return (scores - scores.sum(axis=-2, keepdims=True)) @ v


@pytest.mark.parametrize(
    ("function", "is_blocked"),
    [
        (attention, True),
        (causal_attention, True),
        (attention_with_two_scores, True),
        (attention_from_other_rows, False),
        (attention_and_weights, False),
        (attention_over_a_write, False),
        (attention_down_columns, False),
    ],
)
def test_attention_goes_by_blocks_of_rows(function, is_blocked):
    random = np.random.default_rng(0)
    specs = ("f64[b, h, t, d]", "f64[b, h, s, d]", "f64[b, h, s, e]")
    sizes = [(1, 1, 1, 1, 1), (2, 3, 401, 70, 5), (0, 2, 3, 3, 3), (2, 2, 0, 3, 3), (3, 9, 7, 9, 0)]
    calls = [
        tuple(random.random((b, h, *last)) for last in [(t, d), (s, d), (s, 3)])
        for b, h, t, s, d in sizes
    ]
    calls += [tuple(map(np.asfortranarray, calls[1]))]
    assert_matches(function, *specs, calls=calls)
    assert ("ash.share" in anyshape.explain(function, *specs).stages["block-rows"]) == is_blocked


def test_a_tile_takes_several_matrices_if_each_has_few_rows():
    def last_layer(x, w, vocabulary):
        hidden = x @ w
        return (hidden - hidden.max(axis=-1, keepdims=True)) @ vocabulary

    random, specs = np.random.default_rng(0), ("f64[b, t, d]", "f64[d, e]", "f64[e, v]")
    sizes = [(16, 1), (1000, 1), (301, 7), (3, 250)]
    calls = [tuple(map(random.random, [(b, t, 5), (5, 9), (9, 11)])) for b, t in sizes]
    exe = assert_matches(last_layer, *specs, calls=calls, fires="block-rows")
    anyshape.allocation_stats(reset=True)
    exe(*calls[0])
    assert anyshape.allocation_stats()["total_buffers"] < 16


def test_two_layers_of_many_rows_never_hold_all_of_the_middle():
    def layers(x, first, second):
        return np.maximum(x @ first - 1, 0) @ second

    random, specs = np.random.default_rng(0), ("f64[n, d]", "f64[d, h]", "f64[h, o]")
    calls = [tuple(map(random.random, [(n, 5), (5, 200), (200, 3)])) for n in (0, 1, 900, 20_001)]
    exe = assert_matches(layers, *specs, calls=calls, fires="block-rows")
    before = anyshape.allocation_stats(reset=True)["live_bytes"]
    exe(*calls[-1])
    assert anyshape.allocation_stats()["peak_bytes"] - before < 20_001 * 200


def test_attention_under_jit_broadcasts_and_never_holds_all_scores():
    random, jitted = np.random.default_rng(0), anyshape.jit(attention)
    for batches in [(2, 2, 2), (1, 1, 3), (3, 1, 1)]:
        arguments = [random.random((batch, 1500, 8)) for batch in batches]
        before = anyshape.allocation_stats(reset=True)["live_bytes"]
        assert_same(jitted(*arguments), attention(*arguments))
        assert anyshape.allocation_stats()["peak_bytes"] - before < 1500 * 1500 * 8 / 2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_symmetric_product_is_mirrored(dtype):
    def gram(x):
        return x.T @ x, x @ x.T, x[:, 1:].T @ x[:, :-1]

    shapes = [(48, 96), (131, 97), (60, 333), (200, 701)]
    calls = [(np.random.default_rng(m).integers(-3, 4, (n, m)).astype(dtype),) for n, m in shapes]
    assert_matches(gram, f"{dtype}[n, m]", calls=in_all_layouts(*calls))

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import anyshape
from anyshape.frontend import memory, tensors
from anyshape.frontend.library.operands import tensor
from anyshape.frontend.library.registry import FUNCTIONS, Entry
from support import assert_matches, assert_same, layouts


def over_three_axes(a, b):
    return np.einsum("imabc,iabcn->imn", a, b)


def _traced(a, b):
    return memory.hold(tensors.matmul(tensor(a), tensor(b), depth=3))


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


def test_a_loop_may_carry_both_factors():
    def square_repeatedly(a, times):
        for _ in range(times):
            a = a @ a
        return a

    calls = [(np.random.default_rng(0).random((5, 5)), times) for times in (0, 1, 3)]
    assert_matches(square_repeatedly, "f64[n, n]", "int", calls=calls)

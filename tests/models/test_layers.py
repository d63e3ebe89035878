"""The layers that both importers use, against PyTorch."""

from __future__ import annotations

import numpy as np
import pytest

import anyshape
from anyshape.frontend.models import layers
from anyshape.frontend.models.layers import Sliding

torch = pytest.importorskip("torch")
F = torch.nn.functional
IMAGES = [(1, 4, 7, 9), (3, 4, 12, 8), (0, 4, 7, 7)]


def random(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def check(function, reference, spec="f32[n, 4, h, w]", shapes=IMAGES):
    exe = anyshape.compile(function, spec)
    for shape in shapes:
        x = random(*shape)
        for found, expected in zip(exe(x), reference(torch.from_numpy(x)), strict=True):
            np.testing.assert_allclose(found, expected.numpy(), atol=2e-5, rtol=1e-4, strict=True)


@pytest.mark.parametrize(("outputs", "groups"), [(5, 1), (6, 2), (4, 4), (8, 4)])
def test_convolution(outputs, groups):
    weight, bias = random(outputs, 4 // groups, 3, 2), random(outputs)
    sliding = Sliding(strides=(2, 1), before=(1, 0), after=(2, 3), dilations=(1, 2))
    w, b = torch.from_numpy(weight), torch.from_numpy(bias)
    check(
        lambda x: [layers.convolution(x, weight, bias, sliding, groups)],
        lambda x: [F.conv2d(F.pad(x, (0, 3, 1, 2)), w, b, (2, 1), 0, (1, 2), groups)],
    )


@pytest.mark.parametrize(("channels", "outputs"), [(16, 48), (400, 144)])
def test_three_by_three_with_fixed_weights(channels, outputs):
    """These take Winograd's method, in which small integers are still exact."""
    weight, sliding = random(outputs, channels, 3, 3).round(), Sliding((), (1, 1), (1, 1))
    exe = anyshape.compile(
        lambda x: layers.convolution(x, weight, None, sliding), f"f32[n, {channels}, h, w]"
    )
    loaded = anyshape.load(exe.artifact.to_bytes())
    for batch, height, width in [(1, 8, 8), (3, 7, 9), (2, 23, 30), (1, 2, 41), (5, 1, 9)]:
        x = random(batch, channels, height, width).round()
        np.testing.assert_array_equal(loaded(x), exe(x))
        x[0, 0, 0, 1] = np.inf
        np.testing.assert_array_equal(loaded(x), exe(x))


def test_convolution_with_weights_as_arguments():
    sliding = Sliding(before=(1,), after=(1,))
    exe = anyshape.compile(
        lambda x, w: layers.convolution(x, w, None, sliding), "f32[n, c, t]", "f32[o, c, k]"
    )
    x, w = random(2, 3, 9), random(5, 3, 4)
    expected = F.conv1d(torch.from_numpy(x), torch.from_numpy(w), padding=1)
    np.testing.assert_allclose(exe(x, w), expected, atol=1e-5)
    with pytest.raises(ValueError, match="a window of 4 does not fit in an axis of 3"):
        exe(x[..., :1], w)


@pytest.mark.parametrize("groups", [1, 2])
def test_transposed_convolution(groups):
    weight, bias = random(4, 3, 4, 2), random(3 * groups)
    sliding = Sliding(strides=(2, 3), before=(1, 0), after=(1, 0), dilations=(1, 2))
    w, b = torch.from_numpy(weight), torch.from_numpy(bias)
    check(
        lambda x: [layers.transposed_convolution(x, weight, bias, sliding, groups, (1, 2))],
        lambda x: [F.conv_transpose2d(x, w, b, (2, 3), (1, 0), (1, 2), groups, (1, 2))],
    )


@pytest.mark.parametrize("ceil", [False, True])
def test_pooling(ceil):
    sliding = Sliding(strides=(2, 3), before=(1, 1), after=(1, 1), ceil_mode=ceil)
    check(
        lambda x: [
            layers.max_pool(x, (3, 2), sliding),
            layers.max_pool_indices(x, (3, 2), sliding),
            layers.average_pool(x, (3, 2), sliding),
            layers.average_pool(x, (8, 7), sliding, count_include_pad=True),
        ],
        lambda x: [
            *F.max_pool2d(x, (3, 2), (2, 3), 1, 1, ceil, return_indices=True),
            F.avg_pool2d(x, (3, 2), (2, 3), 1, ceil, count_include_pad=False),
            F.avg_pool2d(x, (8, 7), (2, 3), 1, ceil, count_include_pad=True),
        ],
    )


def test_adaptive_pooling():
    check(
        lambda x: [
            layers.adaptive_pool(x, (1, 1), "average"),
            layers.adaptive_pool(x, (3, 10), "average"),
            layers.adaptive_pool(x, (5, 2), "max"),
        ],
        lambda x: [
            F.adaptive_avg_pool2d(x, 1),
            F.adaptive_avg_pool2d(x, (3, 10)),
            F.adaptive_max_pool2d(x, (5, 2)),
        ],
    )


def test_norms_and_activations():
    scale, bias, mean = random(3, 4)
    variance = np.abs(random(4)) + 0.1
    s, b, m, v = map(torch.from_numpy, (scale, bias, mean, variance))
    check(
        lambda x: [
            layers.batch_norm(x, scale, bias, mean, variance, 1e-3),
            layers.group_norm(x, 2, scale, bias, 1e-3),
            layers.layer_norm(x, (2, 3), None, None, 1e-3),
            layers.softmax(x, 1),
            layers.log_softmax(x, -1),
            layers.gelu(x),
            layers.gelu(x, approximate=True),
        ],
        lambda x: [
            F.batch_norm(x, m, v, s, b, eps=1e-3),
            F.group_norm(x, 2, s, b, 1e-3),
            F.layer_norm(x, x.shape[2:], eps=1e-3),
            F.softmax(x, 1),
            F.log_softmax(x, -1),
            F.gelu(x),
            F.gelu(x, approximate="tanh"),
        ],
    )


def test_attention_with_queries_that_see_no_key():
    attend = F.scaled_dot_product_attention
    check(
        lambda x: [
            layers.attention(x, x, x, causal=True),
            layers.attention(x, x, x, x[..., :1] > 0, scale=0.3),
        ],
        lambda x: [attend(x, x, x, is_causal=True), attend(x, x, x, x[..., :1] > 0, scale=0.3)],
    )

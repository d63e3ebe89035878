"""Chains of quantized layers. With scales that are powers of 2, each has one right answer, even
where a value lies halfway between two steps."""

import re

import numpy as np
import pytest

import anyshape
from support.onnx_models import assert_agrees, normal, parse, session


def through(name, scale="eighth"):
    return f"""{name}_q = QuantizeLinear({name}, {scale}, point)
        {name}_d = DequantizeLinear({name}_q, {scale}, point)"""


def model_of(signature, nodes, dtype=np.uint8, **more):
    rng = np.random.default_rng(0)
    weights = {
        "eighth": np.float32(1 / 8),
        "quarter": np.float32(1 / 4),
        "point": np.array(121 if dtype == np.uint8 else -7, dtype),
        "scales": np.float32(2) ** rng.integers(-7, -4, 24).astype(np.float32),
        "zeros": rng.integers(-3, 3, 24, np.int8),
        "bias": rng.integers(-99, 99, 24).astype(np.float32) / 32,
        "first": rng.integers(-40, 40, (24, 3, 3, 5), np.int8),
        "second": rng.integers(-20, 20, (24, 1, 3, 3), np.int8),
        "matrix": rng.integers(-20, 20, (24, 24), np.int8),
        **more,
    }
    used = {name: value for name, value in weights.items() if re.search(rf"\b{name}\b", nodes)}
    return parse(f"g {signature} {{ {nodes} }}", 21, used)


def assert_exact(model, *calls):
    exe, reference = anyshape.compile_model(model), session(model, optimizes=False)
    for inputs in calls:
        assert_agrees(exe, reference, inputs, 0)
    return exe


@pytest.mark.parametrize("dtype", [np.uint8, pytest.param(np.int8, marks=pytest.mark.thorough)])
def test_a_residual_block_stays_in_bytes(dtype):
    nodes = f"""{through("x")}
        u = DequantizeLinear <axis = 0> (first, scales, zeros)
        stem = Conv <pads = [1, 2, 1, 2]> (x_d, u, bias)
        {through("stem")}
        pool = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (stem_d)
        {through("pool")}
        v = DequantizeLinear <axis = 0> (second, scales, zeros)
        each = Conv <group = 24, pads = [1, 1, 1, 1]> (pool_d, v, bias)
        {through("each")}
        total = Add(each_d, pool_d)
        y = QuantizeLinear(total, quarter, point)"""
    model = model_of("(float[n, 3, h, w] x) => (y)", nodes, dtype)
    shapes = (1, 3, 1, 1), (2, 3, 7, 5), (1, 3, 61, 90)
    exe = assert_exact(model, *([normal(*shape) * 4] for shape in shapes))
    assert exe(normal(0, 3, 4, 4))["y"].shape == (0, 24, 2, 2)
    kernels = [each.text for each in exe.profile(normal(1, 3, 9, 9)).kernels]
    assert not any("divide" in text for text in kernels if "matmul" in text)


def test_a_sum_that_is_also_read_as_floats_and_has_scales_of_run_time():
    nodes = f"""{through("x")}
        w = DequantizeLinear(matrix, scales, zeros)
        product = MatMul(x_d, w)
        biased = Add(bias, product)
        total = Add(biased, x_d)
        more = Add(total, x_d)
        y = QuantizeLinear(total, quarter, point)
        late = QuantizeLinear(total, given, point)
        own = DequantizeLinear(y, given, point)
        mixed = Add(own, x_d)
        z = QuantizeLinear(mixed, quarter, point)"""
    signature = "(float[n, 24] x, float given) => (y, z, late, total, more)"
    calls = ([normal(n, 24) * 4, np.float32(0.5)] for n in (0, 1, 7, 300))
    assert_exact(model_of(signature, nodes), *calls)


@pytest.mark.parametrize("scale", [-0.25, 0.0])
def test_scales_that_cannot_be_folded(scale):
    nodes = f"""{through("x", "odd")}
        pool = MaxPool <kernel_shape = [2]> (x_d)
        total = Add(x_d, x_d)
        y = QuantizeLinear(total, odd, point)"""
    model = model_of("(float[n, 2, 9] x) => (y, pool)", nodes, odd=np.float32(scale))
    assert_exact(model, [normal(3, 2, 9)])


def test_terms_that_do_not_broadcast_are_an_error():
    nodes = f"{through('x')} total = Add(x_d, bias) y = QuantizeLinear(total, quarter, point)"
    with pytest.raises(ValueError, match="could not be broadcast"):
        anyshape.compile_model(model_of("(float[n] x) => (y)", nodes))(normal(5))


@pytest.mark.thorough
def test_operators_on_bytes():
    nodes = """q = QuantizeLinear(x, eighth, point)
        c = QLinearConv <group = 24> (q, eighth, point, second, scales, none, quarter, point, sums)
        y = com.microsoft.QLinearAdd(c, quarter, point, c, quarter, point, quarter, point)"""
    more = {"sums": np.arange(24, dtype=np.int32), "none": np.zeros(24, np.int8)}
    model = model_of("(float[n, 24, h, w] x) => (y)", nodes, **more)
    assert_exact(model, [normal(1, 24, 3, 3)], [normal(2, 24, 9, 30)])


@pytest.mark.thorough
def test_an_infinity_beside_a_window_of_compact_weights():
    text = "g (float[1, 3, 3, n] x) => (y) { y = Conv(x, w) }"
    exe = anyshape.compile_model(parse(text, weights={"w": normal(32, 3, 3, 3)}), weights="int8")
    x = normal(1, 3, 3, 4)
    x[..., 3] = np.inf
    assert np.isfinite(exe(x)["y"][..., 0]).all()

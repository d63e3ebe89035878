"""Products of matrices. Weights stay as small as they came, and bytes are multiplied as bytes."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.models import layers
from anyshape.frontend.models.layers import Quantized
from anyshape.frontend.models.layers.quantized import fixed
from anyshape.frontend.models.onnx_import.operators.networks import scaled
from anyshape.frontend.models.onnx_import.operators.quantization import (
    centred,
    lined_up_zero,
    quantize_dynamically,
    saturated,
)
from anyshape.frontend.models.onnx_import.operators.registry import (
    Known,
    Weight,
    one_of,
    operator,
    refuse,
)
from anyshape.frontend.models.onnx_import.values import (
    Dequantized,
    factor,
    holds_bytes,
    is_known,
    learnt,
    numbers_of,
    traced,
)


@operator("MatMul", keeps=2)
def matmul(a: Any, b: Any) -> Any:
    if is_known(a) and is_known(b):
        return np.matmul(a, b)
    if holds_bytes(a) and isinstance(b, Quantized) and b.bits == 8 and b.is_by_column:
        sums = layers.integer_linear(a.steps, a.zero, b)
        if sums is not None:
            scales = a.scale * fixed(b.spread(b.scale, [1]).reshape(-1))
            product = Dequantized(sums, learnt(scales))
            return product if b.dtype == np.float32 else product.values.astype(b.dtype)
    return layers.linear(traced(numbers_of(a)), factor(b))


@operator("Gemm", since=7, keeps=2)
def gemm(
    a: Any, b: Any, c: Any = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Any:
    b = factor(b)
    if b.ndim != 2:
        raise ValueError("the second factor must be a matrix")
    if transA and (a := numbers_of(a)).ndim > 1:
        a = a.mT
    product = numbers_of(matmul(a, b.T if transB else b))
    total = product if alpha == 1 else product * alpha
    if c is not None and beta != 0:
        total = total + np.broadcast_to(c if beta == 1 else c * beta, product.shape)
    return total.astype(product.dtype, copy=False)


@operator("MatMulInteger", folds=False)
def integer_matmul(a: Any, b: Weight, a_zero: Any = None, b_zero: Weight = None) -> Any:
    a_zero = None if a_zero is None else lined_up_zero(a_zero, a, -2)
    if is_known(b) and b.ndim == 2 and (b_zero is None or is_known(b_zero)):
        zero = None if b_zero is None else b_zero.reshape(-1)
        sums = layers.integer_linear(a, a_zero, Quantized.of(b, np.float32(1), zero, 1))
        if sums is not None:
            return sums
    if min(a.ndim, b.ndim) > 1:
        return _product_of_bytes(a, traced(b), a_zero, b_zero)
    factors = centred(a, a_zero, -2, np.int32), centred(b, b_zero, -1, np.int32)
    return np.matmul(*factors)


def _product_of_bytes(a: Any, b: Any, a_zero: Any, b_zero: Any) -> Any:
    """The zero points are taken off afterwards, so that the factors stay bytes."""
    sums, rows = np.matmul(a, b, dtype=np.int32), a.astype(np.int32)
    if a_zero is not None:
        sums, rows = sums - a_zero * np.sum(b, -2, np.int32, keepdims=True), rows - a_zero
    if b_zero is None:
        return sums
    return sums - np.sum(rows, -1, np.int32, keepdims=True) * lined_up_zero(traced(b_zero), b, -1)


def _by_row(scale: Any, sums: Any) -> Any:
    return scale[:, None] if scale.ndim == 1 and sums.ndim > 1 else scale


@operator("QLinearMatMul", folds=False)
def quantized_matmul(
    a: Any,
    a_scale: Any,
    a_zero: Any,
    b: Weight,
    b_scale: Any,
    b_zero: Weight,
    scale: Any,
    zero: Any,
) -> Any:
    if is_known(b):
        sums = integer_matmul(a, b, a_zero, b_zero)
    else:  # Sums that are too large for `f32` are rounded to that in any case.
        sums = centred(a, a_zero, -2, np.float32) @ centred(b, b_zero, -1, np.float32)
    return saturated(scaled(sums, _by_row(a_scale, sums) * b_scale / scale), zero, zero.dtype)


@operator("com.microsoft.MatMulIntegerToFloat", folds=False)
def integer_matmul_to_float(
    a: Any,
    b: Weight,
    a_scale: Any,
    b_scale: Any,
    a_zero: Any = None,
    b_zero: Weight = None,
    bias: Any = None,
) -> Any:
    if a_scale.ndim == 1 and a_scale.sizes != (1,):
        refuse("a scale of `A` for each column")
    product = scaled(integer_matmul(a, b, a_zero, b_zero), a_scale * b_scale)
    return (product if bias is None else product + bias).astype(b_scale.dtype, copy=False)


@operator("com.microsoft.DynamicQuantizeMatMul", folds=False)
def dynamic_matmul(a: Any, b: Weight, b_scale: Any, b_zero: Weight = None, bias: Any = None) -> Any:
    steps, scale, zero = quantize_dynamically(a)
    return integer_matmul_to_float(steps, b, scale, b_scale, zero, b_zero, bias)


@operator("com.microsoft.QGemm", folds=False)
def quantized_gemm(
    a: Any,
    a_scale: Any,
    a_zero: Any,
    b: Weight,
    b_scale: Any,
    b_zero: Weight,
    c: Any = None,
    scale: Any = None,
    zero: Any = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    if (a.ndim, b.ndim) != (2, 2):
        raise ValueError("the factors must be matrices")
    sums = integer_matmul(a.T if transA else a, b.T if transB else b, a_zero, b_zero)
    sums, unit = sums if c is None else sums + c, alpha * a_scale * b_scale
    if scale is None:
        return scaled(sums, unit)
    if zero is None:
        raise ValueError("the node lacks its input `y_zero_point`")
    return saturated(scaled(sums, unit / scale), zero, zero.dtype)


def _fields(octets: Any, bits: int, count: int) -> Any:
    """The first `count` numbers of `bits` each along the last axis, from the low bits up."""
    parts = [octets >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*octets.shape[:-1], -1)[..., :count]


@operator("com.microsoft.MatMulNBits", folds=False)
def matmul_of_few_bits(
    a: Any,
    b: Known,
    scales: Known,
    zeros: Known = None,
    g_idx: Any = None,
    bias: Any = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Any:
    """`accuracy_level` only allows a lower precision, and we keep that of `a`."""
    one_of("bits", bits, 2, 4, 8)
    if g_idx is not None:
        refuse("the input `g_idx`")
    blocks = -(-K // max(block_size, 1))
    if (
        min(K, N, block_size) < 1
        or b.dtype != np.uint8
        or 8 * b.size != N * blocks * block_size * bits
    ):
        raise ValueError(f"`B` is not {N} rows of {blocks} blocks, with {block_size} numbers each")
    if zeros is None:
        zeros = 1 << bits - 1
    elif zeros.dtype == np.uint8:
        zeros = _fields(zeros.reshape(N, -1), bits, blocks)
    else:
        zeros = zeros.reshape(N, blocks)
    steps = _fields(b.reshape(N, -1), bits, K)
    weight = Quantized.of(steps, scales.reshape(N, blocks), zeros, 1, block_size, bits)
    product = layers.linear(a, weight.T)
    return product if bias is None else product + bias


@operator("com.microsoft.GatherBlockQuantized", folds=False, widens=True)
def quantized_gather(
    table: Known,
    indices: Any,
    scales: Known,
    zeros: Known = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Any:
    one_of("bits", bits, 2, 4, 8)
    if table.ndim != 2 or gather_axis not in (0, -2) or quantize_axis not in (1, -1):
        refuse("anything but looking up rows of a matrix that is quantized along them")
    if table.dtype == np.uint8:
        table = _fields(table, bits, table.shape[1] * 8 // bits)
        zeros = 1 << bits - 1 if zeros is None else _fields(zeros, bits, scales.shape[-1])
    return layers.embedding(Quantized.of(table, scales, zeros, 1, block_size, bits), indices)

"""Linear quantization, and the convolutions of integers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape.frontend.models import layers
from anyshape.frontend.models.layers import Quantized, lined_up
from anyshape.frontend.models.onnx_import import narrow
from anyshape.frontend.models.onnx_import.operators import networks
from anyshape.frontend.models.onnx_import.operators.networks import Ints, scaled
from anyshape.frontend.models.onnx_import.operators.registry import (
    AsGiven,
    Weight,
    dtype_named,
    operator,
    refuse,
    result_dtype,
)
from anyshape.frontend.models.onnx_import.operators.shapes import along
from anyshape.frontend.models.onnx_import.values import (
    Dequantized,
    Summed,
    held_as,
    holds_bytes,
    is_known,
    is_one_number,
    learnt,
    numbers_of,
    positions,
    terms_of,
    traced,
)
from anyshape.frontend.numpy.shortcuts import primitive
from anyshape.frontend.operands import one_axis
from anyshape.frontend.values import Array
from anyshape.runtime.narrow_dtypes import is_narrow

_EXACT_IN_F32 = 2**24
_ROUNDER = np.float32(1.5 * 2**23)
_BITS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (2, 4, 8)}


def _spread(values: Any, x: Any, axis: int, block_size: int = 0) -> Any:
    """Lines up a scale or a zero point with the elements of `x` that it is for."""
    if not values.ndim or not x.ndim:
        return values.reshape(())
    if block_size:
        axis = one_axis(axis, x.ndim)
        return values[along(axis, positions(x.shape[axis], values) // block_size)]
    if x.ndim == 1:
        return values
    return lined_up(values, one_axis(axis, x.ndim), x.ndim)


def saturated(steps: Any, zero: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        refuse(f"quantizing to {dtype}")
    limits = np.iinfo(dtype)
    if steps.dtype != np.float32 or is_known(steps):
        whole = np.rint(steps).astype(np.float32) + zero
        return np.clip(whole, limits.min, limits.max).astype(dtype)
    point = np.int32(zero) if isinstance(zero, int) else zero.astype(np.int32)
    low, high = ((limit - point).astype(np.float32) for limit in (limits.min, limits.max))
    above = np.where(steps > low, steps, low)
    # This sum has the nearest integer in its low bits, which takes a third of the instructions.
    bits = primitive("to_bits", np.where(above < high, above, high) + _ROUNDER)
    return (bits + point.astype(np.uint32)).astype(dtype)


def _in_steps(x: Any, scale: Any) -> Any:
    """`x / scale` with one product for each term, or None. ONNX Runtime's fused operators round
    so too. A lone `DequantizeLinear` is left to the plain formula."""
    if not isinstance(x, Dequantized | Summed) or not is_known(scale):
        return None
    terms = terms_of(x)
    stepped = [each for each in terms if isinstance(each, Dequantized)]
    offsets = [each.astype(np.float64) for each in terms if is_known(each)]
    if holds_bytes(x) or scale.size != 1 or scale.dtype != np.float32:
        return None
    if not all(is_known(e.scale) and (e.zero is None or is_known(e.zero)) for e in stepped):
        return None
    offsets += [e.zero * -e.scale.astype(np.float64) for e in stepped if e.zero is not None]
    with np.errstate(all="ignore"):
        numbers = [*(each.scale for each in stepped), *[sum(offsets)] * bool(offsets)]
        ratios = [learnt(np.float32(each / scale.reshape(()))) for each in numbers]
    if not all((np.abs(each) < _EXACT_IN_F32).all() for each in ratios):
        return None
    parts = [Dequantized(each.steps, ratio) for each, ratio in zip(stepped, ratios, strict=False)]
    return Summed((*parts, *ratios[len(parts) :])).values


@operator("QuantizeLinear", widens=True, keeps=2)
def quantize(
    x: Any,
    scale: Any,
    zero: AsGiven = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    dtype, scale = np.dtype(np.uint8) if zero is None else zero.dtype, numbers_of(scale)
    dtype = result_dtype(output_dtype) if output_dtype else dtype
    exact = dtype_named(precision) if precision else held_as(scale.dtype)
    if exact == np.float32 and (steps := _in_steps(x, scale)) is not None:
        x, zero = _alike(steps, zero)
    else:
        x, scale, zero = _alike(x, scale, zero)
        steps = x.astype(exact) / _spread(scale, x, axis, block_size).astype(exact)
    offset = 0 if zero is None else _spread(zero, x, axis, block_size)
    if is_narrow(dtype):
        return narrow.quantized(steps, offset, dtype, saturate)
    return saturated(steps, offset, dtype)


def _alike(*given: Any) -> list[Any]:
    """All known or all traced, but for those that are None."""
    values = list(map(numbers_of, given))
    if all(each is None or is_known(each) for each in values):
        return values
    return [each if each is None else traced(each) for each in values]


def dequantize(
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    steps = x.astype(np.float32)
    if zero is not None:
        steps = steps - _spread(zero.astype(np.float32), x, axis, block_size)
    values = steps * _spread(scale.astype(np.float32), x, axis, block_size)
    return values.astype(dtype_named(output_dtype) if output_dtype else scale.dtype, copy=False)


@operator("DequantizeLinear", widens=True, keeps=3)
def dequantize_for_products(
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    x, scale, zero = map(numbers_of, (x, scale, zero))
    bits, factors = _BITS.get(x.dtype.name), [scale, *[zero] * (zero is not None)]
    if bits and all(map(is_known, (x, *factors))) and x.ndim > 1 and x.size and not output_dtype:
        axis = 0 if scale.size == 1 and not block_size else one_axis(axis, x.ndim)
        return Quantized.of(x, scale, zero, axis, block_size, bits)
    if bits == 8 and isinstance(x, Array) and all(map(is_one_number, factors)) and not output_dtype:
        return Dequantized(x, *(learnt(each.reshape(())) for each in factors))
    options = {"axis": axis, "block_size": block_size, "output_dtype": output_dtype}
    return dequantize(*_alike(x, scale, zero), **options)


@operator("DynamicQuantizeLinear")
def quantize_dynamically(x: Any) -> Any:
    low, high = np.min(x, initial=0), np.max(x, initial=0)
    scale = np.where(high == low, 1, (high - low) / 255).astype(x.dtype)
    zero = saturated(-low / scale, 0, np.dtype(np.uint8))
    return [saturated(x / scale, zero, zero.dtype), scale, zero]


def lined_up_zero(zero: Any, x: Any, axis: int) -> Any:
    return zero if zero.ndim > 1 else _spread(zero, x, axis)


def centred(x: Any, zero: Any, axis: int, dtype: Any) -> Any:
    """Known weights stay known."""
    if not is_known(x) or not (zero is None or is_known(zero)):
        x, zero = traced(x), zero if zero is None else traced(zero)
    values = x.astype(dtype)
    if zero is not None:
        values = values - lined_up_zero(zero, x, axis)
    if isinstance(values, np.ndarray):
        values.flags.writeable = False
    return values


@operator("ConvInteger", folds=False)
def integer_convolution(
    x: Any,
    weight: Weight,
    x_zero: Weight = None,
    weight_zero: Weight = None,
    *,
    auto_pad: str,
    dilations: Ints = (),
    group: int,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    sliding = networks.sliding_over(x, weight.shape[2:], auto_pad, pads, strides, dilations)
    is_fixed = is_known(weight) and (weight_zero is None or is_known(weight_zero))
    if is_fixed and (x_zero is None or is_one_number(x_zero)):
        zero = None if x_zero is None else x_zero.reshape(())
        kernel = Quantized.of(weight, np.float32(1), weight_zero, 0)
        if (sums := layers.integer_convolution(x, zero, kernel, sliding, group)) is not None:
            return sums
    # In floats that hold the sums exactly.
    taps = weight.shape[1:]
    is_short = all(isinstance(n, int) for n in taps) and math.prod(taps) * 255**2 <= _EXACT_IN_F32
    dtype, whole = (np.float32, np.int32) if is_short else (np.float64, np.int64)
    factors = centred(x, x_zero, 1, dtype), centred(weight, weight_zero, 0, dtype)
    floats: Any = layers.convolution(*factors, None, sliding, group)
    return floats.astype(whole).astype(np.int32, copy=False)


@operator("QLinearConv", folds=False)
def quantized_convolution(
    x: Any,
    x_scale: Weight,
    x_zero: Weight,
    weight: Weight,
    weight_scale: Weight,
    weight_zero: Weight,
    scale: Weight,
    zero: Any,
    bias: Any = None,
    *,
    auto_pad: str,
    dilations: Ints = (),
    group: int,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    sums = integer_convolution(
        *(x, weight, x_zero, weight_zero),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        pads=pads,
        strides=strides,
    )
    sums = sums if bias is None else sums + _spread(bias, sums, 1)
    x_scale, weight_scale, scale = _alike(x_scale, weight_scale, scale)
    ratios = _spread(learnt(x_scale * weight_scale / scale), sums, 1)
    return saturated(scaled(sums, ratios), zero, zero.dtype)

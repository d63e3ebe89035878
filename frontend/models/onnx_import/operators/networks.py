"""Convolutions, pools, normalizations and softmax, over the layers that all importers share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.frontend import numbers
from anyshape.frontend.emitter import current
from anyshape.frontend.models import layers
from anyshape.frontend.models.layers import Quantized, Sliding
from anyshape.frontend.models.layers.normalization import widened
from anyshape.frontend.models.layers.quantized import fixed
from anyshape.frontend.models.onnx_import.operators.registry import (
    AsGiven,
    Integers,
    Node,
    dtype_named,
    one_of,
    operator,
    refuse,
)
from anyshape.frontend.models.onnx_import.operators.shapes import reshaped
from anyshape.frontend.models.onnx_import.values import (
    Dequantized,
    factor,
    filled,
    holds_bytes,
    is_known,
    is_same,
    learnt,
    numbers_of,
    positions,
    require,
    require_shape,
    summed,
    traced,
)
from anyshape.frontend.operands import one_axis
from anyshape.frontend.values import constant, integer
from anyshape.runtime.errors import UnsupportedError

Ints = Sequence[int]


def _halves(totals: Sequence[Any], extra_last: bool) -> tuple[list[Any], list[Any]]:
    small = [total // 2 for total in totals]
    large = [total - half for total, half in zip(totals, small, strict=True)]
    return (small, large) if extra_last else (large, small)


def sliding_over(
    x: Any,
    kernel: Sequence[Any],
    auto_pad: str = "NOTSET",
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    ceil_mode: int = 0,
) -> Sliding:
    one_of("auto_pad", auto_pad, "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
    rank = len(kernel)
    if auto_pad == "VALID":
        if ceil_mode and max(strides, default=1) > 1:  # the standard and ONNX Runtime differ
            refuse("`ceil_mode` with auto_pad=VALID")
        return Sliding(strides, dilations=dilations)
    if not auto_pad.startswith("SAME"):
        return Sliding(strides, pads[:rank], pads[rank:], dilations, bool(ceil_mode))
    totals = []
    for size, taps, stride, dilation in zip(
        x.shape[2:], kernel, strides or [1] * rank, dilations or [1] * rank, strict=True
    ):
        total = (taps - 1) * dilation - (size - 1) % stride
        totals.append(integer(dims.maximum(numbers.size_of(total), 0)))
    return Sliding(strides, *_halves(totals, auto_pad == "SAME_UPPER"), dilations)


def _pooling_over(
    x: Any, kernel: Ints, auto_pad: str, pads: Ints, strides: Ints, dilations: Ints, ceil_mode: int
) -> Sliding:
    """Where SAME pads come out well below 0, ONNX Runtime cuts the input, and others do not."""
    if auto_pad.startswith("SAME"):
        gaps = dilations or [1] * len(kernel)
        for size, taps, gap, stride in zip(x.sizes[2:], kernel, gaps, strides, strict=False):
            most = (taps - 1) * gap + (2 if auto_pad == "SAME_LOWER" else 1)
            message = f"auto_pad={auto_pad} with a stride so far beyond the kernel is not supported"
            current().require(dims.le(dims.mod(size - 1, stride), most), UnsupportedError, message)
    return sliding_over(x, kernel, auto_pad, pads, strides, dilations, ceil_mode)


def _weights(value: Any) -> Any:
    """The layers rearrange known weights while tracing."""
    return value if isinstance(value, np.ndarray) else traced(value)


def scaled(sums: Any, scale: Any) -> Any:
    """Sums of integers as floats."""
    return sums.astype(np.float32) * traced(learnt(scale)).astype(np.float32, copy=False)


@operator("Conv", folds=False, keeps=3)
def convolution(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    weight, bias = factor(weight), numbers_of(bias)
    are_bytes = holds_bytes(x) and isinstance(weight, Quantized) and weight.bits == 8
    if are_bytes and weight.scale.size == len(weight.scale):
        sliding = sliding_over(x.steps, weight.shape[2:], auto_pad, pads, strides, dilations)
        sums = layers.integer_convolution(x.steps, x.zero, weight, sliding, group)
        if sums is not None:
            scales = x.scale * fixed(weight.spread(weight.scale, [0]).reshape(-1))
            result: Any = Dequantized(sums, layers.lined_up(learnt(scales), 1, sums.ndim))
            if bias is not None:
                require_shape(bias, "a bias", weight.shape[0])
                bias = layers.lined_up(bias, 1, sums.ndim)
                result = summed(result, bias) or result.values + traced(bias)
            return result if weight.dtype == np.float32 else numbers_of(result).astype(weight.dtype)
    image = traced(numbers_of(x))
    sliding = sliding_over(image, weight.shape[2:], auto_pad, pads, strides, dilations)
    return layers.convolution(image, weight, None if bias is None else traced(bias), sliding, group)


@operator("ConvTranspose", folds=False)
def transposed_convolution(
    x: Any,
    weight: AsGiven,
    bias: Any = None,
    *,
    auto_pad: str,
    dilations: Ints = (),
    group: int,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    one_of("auto_pad", auto_pad, "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
    weight, rank = _weights(weight), x.ndim - 2
    before, after = list[Any](pads[:rank]), list[Any](pads[rank:])
    if output_shape or auto_pad.startswith("SAME"):
        totals = []
        for axis, size in enumerate(x.shape[2:]):
            stride, dilation = ((each or [1] * rank)[axis] for each in (strides, dilations))
            whole = (size - 1) * stride + (weight.shape[2 + axis] - 1) * dilation + 1
            wanted = output_shape[axis - rank] if output_shape else size * stride
            totals.append(whole + (output_padding or [0] * rank)[axis] - wanted)
        cuts = [integer(dims.maximum(numbers.size_of(total), 0)) for total in totals]
        before, after = _halves(cuts, auto_pad == "SAME_UPPER")
        if output_shape:  # which alone can ask for outputs that no input reaches
            after = [total - first for total, first in zip(totals, before, strict=True)]
    sliding = Sliding(strides, before, after, dilations)
    return layers.transposed_convolution(x, weight, bias, sliding, group, output_padding)


def _pools_as_bytes(x: Any, kernel: Ints, pads: Ints, dilations: Ints) -> bool:
    """Whether greater steps stand for greater numbers, and each window has some of them."""
    if not holds_bytes(x) or not is_known(x.scale) or not 0 < x.scale < np.inf:
        return False
    is_filled = current().facts.prove(dims.all_of(*(dims.lt(0, n) for n in x.steps.sizes[2:])))
    is_covered = max(pads, default=0) < min(kernel) and max(dilations, default=1) == 1
    return is_covered and is_filled is True


@operator("MaxPool", folds=False, keeps=1)
def max_pool(
    x: Any,
    *,
    auto_pad: str,
    ceil_mode: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    node: Node,
) -> Any:
    as_bytes = not node.wants(1) and _pools_as_bytes(x, kernel_shape, pads, dilations)
    given, x = x, x.steps if as_bytes else traced(numbers_of(x))
    sliding = _pooling_over(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    best = layers.max_pool(x, kernel_shape, sliding)
    if not node.wants(1):
        return replace(given, steps=best) if as_bytes else best
    places: Any = layers.max_pool_indices(x, kernel_shape, sliding)
    if storage_order:  # counted with the first spatial axis fastest
        flat, places = places, 0
        for size in reversed(x.shape[2:]):
            flat, places = flat // size, places * size + flat % size
    area = integer(dims.product(x.sizes[2:]))
    batch, channel = (positions(x.shape[axis], None, axis, x.ndim) for axis in (0, 1))
    return [best, places + (batch * x.shape[1] + channel) * area]


@operator("MaxUnpool", folds=False)
def max_unpool(
    x: Any,
    indices: Any,
    output_shape: Integers = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    rank = len(kernel_shape)
    pads, strides = pads or [0] * 2 * rank, strides or [1] * rank
    lengths = [
        (size - 1) * strides[axis] + kernel_shape[axis] - pads[axis] - pads[axis + rank]
        for axis, size in enumerate(x.shape[2:])
    ]
    shape = (*x.shape[:2], *lengths)
    for size, wanted in zip(lengths, output_shape[2:] if output_shape else (), strict=False):
        # The standard's tests count the indices in one shape, and ONNX Runtime in the other.
        if not is_same(size, wanted) and not is_same(size, constant(wanted, "`output_shape`")):
            refuse("an `output_shape` other than the one that the attributes give")
    flat: Any = filled([integer(dims.product(map(numbers.size_of, shape)))], 0, x.dtype)
    flat[indices] = x
    return reshaped(flat, shape)


@operator("AveragePool", folds=False)
def average_pool(
    x: Any,
    *,
    auto_pad: str,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    if ceil_mode and count_include_pad and max(dilations, default=1) > 1:
        # The standard's tests count what hangs over the end here, and ONNX Runtime does not.
        refuse("`ceil_mode` with both `count_include_pad` and `dilations`")
    sliding = _pooling_over(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    return layers.average_pool(x, kernel_shape, sliding, bool(count_include_pad))


@operator("LpPool", since=2, folds=False)
def lp_pool(
    x: Any,
    *,
    auto_pad: str,
    ceil_mode: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    p: int,
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    sliding = _pooling_over(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    total: Any = layers.average_pool(np.abs(widened(x)) ** p, kernel_shape, sliding, divisor=1)
    return (total ** (1 / p)).astype(x.dtype, copy=False)


@operator("GlobalAveragePool")
def global_average_pool(x: Any) -> Any:
    return np.mean(x, tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Any) -> Any:
    return np.max(x, tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalLpPool", since=2, folds=False)
def global_lp_pool(x: Any, *, p: int) -> Any:
    total = np.sum(np.abs(widened(x)) ** p, tuple(range(2, x.ndim)), keepdims=True)
    return (total ** (1 / p)).astype(x.dtype, copy=False)


@operator("BatchNormalization", since=7, folds=False)
def batch_norm(
    x: Any,
    scale: AsGiven,
    bias: Any,
    mean: Any,
    variance: AsGiven,
    *,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
) -> Any:
    scale, variance = _weights(scale), _weights(variance)
    if not spatial:  # each element of a sample has statistics of its own
        lines = [reshaped(each, [each.size]) for each in (scale, bias, mean, variance)]
        rows = reshaped(x, [x.shape[0], integer(dims.product(x.sizes[1:]))])
        for line in lines:
            require(line.size == rows.shape[1], "spatial=0 needs statistics for each element")
        return reshaped(layers.batch_norm(rows, *lines, epsilon=epsilon), x.shape)  # type: ignore[misc]
    if not training_mode:
        return layers.batch_norm(x, scale, bias, mean, variance, epsilon)
    now = [each(widened(x), (0, *range(2, x.ndim))) for each in (np.mean, np.var)]
    running = [
        (old * momentum + new * (1 - momentum)).astype(old.dtype)
        for old, new in zip((mean, variance), now, strict=True)
    ]
    return [layers.batch_norm(x, scale, bias, now[0], now[1], epsilon), *running]


@operator("InstanceNormalization", folds=False)
def instance_norm(x: Any, scale: Any, bias: Any, *, epsilon: float) -> Any:
    lines = (layers.lined_up(each, 1, x.ndim) for each in (scale, bias))
    return layers.layer_norm(x, range(2, x.ndim), next(lines), next(lines), epsilon)


@operator("GroupNormalization", since=21, folds=False)
def group_norm(
    x: Any, scale: Any, bias: Any, *, epsilon: float, num_groups: int, stash_type: int
) -> Any:
    return layers.group_norm(x, num_groups, scale, bias, epsilon)


@operator("LayerNormalization", folds=False)
def layer_norm(
    x: Any, scale: Any, bias: Any = None, *, axis: int, epsilon: float, stash_type: int, node: Node
) -> Any:
    axes = range(one_axis(axis, x.ndim), x.ndim)
    moments = layers.moments(x, axes, epsilon) if len(node.outputs) > 1 else ()
    stashed = (each.astype(dtype_named(stash_type)) for each in moments)
    return [layers.layer_norm(x, axes, scale, bias, epsilon), *stashed]


@operator("RMSNormalization", folds=False)
def rms_norm(x: Any, scale: Any, *, axis: int, epsilon: float, stash_type: int) -> Any:
    normalized = layers.rms_norm(x, range(one_axis(axis, x.ndim), x.ndim), None, epsilon)
    return (normalized * scale).astype(scale.dtype, copy=False)


@operator("LRN", folds=False)
def local_response_norm(x: Any, *, alpha: float, beta: float, bias: float, size: int) -> Any:
    values, widths = widened(x), [(0, 0)] * x.ndim
    widths[1] = ((size - 1) // 2, size // 2)
    near = np.lib.stride_tricks.sliding_window_view(np.pad(values * values, widths), size, 1)
    return (values / (bias + alpha / size * np.sum(near, -1)) ** beta).astype(x.dtype, copy=False)


def _softmax_axes(x: Any, axis: int, node: Node) -> Any:
    """Before opset 13, all axes from `axis` on count as one."""
    first = one_axis(axis, x.ndim)
    return tuple(range(first, x.ndim)) if node.version < 13 else first


@operator("Softmax", folds=False)
def softmax(x: Any, *, axis: int, node: Node) -> Any:
    axes = _softmax_axes(x, axis, node)
    if x.dtype != np.float16:
        return layers.softmax(x, axes)
    # The standard defines it by steps that each round to half precision, which shows.
    terms = np.exp(x - np.max(x, axes, keepdims=True, initial=-np.inf))
    total = np.sum(terms, axes, np.float32, keepdims=True)
    total = np.where(total <= np.finfo(x.dtype).max, total.astype(x.dtype), total)
    return (terms / total).astype(x.dtype)


def log_of_exponentials(x: Any, total: Callable[[Any], Any]) -> Any:
    """`log(total(exp(x)))`. A term of 1 is kept out of the sum, where it would swamp small ones."""
    values = widened(x)
    ones = total((values == 0).astype(values.dtype))
    others = total(np.where(values == 0, 0, np.exp(values)))
    return np.where(ones > 0, np.log1p(others + (ones - 1)), np.log(others))


@operator("LogSoftmax", folds=False)
def log_softmax(x: Any, *, axis: int, node: Node) -> Any:
    values, axes = widened(x), _softmax_axes(x, axis, node)
    shifted = values - np.max(values, axes, keepdims=True, initial=-np.inf)
    offset = log_of_exponentials(shifted, lambda terms: np.sum(terms, axes, keepdims=True))
    return (shifted - offset).astype(x.dtype, copy=False)

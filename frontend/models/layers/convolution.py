"""Convolutions, as products of a view of the image's windows with the weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.frontend import memory, numbers, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.models.layers import packing, windows
from anyshape.frontend.models.layers.packing import depthwise, packed
from anyshape.frontend.models.layers.products import centred_product, packed_product, unsigned
from anyshape.frontend.models.layers.quantized import Quantized, fixed, plain
from anyshape.frontend.models.layers.windows import Sliding, permuted
from anyshape.frontend.numpy import shaping
from anyshape.frontend.numpy.products import working
from anyshape.frontend.operands import require_equal, shape_of, tensor
from anyshape.frontend.signals import unsupported
from anyshape.frontend.tensors import Shape, Tensor, Window
from anyshape.frontend.values import Array, integer, known_size

_MOST_PLANES = 3
_LEAST_WINOGRAD_CHANNELS = 16  # as in `runtime/core/winograd.c`


def convolution(x: Any, weight: Any, bias: Any, sliding: Sliding, groups: int = 1) -> Array:
    """`weight` is `[outputs, channels / groups, *kernel]`, and may be `Quantized`. `bias` may be
    None."""
    given = tensor(x)
    if given.dtype.kind != "f":
        unsupported(f"a convolution of {given.dtype}", "convert its operands to floats")
    shape = weight.shape if isinstance(weight, Quantized) else shape_of(weight)
    image, axes = _image(_as_factor(given, weight, shape), shape, sliding, groups)
    is_packable = isinstance(weight, np.ndarray | Quantized) and image.dtype == np.float32
    result = _packed_product(image, weight, axes, groups) if is_packable else None
    if result is None:
        result = _unpacked_product(windows.padded(image, axes, 0), axes, plain(weight), groups)
    if bias is not None:
        require_equal(shape_of(bias), shape[:1], "a bias must have one value for each output")
        result = tensors.apply("add", result, tensor(bias, result.dtype))
    return memory.to_buffer(windows.channels_first(result.cast(given.dtype)))


def _packed_product(
    image: Tensor, weight: Any, axes: list[windows.Axis], groups: int
) -> Tensor | None:
    kernel, depth = weight.transpose(_outputs_last_order(weight)), len(axes) + 1
    if groups == 1 and _suits_planes(weight, axes):
        found = packed(weight.transpose(_planar_order(weight)), "convolution")
        if found and found.channels == axes[-1].taps:  # A further tap of 0 could meet an infinity.
            return packed_product(windows.in_planes(image, axes, 0, found.channels), found, depth)
    if groups > 1:
        found = depthwise(plain(kernel)) if weight.shape[:2] == (groups, 1) else None
    else:
        is_plain = [(axis.taps, axis.stride, axis.dilation) for axis in axes] == [(3, 1, 1)] * 2
        suits_winograd = is_plain and min(weight.shape[:2]) >= _LEAST_WINOGRAD_CHANNELS
        found = packed(kernel, "winograd" if suits_winograd else "convolution")
    if found is None:
        return None
    source = windows.padded(image, axes, 0, found.channels - weight.shape[1] * groups)
    return packed_product(windows.windows(source, axes), found, depth)


def _suits_planes(weight: Any, axes: list[windows.Axis]) -> bool:
    """So few channels are a model's input, whose planes would be slow to interleave."""
    channels, taps = weight.shape[1], weight.shape[-1]
    return bool(channels <= min(taps, _MOST_PLANES) and axes[-1].dilation == 1)


def integer_convolution(
    steps: Any, zero: Any, weight: Quantized, sliding: Sliding, groups: int = 1
) -> Array | None:
    """The sums in `i32`, of bytes less their zero points. None if the weight is not packed."""
    left, point = unsigned(tensor(steps), zero)
    image, axes = _image(left, weight.shape, sliding, groups)
    is_planar = groups == 1 and _suits_planes(weight, axes)
    kernel = weight.transpose((_planar_order if is_planar else _outputs_last_order)(weight))
    if groups == 1:
        found = packed(kernel, "integers")
    else:
        centred = kernel.steps - kernel.spread(kernel.zero).astype(np.int32)
        found = depthwise(centred) if weight.shape[:2] == (groups, 1) else None
    if found is None:
        return None
    filler = tensor(point).cast(image.dtype)
    if is_planar:
        every = windows.in_planes(image, axes, filler, found.channels)
    else:
        extra = found.channels - weight.shape[1] * groups
        every = windows.windows(windows.padded(image, axes, filler, extra), axes)
    return memory.to_buffer(windows.channels_first(centred_product(every, point, kernel, found)))


def _as_factor(image: Tensor, weight: Any, shape: Shape) -> Tensor:
    """A plain matmul sums `f16` in `f32` itself, and a GPU has tensor cores for that."""
    is_plain = not (packing.is_for_cpu() or isinstance(weight, Quantized) or shape[1:2] == (1,))
    return image if is_plain and weight.dtype == image.dtype else image.cast(working(image.dtype))


def _image(
    given: Tensor, shape: Shape, sliding: Sliding, groups: int
) -> tuple[Tensor, list[windows.Axis]]:
    """With its channels last, and the axes of its windows, once it is known to suit the weight."""
    image = windows.channels_last(given)
    message = (
        "weights of shape ",
        shape,
        f" in {groups} groups do not suit the input ",
        given.shape,
    )
    fits = len(shape) == len(given.shape) and groups > 0
    current().require(fits and dims.eq(dims.mod(shape[0], groups), 0), ValueError, *message)
    require_equal([shape[1] * groups], image.shape[-1:], *message)
    return image, sliding.axes(image.shape[1:-1], shape[2:])


def _unpacked_product(source: Tensor, axes: list[windows.Axis], weight: Any, groups: int) -> Tensor:
    kernel = _outputs_last(weight, source.dtype)
    if groups > 1 and kernel.shape[-2:] == (1, groups):
        lines = permuted(kernel, [*range(len(axes)), len(axes) + 1])
        return windows.reduced("add", axes, source, lines)
    if groups > 1:
        return _grouped_product(windows.windows(source, axes), kernel, groups)
    return _product(windows.windows(source, axes), kernel, len(axes) + 1)


def _outputs_last_order(weight: Any) -> list[int]:
    return [*range(2, weight.ndim), 1, 0]


def _planar_order(weight: Any) -> list[int]:
    return [*range(1, weight.ndim), 0]


def _outputs_last(weight: Any, dtype: np.dtype[Any]) -> Tensor:
    """`[*kernel, channels, outputs]`. Constant weights are rearranged now."""
    order = _outputs_last_order(weight)
    if isinstance(weight, np.ndarray):
        return tensor(fixed(np.ascontiguousarray(weight.transpose(order), dtype)))
    return permuted(tensor(weight, dtype), order)


def _product(every: Tensor, kernel: Tensor, depth: int) -> Tensor:
    leading = every.shape[: -depth - 1]
    return tensors.matmul(every, tensors.stretch(kernel, (*leading, *kernel.shape)), depth=depth)


def _in_groups(values: Tensor, groups: int, extra: int = 0) -> Tensor:
    """Splits the last axis, and puts the groups first, before `extra` axes of size 1."""
    last, each = len(values.shape) - 1, dims.floordiv(values.shape[-1], groups)
    terms = [(axis, axis + 1 + extra, 1) for axis in range(last + 1)]
    shape = (groups, *[1] * extra, *values.shape[:-1], each)
    return values.seen_through(Window(shape, [0] * (last + 1), [*terms, (last, 0, each)]))


def _grouped_product(every: Tensor, kernel: Tensor, groups: int) -> Tensor:
    depth = len(kernel.shape) - 1
    left, right = _in_groups(every, groups), _in_groups(kernel, groups, extra=depth - 1)
    right = tensors.stretch(right, (*left.shape[:depth], *right.shape[depth:]))
    apart = tensors.matmul(left, right, depth=depth)
    beside = tensors.in_order(permuted(apart, [*range(1, depth + 1), 0, depth + 1]))
    shape = (*beside.shape[:-2], kernel.shape[-1])
    return memory.read(shaping.reshaped(memory.to_buffer(beside), shape))


def transposed_convolution(
    x: Any,
    weight: Any,
    bias: Any,
    sliding: Sliding,
    groups: int = 1,
    output_padding: Sequence[int] = (),
) -> Array:
    """`weight` is `[channels, outputs / groups, *kernel]`. The pads are cut from the result.

    The outputs at each phase of the stride are a plain convolution with some of the taps. One
    convolution gives all phases as channels, so no zeros are put between the inputs.
    """
    rank = x.ndim - 2
    if weight.ndim != x.ndim or rank < 1:
        raise ValueError("the weights of a transposed convolution do not suit its input")
    strides = [known_size(numbers.size_of(e), "a stride") for e in sliding.strides] or [1] * rank
    spread = _dilated(weight, list(sliding.dilations) or [1] * rank)
    spans = [known_size(size, "the size of a kernel") for size in shape_of(spread)[2:]]
    taps = [-(-span // stride) for span, stride in zip(spans, strides, strict=True)]
    lengths, starts, before, after = [], [], [], []
    for axis, size in enumerate(shape_of(x)[2:]):
        first, last, extra = (
            numbers.size_of(each[axis]) if len(each) else 0
            for each in (sliding.before, sliding.after, output_padding)
        )
        stride = strides[axis]
        length = (size - 1) * stride + spans[axis] + extra - first - last
        message = ("a transposed convolution of ", size, " inputs would have ", length, " outputs")
        current().require(dims.all_of(dims.le(1, size), dims.le(1, length)), ValueError, *message)
        # A negative pad asks for outputs that no input reaches.
        early = dims.maximum(-dims.floordiv(first, stride), 0)
        late = -dims.floordiv((taps[axis] * stride) - (spans[axis] + extra - last), stride)
        lengths.append(length)
        starts.append(first + early * stride)
        before.append(integer(taps[axis] - 1 + early))
        after.append(integer(taps[axis] - 1 + dims.maximum(late, 0)))
    kernel = _by_phase(spread, taps, strides, groups)
    phases = convolution(x, kernel, None, Sliding(before=before, after=after), groups)
    whole = _interleaved(windows.channels_last(memory.read(phases)), strides)
    shape = (whole.shape[0], *lengths, whole.shape[-1])
    terms = Window.of_axes(shape, range(rank + 2)).terms
    result = whole.seen_through(Window(shape, [0, *starts, 0], terms))
    if bias is not None:
        require_equal(shape_of(bias), shape[-1:], "a bias must have one value for each output")
        result = tensors.apply("add", result, tensor(bias, result.dtype))
    return memory.to_buffer(windows.channels_first(result))


def _dilated(weight: Any, dilations: Sequence[int]) -> Any:
    for axis, dilation in enumerate(dilations, 2):
        if dilation > 1:
            widths = [(0, (dilation - 1) * (k == axis + 1)) for k in range(weight.ndim + 1)]
            shape, taps = weight.shape, weight.shape[axis]
            gaps = np.pad(np.expand_dims(weight, axis + 1), widths)
            merged = gaps.reshape((*shape[:axis], taps * dilation, *shape[axis + 1 :]))
            weight = merged[(*[slice(None)] * axis, slice((taps - 1) * dilation + 1))]
    return weight


def _by_phase(weight: Any, taps: Sequence[int], strides: Sequence[int], groups: int) -> Any:
    """The weights of a plain convolution whose outputs are `[groups, outputs, *phases]`."""
    channels, outputs, *spans = weight.shape
    rows = list(zip(taps, strides, spans, strict=True))
    whole = np.pad(weight, [(0, 0), (0, 0), *((0, n * stride - span) for n, stride, span in rows)])
    split = [size for n, stride, _ in rows for size in (n, stride)]
    parts = whole.reshape((groups, channels // groups, outputs, *split))
    tap_axes, phase_axes = (tuple(range(first, parts.ndim, 2)) for first in (3, 4))
    arranged = np.transpose(np.flip(parts, tap_axes), (0, 2, *phase_axes, 1, *tap_axes))
    return arranged.reshape((groups * outputs * int(np.prod(strides)), channels // groups, *taps))


def _interleaved(phases: Tensor, strides: Sequence[int]) -> Tensor:
    """From `[batch, *places, outputs * phases]` to `[batch, *(places * phases), outputs]`."""
    rank, (batch, *places, channels) = len(strides), phases.shape
    outputs = dims.floordiv(channels, dims.product(strides))
    split = [size for pair in zip(places, strides, strict=True) for size in pair]
    terms = [(0, 0, 1), (rank + 1, 2 * rank + 1, dims.product(strides))]
    for axis in range(rank):
        step = dims.product(strides[axis + 1 :])
        terms += [(axis + 1, 2 * axis + 1, 1), (rank + 1, 2 * axis + 2, step)]
    apart = phases.seen_through(Window((batch, *split, outputs), [0] * (rank + 2), terms))
    lengths = (size * stride for size, stride in zip(places, strides, strict=True))
    merged = shaping.reshaped(memory.to_buffer(tensors.in_order(apart)), (batch, *lengths, outputs))
    return memory.read(merged)

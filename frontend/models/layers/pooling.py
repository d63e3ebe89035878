"""The maximum or the mean of each window of an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Size
from anyshape.dialect.elementwise import identity
from anyshape.dialect.types import I64
from anyshape.frontend import memory, operands, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.models.layers import windows
from anyshape.frontend.models.layers.windows import Axis, Sliding, permuted
from anyshape.frontend.numpy.products import working
from anyshape.frontend.tensors import Shape, Tensor, Window, apply, of_size
from anyshape.frontend.values import Array


def _prepared(x: Any, kernel: Sequence[Any], sliding: Sliding) -> tuple[Tensor, list[Axis]]:
    image = windows.channels_last(operands.tensor(x))
    return image, sliding.axes(image.shape[1:-1], operands.sizes(tuple(kernel)))


def max_pool(x: Any, kernel: Sequence[Any], sliding: Sliding) -> Array:
    image, axes = _prepared(x, kernel, sliding)
    source = windows.padded(image, axes, identity("maximum", image.dtype))
    return memory.to_buffer(windows.channels_first(windows.reduced("maximum", axes, source)))


def _places(axis: Axis, shape: Shape, window: int, tap: int) -> Tensor:
    """Where each tap of each window lies in the image. The two are axes of `shape`."""
    starts = apply("multiply", tensors.iota(shape, window), of_size(axis.stride))
    offsets = apply("multiply", tensors.iota(shape, tap), of_size(axis.dilation))
    return apply("subtract", apply("add", starts, offsets), of_size(axis.before))


def _within(places: Tensor, low: Size, end: Size) -> Tensor:
    above, below = apply("less_equal", of_size(low), places), apply("less", places, of_size(end))
    return apply("bitwise_and", above, below)


def max_pool_indices(x: Any, kernel: Sequence[Any], sliding: Sliding) -> Array:
    """Where the first maximum, or the last NaN, of each window lies in its flattened channel."""
    image, axes = _prepared(x, kernel, sliding)
    source, rank = windows.padded(image, axes, identity("maximum", image.dtype)), len(axes)
    every, best = windows.windows(source, axes), windows.reduced("maximum", axes, source)
    hit = apply("equal", every, permuted(best, [*range(rank + 1), *[None] * rank, rank + 1]))
    flat = of_size(0)
    for place, axis in enumerate(axes, 1):
        places = _places(axis, every.shape, place, place + rank)
        hit = apply("bitwise_and", hit, _within(places, 0, axis.length))
        flat = apply("add", apply("multiply", flat, of_size(axis.length)), places)
    taps = range(rank + 1, 2 * rank + 1)
    found = tensors.reduce("minimum", apply("select", hit, flat, of_size(dims.INT_MAX)), taps)
    if image.dtype.kind == "f":
        nans = apply("select", apply("isnan", every), flat, of_size(-1))
        found = apply("select", apply("isnan", best), tensors.reduce("maximum", nans, taps), found)
    return memory.to_buffer(windows.channels_first(found))


def average_pool(
    x: Any,
    kernel: Sequence[Any],
    sliding: Sliding,
    count_include_pad: bool = False,
    divisor: int | None = None,
) -> Array:
    """What hangs over the pads in ceil mode is never counted. A `divisor` of 1 gives sums."""
    image, axes = _prepared(x, kernel, sliding)
    source = windows.padded(image.cast(working(image.dtype)), axes, 0)
    total, count = windows.reduced("add", axes, source), of_size(divisor or 1)
    for place, axis in enumerate(axes if divisor is None else ()):
        line = _counted_taps(axis, count_include_pad)
        count = apply("multiply", count, permuted(line, [0, *[None] * (len(axes) - place)]))
    count = count.cast(total.dtype)
    if total.dtype.kind == "f":
        result = apply("divide", total, count).cast(image.dtype)
    else:  # rounds towards zero
        result = apply("floor_divide", apply("subtract", total, apply("fmod", total, count)), count)
    return memory.to_buffer(windows.channels_first(result))


def _counted_taps(axis: Axis, with_pads: bool) -> Tensor:
    if not axis.overhang and (with_pads or axis.before == axis.after == 0):
        return of_size(axis.taps)
    low, end = (-axis.before, axis.length + axis.after) if with_pads else (0, axis.length)
    inside = _within(_places(axis, (axis.count, axis.taps), 0, 1), low, end)
    return tensors.reduce("add", inside.cast(I64), [1])


def adaptive_pool(x: Any, sizes: Sequence[Any], kind: Literal["max", "average"]) -> Array:
    """Pools the last axes to these sizes. Window `i` of `n` covers the `i`-th `n`-th of an axis."""
    given, counts = operands.tensor(x), operands.sizes(tuple(sizes))
    values, first = given.cast(working(given.dtype)), len(given.shape) - len(counts)
    if first < 0:
        raise ValueError(f"cannot pool {len(counts)} axes of an array of rank {len(given.shape)}")
    lengths, combiner = values.shape[first:], "maximum" if kind == "max" else "add"
    filled = dims.all_of(*(dims.lt(0, size) for size in (*lengths, *counts)))
    current().require(filled, ValueError, "cannot pool the sizes ", lengths, " to ", counts)
    if all(count == 1 for count in counts):
        values = tensors.reduce(combiner, values, range(first, len(values.shape)))
        if kind == "average":
            values = apply("divide", values, of_size(dims.product(lengths)).cast(values.dtype))
        values = values.seen_through(
            Window.of_axes(values.shape, [*range(first), *[None] * len(counts)])
        )
    else:
        for axis, count in enumerate(counts, first):
            if count != values.shape[axis]:
                values = _pooled_along(values, axis, count, combiner)
    return memory.to_buffer(values.cast(given.dtype))


def _pooled_along(values: Tensor, axis: int, count: Size, combiner: str) -> Tensor:
    length, rank = values.shape[axis], len(values.shape)
    widest = dims.floordiv(length + count - 1, count) + 1
    shape = (*values.shape[:axis], count, *values.shape[axis + 1 :], widest)
    scaled = apply("multiply", tensors.iota((count,)), of_size(length))
    starts = apply("floor_divide", scaled, of_size(count))
    ends = apply("floor_divide", apply("add", scaled, of_size(length + count - 1)), of_size(count))
    starts, ends = (permuted(line, [0, *[None] * (rank - axis)]) for line in (starts, ends))
    places = apply("add", starts, tensors.iota(shape, rank))
    indices = [tensors.iota(shape, each) for each in range(rank)]
    indices[axis] = apply("minimum", places, of_size(length - 1))
    neutral = values.number(identity(combiner, np.dtype(values.dtype)))
    terms = apply("select", apply("less", places, ends), tensors.gather(values, indices), neutral)
    result = tensors.reduce(combiner, terms, [rank])
    if combiner == "maximum":
        return result
    widths = permuted(apply("subtract", ends, starts), range(rank - axis))
    return apply("divide", result, widths.cast(result.dtype))

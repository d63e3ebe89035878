"""Windows that slide over the spatial axes of an image, as views of one padded copy."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from anyshape.dialect import dims
from anyshape.dialect.dims import Size
from anyshape.frontend import memory, numbers, operands, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.tensors import Shape, Tensor, Window

# Up to this many taps are written out in one expression, which keeps the vectors on the channels.
_UNROLLED_TAPS = 49


@dataclass(frozen=True)
class Sliding:
    """How a window moves, with an item for each spatial axis. Empty means steps of 1, or no pads.

    With `ceil_mode` a last window may hang over the end, if it starts before the trailing pad.
    """

    strides: Sequence[int] = ()
    before: Sequence[Any] = ()
    after: Sequence[Any] = ()
    dilations: Sequence[int] = ()
    ceil_mode: bool = False

    def axes(self, lengths: Shape, kernel: Shape) -> list[Axis]:
        rank = len(lengths)
        strides, dilations = (list(each) or [1] * rank for each in (self.strides, self.dilations))
        before, after = (
            list(map(numbers.size_of, each)) or [0] * rank for each in (self.before, self.after)
        )
        if any(len(each) != rank for each in (kernel, strides, dilations, before, after)):
            raise ValueError(f"the kernel, strides, pads and dilations must have {rank} axes each")
        if any(step < 1 for step in (*strides, *dilations)):
            raise ValueError("strides and dilations must be positive")
        rows: Any = zip(lengths, kernel, strides, dilations, before, after, strict=True)
        return [_axis(self.ceil_mode, *row) for row in rows]


@dataclass(frozen=True)
class Axis:
    length: Size
    taps: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    overhang: int  # the most that a window reaches past the trailing pad
    count: Size  # of windows


def _axis(
    ceil: bool, length: Size, taps: Size, stride: int, dilation: int, before: Size, after: Size
) -> Axis:
    emitter, overhang = current(), (stride - 1) * ceil
    padded, span = length + before + after, (taps - 1) * dilation + 1
    emitter.require(
        dims.all_of(dims.le(0, before), dims.le(0, after), dims.le(1, taps)),
        ValueError,
        "pads must not be negative, and a kernel must not be empty",
    )
    message = ("a window of ", span, " does not fit in an axis of ", padded, ", with its pads")
    emitter.require(dims.le(span, padded + overhang), ValueError, *message)
    last = dims.floordiv(padded + overhang - span, stride)
    if ceil:
        outside = emitter.facts.reduce(dims.le(length + before, last * stride))
        last = dims.choose(outside, last - 1, last)
    emitter.facts.assume(dims.le(0, last + 1 if ceil else last))
    return Axis(length, taps, stride, dilation, before, after, overhang, last + 1)


def permuted(values: Tensor, axes: Sequence[int | None]) -> Tensor:
    return values.seen_through(Window.of_axes(values.shape, axes)) if values.shape else values


def channels_last(image: Tensor) -> Tensor:
    if len(image.shape) < 3:
        raise ValueError("an image needs a batch axis, a channel axis and a spatial axis")
    return permuted(image, [0, *range(2, len(image.shape)), 1])


def channels_first(image: Tensor) -> Tensor:
    last = len(image.shape) - 1
    return permuted(image, [0, last, *range(1, last)])


def padded(image: Tensor, axes: Sequence[Axis], value: Any, extra: Size = 0) -> Tensor:
    """A channels-last image with its pads, and `extra` channels after its own. Whatever computes
    the image writes it in place."""
    pads = [*((axis.before, axis.after + axis.overhang) for axis in axes), (0, extra)]
    if all(pair == (0, 0) for pair in pads):
        return image
    lengths = (a + size + b for size, (a, b) in zip(image.shape[1:], pads, strict=True))
    shape = operands.reserve((image.shape[0], *lengths), image.dtype)
    target = memory.to_buffer(tensors.in_order(operands.undefined(shape, image.dtype)))
    terms = Window.of_axes(shape, range(len(shape))).terms
    filler = value if isinstance(value, Tensor) else image.number(value)
    sizes, starts = list(shape), list[Size]([0] * len(shape))
    for place, (before, after) in enumerate(pads, 1):
        for start, width in ((0, before), (before + image.shape[place], after)):
            if width != 0:
                starts[place], sizes[place] = start, width
                margin = memory.view(target, Window(tuple(sizes), starts, terms))
                memory.write(margin, tensors.fill(filler, margin.sizes))
        starts[place], sizes[place] = before, image.shape[place]
    memory.write(memory.view(target, Window(image.shape, starts, terms)), image)
    return memory.read(target)


def windows(source: Tensor, axes: Sequence[Axis]) -> Tensor:
    """`[batch, *windows, *taps, channels]`, of a padded channels-last image."""
    rank = len(axes)
    shape = (source.shape[0], *(a.count for a in axes), *(a.taps for a in axes), source.shape[-1])
    terms: list[tuple[int, int, Size]] = [(0, 0, 1), (rank + 1, 2 * rank + 1, 1)]
    for place, axis in enumerate(axes, 1):
        terms += [(place, place, axis.stride), (place, place + rank, axis.dilation)]
    return source.seen_through(Window(shape, [0] * (rank + 2), terms))


def in_planes(image: Tensor, axes: Sequence[Axis], value: Any, taps: int) -> Tensor:
    """`[batch, *windows, channels, *taps]` of a channels-last image, through a padded copy with its
    channels first. The last axis is widened to so many `taps`."""
    rank, channels, last = len(axes), image.shape[-1], axes[-1]
    wider = replace(last, taps=taps, after=last.after + taps - last.taps)
    spatial = [Axis(channels, channels, 1, 1, 0, 0, 0, 1), *axes[:-1], wider]
    planes = permuted(image, [0, rank + 1, *range(1, rank + 1), None])
    every = windows(padded(planes, spatial, value), spatial)
    return permuted(every, [0, *range(2, 2 * rank + 3)])


def reduced(
    kind: str, axes: Sequence[Axis], source: Tensor, weights: Tensor | None = None
) -> Tensor:
    """Reduces each window of a padded image, after multiplying by `[*taps, channels]` weights."""
    rank, every = len(axes), windows(source, axes)
    counts = [axis.taps for axis in axes if isinstance(axis.taps, int)]
    if len(counts) < rank or dims.bounds(dims.product(counts))[1] > _UNROLLED_TAPS:
        terms = every if weights is None else tensors.apply("multiply", every, weights)
        return tensors.reduce(kind, terms, range(rank + 1, 2 * rank + 1))
    one_tap = Window.of_axes(every.shape, [*range(rank + 1), 2 * rank + 1])
    total = None
    for tap in itertools.product(*map(range, counts)):
        term = every.seen_through(one_tap._replace(starts=[*[0] * (rank + 1), *tap, 0]))
        if weights is not None:
            line = Window(weights.shape[-1:], [*tap, 0], [(rank, 0, 1)])
            term = tensors.apply("multiply", term, weights.seen_through(line))
        total = term if total is None else tensors.apply(kind, total, term)
    assert total is not None
    return total

"""Order in memory, which is a fact of run time: asking an array's, and giving a new one its own.

A new array copies its order from prototypes, as in `np.empty_like`, and never reads their values.
Where there are several, each has a vote, and the rule for the operands of a ufunc decides.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from anyshape.dialect import dims, types
from anyshape.dialect.dims import Condition, Size
from anyshape.frontend import memory, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.tensors import Shape, Tensor, Window
from anyshape.frontend.values import Array, constant

# An axis of the prototype, and the axis of the new array that takes its stride.
Pairs = Sequence[tuple[int, int]]


def strides(array: Array) -> list[Size]:
    emitter = current()
    axes = range(array.ndim)
    return [
        emitter.symbol(emitter.value("ash.stride", [array.ir], types.SIZE, axis=k)) for k in axes
    ]


def spacing(prototype: Tensor, axis: int) -> Tensor:
    """A stride of the array that a tensor stands for, which need not be stored for that."""
    return Tensor(current().value("ash.spacing", [prototype.ir], types.SIZE, axis=axis))


def nested(values: Tensor, places: Sequence[Size]) -> Tensor:
    """The values, with each axis at its place in memory, from 0 for the outermost."""
    # Negative strides never count as dense, so the prototype also places the axes of size 1.
    terms = [(0, axis, place - len(places)) for axis, place in enumerate(places)]
    return tensors.like(values, tensors.iota((2,)).seen_through(Window(values.shape, [0], terms)))


def in_order_a(values: Tensor, prototype: Array) -> Tensor:
    """In Fortran order if only that describes the prototype, and otherwise in C order."""
    if prototype.contiguous or prototype.ndim < 2 or len(values.shape) < 2:
        return tensors.in_order(values)
    source, last = memory.read(prototype), len(values.shape) - 1
    steps = [current().symbol(spacing(source, axis).ir) for axis in range(prototype.ndim)]
    in_c, in_f = (_is_dense(source.shape, steps, prototype.dtype.itemsize, order) for order in "CF")
    is_turned = dims.all_of(in_f, dims.negation(in_c))
    return nested(values, [dims.choose(is_turned, last - k, k) for k in range(last + 1)])


def is_contiguous(array: Array, order: str = "C") -> Condition:
    if array.contiguous and (order == "C" or array.ndim < 2):
        return True
    return _is_dense(array.sizes, strides(array), array.dtype.itemsize, order)


def _is_dense(sizes: Shape, steps: Sequence[Size], itemsize: int, order: str) -> Condition:
    axes = list(zip(sizes, steps, strict=True))
    expected: Size = itemsize
    dense = []
    for size, stride in reversed(axes) if order == "C" else axes:
        dense.append(dims.any_of(dims.eq(size, 1), dims.eq(stride, expected)))
        expected = expected * size
    return dims.any_of(dims.all_of(*dense), *(dims.eq(size, 0) for size in sizes))


def is_fortran(array: Array) -> Condition:
    """What the order "A" asks."""
    return dims.all_of(is_contiguous(array, "F"), dims.negation(is_contiguous(array)))


def in_memory_order(array: Array) -> Array:
    """A view whose axes go from the longest stride to the shortest."""
    if array.contiguous or array.ndim < 2:
        return array
    steps, axes = [dims.maximum(step, -step) for step in strides(array)], range(array.ndim)
    places = [
        sum(
            dims.choose((dims.le if other < axis else dims.lt)(steps[axis], steps[other]), 1, 0)
            for other in axes
            if other != axis
        )
        for axis in axes
    ]
    shape = []
    for own in axes:
        size = array.sizes[0]
        for axis in axes[1:]:
            size = dims.choose(dims.eq(places[axis], own), array.sizes[axis], size)
        shape.append(size)
    terms = [(a, own, dims.choose(dims.eq(places[a], own), 1, 0)) for a in axes for own in axes]
    return memory.view(array, Window(tuple(shape), [0] * array.ndim, terms))


def new_in_order(values: Tensor, order: Any, prototype: Array | None) -> Array:
    """A new array in one of NumPy's orders. "K" and "A" look to the prototype."""
    order = constant(order, "`order`") or "K"
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if order in ("C", "F") or prototype is None:
        return memory.to_buffer(tensors.in_order(values, "F" if order == "F" else "C"))
    if order == "A":
        return memory.to_buffer(in_order_a(values, prototype))
    if prototype.contiguous or prototype.ndim < 2 or prototype.ndim != len(values.shape):
        return memory.to_buffer(tensors.in_order(values))
    return memory.to_buffer(tensors.like(values, resized(memory.read(prototype), values.shape)))


def resized(prototype: Tensor, shape: Shape) -> Tensor:
    """The strides of a prototype, under another shape."""
    return prototype.seen_through(
        Window.of_axes(prototype.shape, range(len(shape)))._replace(shape=shape)
    )


def vote(prototype: Tensor, shape: Shape, pairs: Pairs, weight: Size = 1) -> Tensor:
    """A prototype's say in the order of these axes. A size of 1 or a weight of 0 has none."""
    terms = [
        (theirs, ours, dims.choose(dims.eq(prototype.shape[theirs], 1), 0, weight))
        for theirs, ours in pairs
        if prototype.shape[theirs] != 1
    ]
    return prototype.seen_through(Window(shape, [0] * len(prototype.shape), terms))


def elected(values: Tensor, votes: Sequence[Tensor]) -> Tensor:
    """The values, in the order that a ufunc would give the result of these operands."""
    if not votes or sum(size != 1 for size in values.shape) < 2:
        return tensors.in_order(values)
    flags = [each.cast(types.BOOL) for each in votes]
    flags *= 2 if len(flags) == 1 else 1
    return tensors.like(values, reduce(partial(tensors.apply, "bitwise_or"), flags))

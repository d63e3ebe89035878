"""Strides and contiguity, which are facts of run time."""

from __future__ import annotations

from typing import Any

from anyshape.dialect import dims, types
from anyshape.dialect.dims import Condition, Size
from anyshape.frontend import memory, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch
from anyshape.frontend.tensors import Tensor, Window
from anyshape.frontend.values import Array, constant


def strides(array: Array) -> list[Size]:
    emitter = current()
    axes = range(array.ndim)
    return [
        emitter.symbol(emitter.value("ash.stride", [array.ir], types.SIZE, axis=k)) for k in axes
    ]


def is_contiguous(array: Array, order: str = "C") -> Condition:
    if array.contiguous and (order == "C" or array.ndim < 2):
        return True
    axes = list(zip(array.sizes, strides(array), strict=True))
    expected: Size = array.dtype.itemsize
    dense = []
    for size, stride in reversed(axes) if order == "C" else axes:
        dense.append(dims.any_of(dims.eq(size, 1), dims.eq(stride, expected)))
        expected = expected * size
    return dims.any_of(dims.all_of(*dense), *(dims.eq(size, 0) for size in array.sizes))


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


def new_in_order(values: Tensor, order: Any, model: Array | None) -> Array:
    """A new array in one of NumPy's orders. "K" keeps that of the values."""
    order = constant(order, "`order`") or "K"
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if order == "A" and model is not None and len(values.shape) > 1:
        found: Array = branch(
            is_fortran(model),
            lambda: new_in_order(values, "F", None),
            lambda: new_in_order(values, "C", None),
        )
        return found
    return memory.hold(values if order in ("K", "A") else tensors.in_order(values, order))

"""Lets a new array take its order in memory from others, whose values it never reads."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from anyshape.dialect import dims
from anyshape.dialect.dims import Size
from anyshape.dialect.types import BOOL
from anyshape.frontend import tensors
from anyshape.frontend.tensors import Shape, Tensor, Window

# An axis of the model, and the axis of the new array that takes its stride.
Pairs = Sequence[tuple[int, int]]


def resized(model: Tensor, shape: Shape) -> Tensor:
    """The strides of a model, under another shape."""
    return model.seen_through(Window.of_axes(model.shape, range(len(shape)))._replace(shape=shape))


def vote(model: Tensor, shape: Shape, pairs: Pairs, weight: Size = 1) -> Tensor:
    """A model's say in the order of these axes. One of size 1 has none, nor has a weight of 0."""
    terms = [
        (theirs, ours, dims.choose(dims.eq(model.shape[theirs], 1), 0, weight))
        for theirs, ours in pairs
        if model.shape[theirs] != 1
    ]
    return model.seen_through(Window(shape, [0] * len(model.shape), terms))


def elected(values: Tensor, votes: Sequence[Tensor]) -> Tensor:
    """The values, in the order that a ufunc would give the result of these operands."""
    if not votes or sum(size != 1 for size in values.shape) < 2:
        return tensors.in_order(values)
    flags = [each.cast(BOOL) for each in votes]
    flags *= 2 if len(flags) == 1 else 1
    return tensors.like(values, reduce(partial(tensors.apply, "bitwise_or"), flags))


def joining_votes(parts: Sequence[Tensor], shape: Shape, axis: int) -> list[Tensor]:
    """What each part says about the order of their concatenation."""
    pairs = [(each, each) for each in range(len(shape))]
    if 0 < axis < len(shape) - 1 and all(part.shape[axis] == 1 for part in parts):
        pairs[axis] = (axis - 1, axis)  # NumPy keeps a new axis just inside the one before it
    return [vote(part, shape, pairs) for part in parts if sum(n != 1 for n in part.shape) > 1]

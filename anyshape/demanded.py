"""Which elements of its weights a program may read. An artifact stores no others.

The demand on a value comes from its uses. Whatever is not understood demands every element.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from mlir import ir
from numpy.typing import NDArray

from anyshape.dialect.access import Op, Value, attribute, body, functions
from anyshape.dialect.context import using_mlir
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.types import I64, Form, type_of
from anyshape.dialect.usedef import producer, uses
from anyshape.dialect.verify import parse
from anyshape.dialect.views import View
from anyshape.runtime.weights import Mask

Shape: TypeAlias = tuple[int, ...]
Numbers: TypeAlias = NDArray[np.int64] | None  # all that an integer may be, or None for any

_MAX_DEPTH = 48
_MAX_NUMBERS = 1 << 22

# Each element of the result comes from the same place in the operand.
_POINTWISE = {"read", "to_buffer", "part", "in_order", "like"}
_POINTWISE |= {row.name for row in ELEMENTWISE.values()}
# The operands of which only the layout counts, or that are only written.
_UNREAD = {
    *[("dim", 0), ("stride", 0), ("writable", 0), ("overlaps", 0), ("overlaps", 1)],
    *[("like", 1), ("write", 0)],
}
_INDEX_ARITHMETIC = ("add", "subtract", "multiply", "minimum", "maximum")
_WRAPPING = ("right_shift", "bitwise_and")  # with which a negative index counts from the end


def demanded_elements(text: str, weights: Sequence[NDArray[Any]]) -> list[Mask]:
    """For each weight of a traced program. Indices among the weights count as they are now."""
    with using_mlir():
        module = parse(text)
        refs = [a for a in body(functions(module)[-1]).arguments if type_of(a).form is Form.REF]
        given = dict(zip(refs[-len(weights) :], weights, strict=True))
        analysis = _Analysis(given)
        return [analysis.demand(ref, weight.shape, 0) for ref, weight in given.items()]


class _Analysis:
    def __init__(self, weights: dict[Value, NDArray[Any]]) -> None:
        self._weights = weights
        self._demands: dict[tuple[Value, Shape], Mask] = {}
        self._numbers: dict[Value, Numbers] = {}

    def demand(self, value: Value, shape: Shape, depth: int) -> Mask:
        """What is read of `value`, when it has this shape."""
        if not depth:
            self._demands.clear()  # the masks of one weight at a time
        if (value, shape) not in self._demands:
            self._demands[value, shape] = None  # which a cycle through a variable finds
            if shape and depth < _MAX_DEPTH:
                self._demands[value, shape] = _union(self._of_uses(value, shape, depth + 1), shape)
        return self._demands[value, shape]

    def _of_uses(self, value: Value, shape: Shape, depth: int) -> Iterator[Mask]:
        for op, port in uses(value):
            name = op.name.removeprefix("ash.")
            if (name, port) in _UNREAD:
                continue
            if (name, port) == ("scatter", 0) and attribute(op, "kind") == "assign":
                continue
            if name in _POINTWISE:
                yield self.demand(op.result, shape, depth)
            elif name == "set":
                gets = (user for user, _ in uses(op.operands[0]) if user.name == "ash.get")
                yield from (self.demand(get.result, shape, depth) for get in gets)
            elif name == "reshape":
                yield self._of_reshape(op, shape, depth)
            elif name == "view":
                yield self._of_view(op, shape, depth)
            elif (name, port) == ("gather", 0):
                yield _grid([self.numbers(index) for index in list(op.operands)[1:]], shape)
            else:
                yield None

    def _of_reshape(self, op: Op, shape: Shape, depth: int) -> Mask:
        sizes = self._constants(list(op.operands)[1:])
        if sizes is None or math.prod(sizes) != math.prod(shape):
            return None
        mask = self.demand(op.result, sizes, depth)
        return None if mask is None else mask.reshape(shape)

    def _of_view(self, op: Op, shape: Shape, depth: int) -> Mask:
        view = View.of(op)
        sizes, starts = self._constants(view.sizes), self._constants(view.starts)
        steps = self._constants(term.step for term in view.terms)
        if sizes is not None and starts is not None and steps is not None:
            is_small = min(sizes, default=0) >= 0 and math.prod(sizes) <= math.prod(shape)
            inner = self.demand(op.result, sizes, depth) if is_small else None
            if is_small and inner is None and len({t.result for t in view.terms}) < len(steps):
                inner = np.ones(sizes, bool)  # a diagonal, which is no grid
            if inner is not None:
                points = np.nonzero(inner)
                indices = np.repeat(np.array(starts)[:, None], len(points[0]), axis=1)
                for term, step in zip(view.terms, steps, strict=True):
                    indices[term.source] += step * points[term.result]
                mask = np.zeros(shape, bool)
                mask[tuple(indices[:, ((indices >= 0) & (shape > indices.T).T).all(0)])] = True
                return mask
        axes = [self.numbers(start) for start in view.starts]
        for source, result, stride in view.terms:
            positions = _span(np.zeros(1, I64), self.numbers(view.sizes[result]))
            moves = _combined("multiply", positions, self.numbers(stride))
            axes[source] = _combined("add", axes[source], moves)
        return _grid(axes, shape)

    def _constants(self, values: Iterable[Any]) -> Shape | None:
        found = [self.numbers(value) for value in values]
        known = tuple(each.item() for each in found if each is not None and each.size == 1)
        return known if len(known) == len(found) else None

    def numbers(self, value: Any, depth: int = 0) -> Numbers:
        """What an integer may be, or any element of an array of them."""
        if value not in self._numbers:
            is_followed = depth < _MAX_DEPTH and type_of(value).dtype.kind in "iu"
            self._numbers[value] = self._find_numbers(value, depth + 1) if is_followed else None
        return self._numbers[value]

    def _find_numbers(self, value: Value, depth: int) -> Numbers:
        if value in self._weights:
            weight = self._weights[value]
            return np.unique(weight.astype(I64)) if weight.size <= _MAX_NUMBERS else None
        op = producer(value)
        if op is None:
            loop = ir.BlockArgument(value).owner.owner.operation
            if loop.name != "ash.for":
                return None
            return _span(*(self.numbers(bound, depth) for bound in loop.operands))
        name, operands = op.name.removeprefix("ash."), (self.numbers(v, depth) for v in op.operands)
        if name in ("read", "view", "in_order", "compress"):  # a ref is known only if a weight's
            return next(operands)
        if type_of(value).dtype != I64:
            return None
        if name == "constant":
            return np.array([ir.IntegerAttr(op.attributes["value"]).value], I64)
        if name == "cast":
            return next(operands)
        if name == "iota":
            return _span(np.zeros(1, I64), next(operands))
        return _combined(name, *operands) if name in _INDEX_ARITHMETIC + _WRAPPING else None


def _span(first: Numbers, stop: Numbers) -> Numbers:
    if first is None or stop is None or not first.size or not stop.size:
        return None
    low, high = int(first.min()), int(stop.max())
    return np.arange(low, max(low, high), dtype=I64) if high - low <= _MAX_NUMBERS else None


def _combined(ufunc: str, a: Numbers, b: Numbers) -> Numbers:
    if a is None or b is None or a.size * b.size > _MAX_NUMBERS:
        return None
    return np.unique(np.asarray(getattr(np, ufunc).outer(a, b), I64))


def _grid(axes: Sequence[Numbers], shape: Shape) -> Mask:
    """Every combination of these indices. A guard keeps the program from those out of range."""
    inside = [
        np.arange(size) if axis is None else axis[(axis >= 0) & (axis < size)]
        for axis, size in zip(axes, shape, strict=True)
    ]
    if tuple(map(len, inside)) == shape:
        return None
    mask = np.zeros(shape, bool)
    mask[np.ix_(*inside)] = True
    return mask


def _union(masks: Iterable[Mask], shape: Shape) -> Mask:
    total = np.zeros(shape, bool)
    for mask in masks:
        if mask is None:
            return None
        total |= mask
    return None if total.all() else total

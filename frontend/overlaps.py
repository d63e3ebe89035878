"""Refuses, at run time, the writes whose result in NumPy depends on the order of its own loops.

Everywhere else NumPy reads all of a source before it writes, as `ash.write` does.
"""

from __future__ import annotations

from functools import partial, reduce
from typing import Any, NamedTuple

from anyshape.dialect import dims, types
from anyshape.dialect.access import Value
from anyshape.dialect.dims import Condition, Size
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import made_by, producer
from anyshape.dialect.views import View
from anyshape.frontend.emitter import current
from anyshape.frontend.tensors import Window
from anyshape.frontend.values import Array
from anyshape.runtime.errors import UnsupportedError


def _query(name: str, ref: Value, axis: int) -> Value:
    return current().value(name, [ref], types.SIZE, axis=axis)


def _overlap(a: Value, b: Value) -> Condition:
    return current().condition(current().value("ash.overlaps", [a, b], types.FLAG))


def note_broadcast(view: Array) -> None:
    """For one that may be written to."""
    current().known["broadcast", view.ir] = True


def refuse_repeated_elements(target: Array) -> None:
    """Tests the array that the target is cut from, so that a loop over its rows tests once."""
    emitter, ref = current(), target.ir
    axes = {axis for axis, size in enumerate(target.sizes) if size != 1}
    while axes and not (is_broadcast := ("broadcast", ref) in emitter.known):
        op = producer(ref)
        if op is None or op.name not in ("ash.view", "ash.part", "ash.reshape"):
            break
        ref = op.operands[0]
        if op.name == "ash.view":
            axes = {term.source for term in View.of(op).terms if term.result in axes}
        elif op.name == "ash.reshape":
            axes = set(range(type_of(ref).rank))
    if axes and (is_broadcast or not target.memory.is_own):
        emitter.forbid(
            _may_repeat(ref, sorted(axes)),
            UnsupportedError,
            "writing to an array whose elements overlap each other is not supported; write to a "
            "copy, or to one element at a time",
        )


def _may_repeat(ref: Value, axes: list[int]) -> Value:
    """False if a step along each axis clears all that the axes with shorter steps reach."""
    emitter = current()
    apply, zero = emitter.apply, emitter.size(0)
    steps = {axis: apply("absolute", _query("ash.stride", ref, axis)) for axis in axes}
    lasts = {
        axis: apply("subtract", _query("ash.dim", ref, axis), emitter.size(1)) for axis in axes
    }
    falls_short = []
    for axis in axes:
        reach = emitter.size(type_of(ref).dtype.itemsize)
        for other in (other for other in axes if other != axis):
            is_inner = apply("less_equal", steps[other], steps[axis])
            span = apply("multiply", steps[other], lasts[other])
            reach = apply("add", reach, apply("select", is_inner, span, zero))
        moves = apply("less", zero, lasts[axis])
        falls_short.append(apply("bitwise_and", moves, apply("less", steps[axis], reach)))
    # An empty array may have any strides.
    filled = (apply("less_equal", zero, last) for last in lasts.values())
    repeats = reduce(partial(apply, "bitwise_or"), falls_short)
    return reduce(partial(apply, "bitwise_and"), filled, repeats)


def _may_share(target: Array, source: Any) -> bool:
    if not isinstance(source, Array) or not source.ndim or source.ir == target.ir:
        return False
    return source.dtype == target.dtype and source.memory.may_share_with(target.memory)


def coincide(a: Array, b: Array) -> Condition:
    """Whether they are one view of the same elements, given that neither is empty."""
    if a.ndim != b.ndim:
        return False
    emitter, first = current(), Window((), [0] * a.ndim, [])
    strides = (
        [emitter.symbol(_query("ash.stride", each.ir, axis)) for axis in range(a.ndim)]
        for each in (a, b)
    )
    start = _overlap(first.apply(a.ir, a.sizes), first.apply(b.ir, b.sizes))
    return dims.all_of(start, *map(dims.eq, a.sizes, b.sizes), *map(dims.eq, *strides))


def refuse_overlap(target: Array, source: Any, write: str) -> None:
    """For the values, the mask or the indices of a write that NumPy makes as it reads them."""
    if _may_share(target, source):
        is_single = dims.all_of(*(dims.le(size, 1) for size in source.sizes))
        is_apart = dims.negation(_overlap(target.ir, source.ir))
        current().require(
            dims.any_of(is_apart, is_single, coincide(target, source)),
            UnsupportedError,
            f"{write} is not supported where an operand overlaps the array that it writes to, "
            "since NumPy reads what it has just written; pass a copy",
        )


class _Line(NamedTuple):
    """A view with one axis, by its start and its step along each axis of what it is cut from."""

    base: Value
    starts: list[Size]
    steps: list[Size]


def _line(ref: Value) -> _Line:
    line, symbol = _Line(ref, [0], [1]), current().symbol
    while (op := made_by(line.base, "ash.view")) is not None:
        view: Any = View.of(op)
        starts, steps = list(map(symbol, view.starts)), list[Size]([0] * len(view.starts))
        for source, result, step in view.terms:
            starts[source] += symbol(step) * line.starts[result]
            steps[source] += symbol(step) * line.steps[result]
        line = _Line(op.operands[0], starts, steps)
    return line


def refuse_crossing(target: Array, source: Any) -> None:
    """Of two slices of a line, NumPy picks a direction to copy in from their first elements alone.

    That fails if one overtakes the other, as in `a[::2] = a[:n]`.
    """
    if not _may_share(target, source) or (target.ndim, source.ndim) != (1, 1):
        return
    ours, theirs = _line(target.ir), _line(source.ir)
    moving = [axis for axis, step in enumerate(ours.steps) if step != 0]
    if ours.base != theirs.base or ours.steps == theirs.steps or len(moving) != 1:
        return
    [axis] = moving
    if [each for each, step in enumerate(theirs.steps) if step != 0] != moving:
        return
    step, other_step = ours.steps[axis], theirs.steps[axis]
    # How far the target is ahead in memory, at the low end and at the high end.
    stride = current().symbol(_query("ash.stride", ours.base, axis))
    sign, first = dims.choose(dims.lt(stride, 0), -1, 1), ours.starts[axis] - theirs.starts[axis]
    last = first + (step - other_step) * (target.sizes[0] - 1)
    rises = dims.lt(0, step * sign)
    low, high = dims.choose(rises, first, last) * sign, dims.choose(rises, last, first) * sign
    crosses = dims.any_of(
        dims.all_of(dims.le(low, 0), dims.lt(0, high)),
        dims.all_of(dims.lt(0, low), dims.lt(high, 0)),
    )
    is_risky = dims.all_of(dims.lt(0, step * other_step), crosses, dims.lt(2, source.sizes[0]))
    if current().facts.prove(is_risky) is not False:
        current().require(
            dims.negation(dims.all_of(is_risky, _overlap(target.ir, source.ir))),
            UnsupportedError,
            "assigning a slice to one that overtakes it is not supported, since NumPy reads what "
            "it has just written; assign a copy",
        )

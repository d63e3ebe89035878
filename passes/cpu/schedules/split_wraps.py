"""`split-wraps`: a kernel that reads a rolled array runs once for each box in which no index wraps.

Within a box those loads are plain, so a periodic stencil is as fast as one with edges.
"""

from __future__ import annotations

from collections import defaultdict
from functools import partial, reduce
from typing import NamedTuple

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, body, captures, made_by, redirect, uses, walk
from anyshape.dialect.builder import Builder
from anyshape.passes.kernels.anatomy import host_kernels, is_ordered, shift_index, sizes_of
from anyshape.passes.kernels.reductions import combine


class _Wrap(NamedTuple):
    """Of `start + step * index`, which passes `period` at the index `cut`, if it does at all."""

    op: Op
    start: Value
    step: Value
    period: Value
    cut: Value


def split_wraps(module: ir.Module) -> bool:
    """Says whether it changed anything."""
    changed = False
    for kernel in host_kernels(module):
        if not is_ordered(kernel) and (wraps := _wraps_by_axis(kernel)):
            _split(kernel, wraps)
            changed = True
    return changed


def _wraps_by_axis(kernel: Op) -> dict[int, list[_Wrap]]:
    found, ops = defaultdict(list), [op for op in walk(kernel) if op.name == "ash.wrap"]
    axes, outside = list(body(kernel).arguments), set(captures(kernel)) if ops else set()
    host = Builder.before(kernel)
    for op in ops:
        index, period = op.operands
        addends = []
        if (add := made_by(index, "ash.add")) and add.operands[1] in outside:
            index, addends = add.operands[0], [add.operands[1]]
        position = made_by(index, "ash.position")
        *numbers, index = position.operands if position else (host.size(0), host.size(1), index)
        is_invariant = position is None or outside.issuperset(numbers)
        if len(numbers) == 2 and index in axes and is_invariant and period in outside:
            start, step = reduce(partial(host.apply, "add"), addends, numbers[0]), numbers[1]
            # Going up, it is the first index at or above the period. Going down, the first below.
            gap = host.apply("subtract", period, start)
            rises = host.cast(host.apply("less", host.size(0), step), types.I64)
            last = host.apply("floor_divide", host.apply("subtract", gap, rises), step)
            cut = host.apply("add", last, host.size(1))
            found[axes.index(index)].append(_Wrap(op, start, step, period, cut))
    return found


def _split(kernel: Op, wraps: dict[int, list[_Wrap]]) -> None:
    host, sizes = Builder.after(kernel), sizes_of(kernel)
    users, axes = [uses(result) for result in kernel.results], sorted(wraps)

    def boxes(remaining: list[int], accumulators: list[Value]) -> list[Value]:
        if not remaining:
            host.move(kernel)
            return combine(host, kernel, accumulators, list(kernel.results))
        axis, *rest = remaining

        def segment(state: list[Value]) -> tuple[Value, list[Value]]:
            first, stop = state[0], sizes[axis]
            for wrap in wraps[axis]:
                is_ahead = host.apply("less", first, wrap.cut)
                stop = host.apply("select", is_ahead, host.apply("minimum", stop, wrap.cut), stop)
            _confine(host, kernel, axis, wraps[axis], first, stop)
            return host.apply("less", stop, sizes[axis]), [stop, *boxes(rest, state[1:])]

        return host.repeat([host.size(0), *accumulators], segment)[1:]

    results = boxes(axes, list(kernel.operands)[: len(kernel.results)])
    redirect(users, results)


def _confine(
    host: Builder, kernel: Op, axis: int, wraps: list[_Wrap], first: Value, stop: Value
) -> None:
    index = body(kernel).arguments[axis]
    kernel.operands[len(kernel.results) + axis] = host.apply("subtract", stop, first)
    shift_index(index, host.size(1), first, host)
    for op, start, step, period, _ in wraps:
        begin = host.apply("wrap", host.size(host.add(start, host.multiply(step, first))), period)
        plain = Builder.before(op).value("ash.position", [begin, step, index], types.SIZE)
        op.result.replace_all_uses_with(plain)

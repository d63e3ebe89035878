"""Split an index range: a kernel runs once for each box in which no `wrap` changes sides."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, body, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.usedef import redirect, uses
from anyshape.passes.analysis.accesses import defined_in
from anyshape.passes.analysis.indices import index_of
from anyshape.passes.kernels.anatomy import sizes_of
from anyshape.passes.kernels.building import emit
from anyshape.passes.kernels.reductions import combine
from anyshape.passes.loops.subscripts import shift_index


class _Wrap(NamedTuple):
    """Of `start + step * index`, which passes `period` at the index `cut`, if it does at all."""

    op: Op
    start: Value
    step: Value
    period: Value
    cut: Value


def split_at_wraps(kernel: Op) -> bool:
    """Says whether it found any that moves with one axis alone."""
    found, ops = defaultdict(list), [op for op in walk(kernel) if op.name == "ash.wrap"]
    host, inside = Builder.before(kernel), defined_in(kernel) if ops else set()
    for op in (op for op in ops if op.operands[1] not in inside):
        period, index = op.operands[1], index_of(op.operands[0], inside)
        for axis, counter in enumerate(body(kernel).arguments):
            parts = index.split(counter)
            if parts[0].terms and not any(part.uses_any(inside) for part in parts):
                step, start = (emit(host, part) for part in parts)
                # Going up, the first index at or above the period. Going down, the first below.
                gap = host.apply("subtract", period, start)
                rises = host.cast(host.apply("less", 0, step), types.I64)
                last = host.apply("floor_divide", host.apply("subtract", gap, rises), step)
                found[axis].append(_Wrap(op, start, step, period, host.apply("add", last, 1)))
    if found:
        _split(kernel, found)
    return bool(found)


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
        begin = host.apply("wrap", host.add(start, host.multiply(step, first)), period)
        plain = Builder.before(op).position(begin, step, index)
        op.result.replace_all_uses_with(plain)

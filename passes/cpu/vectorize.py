"""`vectorize`: widens the scalar body of each `simd` loop to vector ops.

A loop gets a fast body or two for whole groups of lanes at unit or zero strides, and a narrower,
general one, under a mask, for its tail, other strides and unusual scalars. All compute alike, so
they round alike. All branches and loops in a body are taken by all lanes together.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import TypeAlias

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import (
    Op,
    Value,
    attribute,
    blocks_of,
    body,
    made_by,
    ops_of,
    replace,
    walk,
    yielded,
)
from anyshape.dialect.types import type_of
from anyshape.passes.cpu.machine import Machine, part_types
from anyshape.passes.cpu.vector_memory import Lanes, Linear
from anyshape.passes.cpu.widening import Kinds, Widener, lanes_in
from anyshape.runtime.targets import Target

# A long float sum is a tree of subtotals over this many groups, so errors do not pile up.
_SUBTOTALS = (64 * 64, 64)
_NARROW_SUBTOTALS = (16,)  # as many terms as NumPy adds in a row; the subtotals are widened
_LIGHT_OPS = 10  # for each load

# The steps that a dense body takes for granted. None stands for the general body.
Steps: TypeAlias = dict[Value, int] | None


def vectorize(module: ir.Module, target: Target) -> None:
    for op in [op for op in walk(module.operation) if op.name in ("ash.simd", "ash.simd_fold")]:
        _hoist_invariants(op)
        loop = _Loop(op, target)
        replace(op, loop.emit_for_one_thread() if target.gpu else loop.emit())


def _hoist_invariants(loop: Op) -> None:
    """Computes once, and on scalars, what does not depend on the loop. No arithmetic traps."""
    inside = set(body(loop).arguments)
    for op in ops_of(body(loop)):
        for inner in walk(op) if len(op.regions) else [op]:
            pure = inner.name.startswith(("arith.", "math.", "complex.", "builtin."))
            if pure and inside.isdisjoint(inner.operands) and not _may_trap(inner):
                inner.move_before(loop)
            else:
                inside.update(inner.results)
                inside.update(value for block in blocks_of(inner) for value in block.arguments)


def _may_trap(op: Op) -> bool:
    return op.name in ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")


class _Loop:
    def __init__(self, op: Op, target: Target) -> None:
        self._op, self._target, self._kinds = op, target, Kinds(op)
        self._lanes: int = attribute(op, "lanes")
        self._builder = Machine(ir.InsertionPoint(op), op.location)
        self._builder.on_device = bool(target.gpu)
        self._is_fold = bool(len(op.results))
        self._widens = self._is_fold and yielded(body(op)).type != op.result.type

    def emit(self) -> list[Value]:
        builder, op = self._builder, self._op
        count, whole = op.operands[-1], builder.word(0)
        totals = self._identity(self._lanes)
        if lanes := attribute(op, "dense"):
            for fixed in self._dense_bodies():
                if "repeatable" in op.attributes:
                    whole = self._cover(lanes, whole, count, fixed)
                    continue
                stop = builder.binary("andi", count, -lanes)
                first, whole = whole, builder.choose(self._has_steps(fixed), stop, whole)
                totals = self._sweep(lanes, first, whole, totals, fixed)
        totals = self._sweep(self._lanes, whole, count, totals, None)
        return [self._across_lanes(totals)] if totals else []

    def _cover(self, lanes: int, done: Value, count: Value, fixed: dict[Value, int]) -> Value:
        """Leaves no tail: the last group steps back over points that are already done."""
        builder = self._builder
        has_room = builder.compare("sge", builder.binary("subi", count, done), lanes)
        fits = builder.binary("andi", self._has_steps(fixed), has_room)
        last = builder.plus(count, -lanes)

        def stretch(first: Value, _: list[Value]) -> list[Value]:
            start = builder.binary("minsi", first, last)
            return self._sweep(lanes, start, builder.plus(last, 1), [], fixed)

        whole = builder.binary("andi", count, -lanes)
        builder.count([builder.word(0), builder.choose(fits, count, 0), whole], [], stretch)
        return builder.choose(fits, count, done)

    def _identity(self, count: int, of_terms: bool = False) -> list[Value]:
        if not self._is_fold:
            return []
        builder, lanes = self._builder, Lanes(self._builder, self._target, count, None)
        if of_terms and self._widens:
            kinds = part_types(type_of(yielded(body(self._op))).dtype)
            return [lanes.zeros(lanes.wide(kind)) for kind in kinds]
        return list(map(lanes.splat, builder.split(self._op.operands[0])))

    def emit_for_one_thread(self) -> list[Value]:
        """A GPU's thread has one group at most. Unless it is whole and aligned, it goes singly."""
        builder, op, count = self._builder, self._op, self._op.operands[-1]
        is_whole = builder.compare("eq", count, self._lanes)
        fits = builder.binary("andi", self._has_steps(self._kinds.stored), is_whole)
        for access in self._kinds.accesses:
            position = made_by(access.operands[0], "ash.position")
            if position is not None and position.result in self._kinds.steps:
                span = builder.times(self._kinds.steps[position.result], self._lanes)
                excess = builder.binary("maxsi", builder.plus(span, -1), 0)
                offset = builder.binary("andi", position.operands[0], excess)
                fits = builder.binary("andi", fits, builder.compare("eq", offset, 0))

        def together() -> list[Value]:
            totals = self._trip(
                self._lanes, {}, count, builder.word(0), self._identity(self._lanes)
            )
            return [self._across_lanes(totals)] if totals else []

        def single(lane: Value, totals: list[Value]) -> list[Value]:
            values = builder.inline(body(op), [lane])
            return builder.inline(body(op, 1), totals + values) if totals else []

        bounds, initial = list(map(builder.word, (0, count, 1))), list(op.operands)[:-1]
        singly = partial(builder.count, bounds, initial, single)
        return builder.branch(fits, list(op.results.types), together, singly)

    def _has_steps(self, fixed: dict[Value, int]) -> Value:
        """Whether these steps are as given, the others' unit or 0, and no rare path is certain."""
        builder, tests = self._builder, []
        for step, size in self._kinds.units:
            numbers = [size] if step in fixed else [size, 0]
            fits = [builder.compare("eq", step, number) for number in numbers]
            tests.append(reduce(partial(builder.binary, "ori"), fits))
        always = builder.integer(1, types.FLAG.mlir)
        usual = [builder.binary("xori", flag, always) for flag in self._kinds.settled.values()]
        return reduce(partial(builder.binary, "andi"), [*tests, *usual], always)

    def _dense_bodies(self) -> list[dict[Value, int]]:
        """The steps that each takes for granted. Testing a load for a step of 0 on every trip
        would be much of the work of a light loop."""
        kinds = self._kinds
        loads = len({step for step, _ in kinds.units} - kinds.stored.keys())
        is_light = loads > 1 and kinds.length < _LIGHT_OPS * (loads + 4) and not kinds.has_loops
        return [dict(kinds.units)] * is_light + [kinds.stored]

    def _sweep(
        self, lanes: int, first: Value, stop: Value, totals: list[Value], fixed: Steps
    ) -> list[Value]:
        builder, trip = self._builder, partial(self._trip, lanes, fixed, stop)

        def level(
            spans: Sequence[int], first: Value, stop: Value, totals: list[Value]
        ) -> list[Value]:
            if not spans:
                start = self._identity(lanes, of_terms=True)
                run = builder.count([first, stop, builder.word(lanes)], start, trip)
                return self._combine(totals, self._widened(self._halve(run, self._lanes)))
            span = builder.word(lanes * spans[0])

            def part(start: Value, so_far: list[Value]) -> list[Value]:
                end = builder.binary("minsi", builder.plus(start, span), stop)
                if len(spans) == 1:
                    return level((), start, end, so_far)
                subtotals = level(spans[1:], start, end, self._identity(self._lanes))
                return self._combine(so_far, subtotals)

            return builder.count([first, stop, span], totals, part)

        is_float = self._is_fold and type_of(self._op.result).dtype in (types.F64, types.C128)
        is_sum = is_float and any(op.name == "arith.addf" for op in ops_of(body(self._op, 1)))
        spans = _NARROW_SUBTOTALS if self._widens else _SUBTOTALS if is_sum else ()
        return level(spans, first, stop, totals)

    def _trip(
        self, count: int, fixed: Steps, stop: Value, index: Value, totals: list[Value]
    ) -> list[Value]:
        builder, block, active = self._builder, body(self._op), None
        if fixed is None:
            active = builder.binary("minsi", builder.binary("subi", stop, index), count)
        lanes = Lanes(builder, self._target, count, active)
        widener = Widener(lanes, self._kinds)
        widener.parts.update((step, [builder.word(size)]) for step, size in (fixed or {}).items())
        widener.lines[block.arguments[0]] = Linear(index, builder.word(1))
        widener.copy(ops_of(block)[: -2 if totals else -1])
        if not totals:
            return []
        values = widener.vectors(yielded(block))
        if lanes.mask is not None:
            neutral = self._identity(count, of_terms=True)
            values = list(map(partial(builder.choose, lanes.mask), values, neutral))
        return self._combine(totals, values)

    def _widened(self, parts: list[Value]) -> list[Value]:
        if not self._widens:
            return parts
        kind = ir.VectorType.get([self._lanes], types.scalar(types.F64).mlir)
        return [self._builder.value("arith.extf", [part], kind) for part in parts]

    def _combine(self, a: list[Value], b: list[Value]) -> list[Value]:
        if self._widens or not a:
            return list(map(partial(self._builder.binary, "addf"), a, b))
        block = body(self._op, 1)
        widener = Widener(Lanes(self._builder, self._target, lanes_in(a), None), self._kinds)
        widener.parts.update(zip(block.arguments, (a, b), strict=True))
        widener.copy(ops_of(block)[:-2])
        return widener.vectors(yielded(block))

    def _halve(self, totals: list[Value], until: int) -> list[Value]:
        while totals and (count := lanes_in(totals) // 2) >= until:
            lanes = Lanes(self._builder, self._target, count, None)
            low, high = (
                [lanes.shuffle(part, part, range(first, first + count)) for part in totals]
                for first in (0, count)
            )
            totals = self._combine(low, high)
        return totals

    def _across_lanes(self, totals: list[Value]) -> Value:
        builder, dtype = self._builder, type_of(self._op.result).dtype
        kind, zero = part_types(dtype)[0], builder.word(0)
        last = self._halve(totals, 1)
        return builder.join(
            [builder.value("llvm.extractelement", [part, zero], kind) for part in last], dtype
        )

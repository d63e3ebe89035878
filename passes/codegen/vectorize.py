"""`vectorize`: widens the scalar body of each `simd` loop to vector ops.

A loop gets a fast body or two for whole groups of lanes at unit or zero strides, and a narrower,
general one, under a mask, for its tail, other strides and unusual scalars. All compute alike, so
they round alike. All branches and loops in a body are taken by all lanes together.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attribute, blocks_of, body, ops_of, walk, yields
from anyshape.dialect.usedef import made_by, replace
from anyshape.passes.codegen.vector_accumulators import VectorAccumulators
from anyshape.passes.codegen.vector_memory import Lanes, Linear
from anyshape.passes.codegen.widening import Kinds, Widener
from anyshape.passes.codegen.words import WordBuilder
from anyshape.passes.structure import with_contents
from anyshape.runtime.targets import Target

_LIGHT_OPS = 10  # for each load
_MANY_LOADS = 4
_LIGHT_NEST = 80  # ops


class _Body(NamedTuple):
    lanes: int
    steps: dict[Value, int]  # that it takes for granted
    is_masked: bool = False
    is_dense: bool = True


def vectorize(module: ir.Module, target: Target) -> None:
    for op in [op for op in walk(module.operation) if op.name.startswith("ash.simd")]:
        _hoist_invariants(op)
        loop = _Loop(op, target)
        replace(op, loop.emit_for_one_thread() if target.gpu else loop.emit())


def _hoist_invariants(loop: Op) -> None:
    """Computes once, and on scalars, what does not depend on the loop. No arithmetic traps."""
    inside = set(body(loop).arguments)
    for op in ops_of(body(loop)):
        for inner in with_contents(op):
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
        self._op, self._target, self._kinds = op, target, Kinds(op, bool(target.gpu))
        self._lanes: int = attribute(op, "lanes")
        self._builder = WordBuilder(ir.InsertionPoint(op), op.location)
        self._builder.on_device = bool(target.gpu)
        self._accumulators = VectorAccumulators(self._builder, target, op, self._kinds)

    def emit(self) -> list[Value]:
        builder, op = self._builder, self._op
        count, whole = op.operands[-1], builder.word(0)
        accumulators, lanes = self._accumulators.start(self._lanes), attribute(op, "dense")
        select = "searches" in op.attributes and made_by(yields(body(op))[0], "arith.select")
        if lanes and select:
            whole, count = self._skip_misses(lanes, count, select.operands[0])
        elif lanes:
            for each in self._dense_bodies():
                if "repeatable" in op.attributes and not each.is_masked:
                    whole = self._cover(each, whole, count)
                    continue
                stop = builder.binary("maxsi", builder.binary("andi", count, -each.lanes), whole)
                if each.is_masked:  # it takes a tail of more than one register
                    is_long = builder.compare("slt", builder.plus(whole, self._lanes), count)
                    stop = builder.choose(is_long, count, whole)
                first, whole = whole, builder.choose(self._has_steps(each.steps), stop, whole)
                accumulators = self._sweep(each, first, whole, accumulators)
        general = _Body(self._lanes, {}, is_masked=True, is_dense=False)
        accumulators = self._sweep(general, whole, count, accumulators)
        return self._accumulators.across_lanes(accumulators)

    def _cover(self, dense: _Body, done: Value, count: Value) -> Value:
        """Leaves no tail: the last group steps back over points that are already done."""
        builder, lanes = self._builder, dense.lanes
        has_room = builder.compare("sge", builder.binary("subi", count, done), lanes)
        fits = builder.binary("andi", self._has_steps(dense.steps), has_room)
        last = builder.plus(count, -lanes)

        def stretch(first: Value, _: list[Value]) -> list[Value]:
            start = builder.binary("minsi", first, last)
            return self._sweep(dense, start, builder.plus(last, 1), [])

        whole = builder.binary("andi", count, -lanes)
        builder.count([builder.word(0), builder.choose(fits, count, 0), whole], [], stretch)
        return builder.choose(fits, count, done)

    def _skip_misses(self, lanes: int, count: Value, hit: Value) -> tuple[Value, Value]:
        """The points that a search has to look at: the first group with a hit, or else the tail."""
        builder, fixed = self._builder, self._kinds.stored
        whole = builder.choose(self._has_steps(fixed), builder.binary("andi", count, -lanes), 0)

        def iteration(state: list[Value]) -> tuple[Value, list[Value]]:
            found = self._group(Lanes(builder, self._target, lanes, None), fixed, state[0]).any(hit)
            following = builder.plus(state[0], lanes)
            again, index = builder.branch(
                builder.expect(found, False),
                [types.FLAG, types.SIZE],
                lambda: [builder.integer(0, found.type), state[0]],
                lambda: [builder.compare("slt", following, whole), following],
            )
            return again, [index]

        zero = builder.word(0)
        search = partial(builder.repeat, [zero], iteration)
        [first] = builder.branch(
            builder.compare("ne", whole, 0), [types.SIZE], search, lambda: [zero]
        )
        is_found = builder.compare("slt", first, whole)
        return first, builder.choose(is_found, builder.plus(first, lanes), count)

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
            start = self._accumulators.start(self._lanes)
            accumulators = self._iteration(_Body(self._lanes, {}), count, builder.word(0), start)
            return self._accumulators.across_lanes(accumulators)

        def single(lane: Value, accumulators: list[Value]) -> list[Value]:
            values = builder.inline(body(op), [lane])
            return builder.inline(body(op, 1), accumulators + values) if accumulators else []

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
        usual += dict.fromkeys(self._kinds.fixed_masks.values())
        return reduce(partial(builder.binary, "andi"), [*tests, *usual], always)

    def _dense_bodies(self) -> list[_Body]:
        """Testing a load for a step of 0 on every iteration would be much of the work of a light
        loop, so that has a body without such tests."""
        kinds, most, reduces = self._kinds, attribute(self._op, "dense"), len(self._op.results)
        loads = len({step for step, _ in kinds.units} - kinds.stored.keys())
        is_light = loads > 1 and kinds.length < _LIGHT_OPS * (loads + 4) and not kinds.has_loops
        # With many loads, one register at a time is as fast, and also serves shorter rows.
        lanes = self._lanes if loads >= _MANY_LOADS and not reduces else most
        light, dense = _Body(lanes, dict(kinds.units.keys())), _Body(most, kinds.stored)
        tail = [dense._replace(is_masked=True)] * (most > self._lanes and self._waits_for_chains())
        if "halves" in self._op.attributes:
            tail = [dense._replace(lanes=most // 2)]
        return [*[light] * is_light, dense, *tail]

    def _waits_for_chains(self) -> bool:
        """Whether a few registers side by side take hardly longer than one, even under masks."""
        kinds, has_masks = self._kinds, "avx512bw" in self._target.features
        is_light = kinds.has_loops and bool(kinds.units) and kinds.length < _LIGHT_NEST
        return has_masks and is_light and not any(op.name == "ash.any" for op in walk(self._op))

    def _sweep(
        self, how: _Body, first: Value, stop: Value, accumulators: list[Value]
    ) -> list[Value]:
        builder, own, lanes = self._builder, self._accumulators, how.lanes
        iteration = partial(self._iteration, how, stop)

        def level(
            spans: Sequence[int], first: Value, stop: Value, accumulators: list[Value]
        ) -> list[Value]:
            if not spans:
                bounds = [first, stop, builder.word(lanes)]
                subtotals = builder.count(bounds, own.start_subtotals(lanes), iteration)
                return own.combine(accumulators, own.widen(own.halve(subtotals, self._lanes)))
            span = builder.word(lanes * spans[0])

            def part(start: Value, so_far: list[Value]) -> list[Value]:
                end = builder.binary("minsi", builder.plus(start, span), stop)
                if len(spans) == 1:
                    return level((), start, end, so_far)
                return own.combine(so_far, level(spans[1:], start, end, own.start(self._lanes)))

            return builder.count([first, stop, span], accumulators, part)

        return level(own.spans, first, stop, accumulators)

    def _group(self, lanes: Lanes, fixed: dict[Value, int], index: Value) -> Widener:
        """Copies the body for the points from `index` on."""
        builder, block = self._builder, body(self._op)
        widener = Widener(lanes, self._kinds)
        widener.parts.update((step, [builder.word(size)]) for step, size in fixed.items())
        widener.lines[block.arguments[0]] = Linear(index, builder.word(1))
        widener.copy(ops_of(block)[: -2 if len(self._op.results) else -1])
        return widener

    def _iteration(
        self, how: _Body, stop: Value, index: Value, subtotals: list[Value]
    ) -> list[Value]:
        builder, active, count = self._builder, None, how.lanes
        if how.is_masked:
            active = builder.binary("minsi", builder.binary("subi", stop, index), count)
        lanes = Lanes(builder, self._target, count, active, how.is_dense)
        widener = self._group(lanes, how.steps, index)
        terms = [part for term in yields(body(self._op)) for part in widener.vectors(term)]
        if lanes.mask is not None:
            neutral = self._accumulators.start_subtotals(count)
            terms = list(map(partial(builder.choose, lanes.mask), terms, neutral))
        return self._accumulators.combine(subtotals, terms)

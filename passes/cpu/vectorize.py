"""`vectorize`: widens the scalar body of each `simd` loop to vector ops.

A loop gets a fast body for whole groups of lanes at unit or zero strides, and a general one,
under a mask, for its tail, other strides and unusual scalars. Both compute alike, so they round
alike. All branches and loops in a body are taken by all lanes together.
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
    attributes,
    blocks_of,
    body,
    made_by,
    ops_of,
    replace,
    uses,
    walk,
    yielded,
)
from anyshape.dialect.types import type_of
from anyshape.passes.cpu.machine import CONVERSION, WORD, Machine, part_types
from anyshape.passes.cpu.vector_memory import Address, Lanes, Linear, Scattered
from anyshape.passes.structure import LEADING_OPERANDS, LOOPS, STRUCTURED, slots
from anyshape.runtime.targets import Target

# A long float sum is a tree of subtotals over this many groups, so errors do not pile up.
_SUBTOTALS = (64 * 64, 64)
_NARROW_SUBTOTALS = (16,)  # as many terms as NumPy adds in a row; the subtotals are widened
_LIGHT_BODY = 60  # ops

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


def _guards_rare_path(flag: Op) -> bool:
    return all(user.name == "scf.if" for user, _ in uses(flag.result))


class _Kinds:
    """Which values of a loop differ between lanes, and which of those by a fixed step."""

    def __init__(self, loop: Op) -> None:
        ops = walk(loop)[1:]
        index = body(loop).arguments[0]
        inside = {result for op in ops for result in op.results}
        self.varying = {index, *(value for b in blocks_of(loop)[1:] for value in b.arguments)}
        flows = []
        for op in ops:
            if op.name in STRUCTURED:
                flows += slots(op)
            elif op.name != "ash.any":
                flows.append((tuple(op.operands), tuple(op.results)))  # type: ignore[arg-type]
        count = 0
        while count < len(self.varying):
            count = len(self.varying)
            for sources, targets in flows:
                if not self.varying.isdisjoint(sources):
                    self.varying.update(targets)
        self.steps: dict[Value, Value] = {}
        for op in (op for op in ops if op.name == "ash.position"):
            start, *pairs = op.operands
            moving = [value for value in op.operands if value in self.varying]
            if moving == [start] and start in self.steps:
                self.steps[op.result] = self.steps[start]
            elif moving == [index] and index in pairs[1::2]:
                step = pairs[pairs.index(index) - 1]
                if step not in inside:
                    self.steps[op.result] = step
        # Rare paths that the loop's own values have no say in, by the flags that decide them.
        inside.update(value for op in (loop, *ops) for b in blocks_of(op) for value in b.arguments)
        deciding = (op for op in ops if op.name == "ash.any" and inside.isdisjoint(op.operands))
        self.settled = {op.result: op.operands[0] for op in deciding if _guards_rare_path(op)}
        self.accesses = [op for op in ops if op.name in ("ash.peek", "ash.poke")]
        self.least_lanes: int = attribute(loop, "lanes")
        self.length, self.has_loops = len(ops), any(op.name in LOOPS for op in ops)
        self.units: dict[tuple[Value, int], None] = {}  # each step of an access, with its item size
        self.stored: dict[Value, int] = {}  # those of the stores
        for access in self.accesses:
            if (step := self.steps.get(access.operands[0])) is not None:
                size = type_of((*access.operands, *access.results)[1]).dtype.itemsize
                self.units[step, size] = None
                self.stored |= {step: size} if access.name == "ash.poke" else {}


class _Loop:
    def __init__(self, op: Op, target: Target) -> None:
        self._op, self._target, self._kinds = op, target, _Kinds(op)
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
        is_light = kinds.length < _LIGHT_BODY and not kinds.has_loops
        repeatable = {step for step, _ in kinds.units} - kinds.stored.keys()
        return [dict(kinds.units)] * (is_light and len(repeatable) > 1) + [kinds.stored]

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
        widener = _Widener(lanes, self._kinds)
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
        widener = _Widener(Lanes(self._builder, self._target, _count(a), None), self._kinds)
        widener.parts.update(zip(block.arguments, (a, b), strict=True))
        widener.copy(ops_of(block)[:-2])
        return widener.vectors(yielded(block))

    def _halve(self, totals: list[Value], until: int) -> list[Value]:
        while totals and (count := _count(totals) // 2) >= until:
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


def _count(parts: list[Value]) -> int:
    return int(ir.VectorType(parts[0].type).shape[0])


class _Widener:
    """Copies ops, with each number as its parts, and each part a vector if it varies."""

    def __init__(self, lanes: Lanes, kinds: _Kinds) -> None:
        self._lanes, self._builder, self._kinds = lanes, lanes.builder, kinds
        self.parts: dict[Value, list[Value]] = {}
        self.lines: dict[Value, Linear] = {}

    def scalars(self, value: Value) -> list[Value]:
        return self.parts[value] if value in self.parts else self._builder.split(value)

    def vectors(self, value: Value) -> list[Value]:
        if value in self.lines:
            return [self._lanes.spread(self.lines[value])]
        parts = self.scalars(value)
        return parts if value in self._kinds.varying else list(map(self._lanes.splat, parts))

    def _like(self, value: Value, model: Value) -> list[Value]:
        return self.vectors(value) if model in self._kinds.varying else self.scalars(value)

    def _types(self, values: Sequence[Value]) -> list[ir.Type]:
        return [
            self._lanes.wide(kind) if value in self._kinds.varying else kind
            for value in values
            for kind in part_types(type_of(value).dtype)
        ]

    def _bind(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        remaining = iter(new)
        for value in old:
            self.parts[value] = [next(remaining) for _ in part_types(type_of(value).dtype)]

    def copy(self, ops: list[Op]) -> None:
        for op in ops:
            name, results = op.name, list(op.results)
            if name == "scf.if" and self._is_settled(op.operands[0]):
                *usual, end = ops_of(body(op, 1))
                self.copy(usual)
                self.parts.update(zip(results, map(self._like, end.operands, results), strict=True))
            elif name in STRUCTURED:
                self._structured(op)
            elif name in ("ash.position", "ash.peek", "ash.poke", "ash.any"):
                getattr(self, f"_{name[4:]}")(op)
            else:
                parts = [part for value in op.operands for part in self._like(value, results[0])]
                if name in ("complex.re", "complex.im"):
                    parts = [parts[name == "complex.im"]]
                elif name not in ("complex.create", CONVERSION):
                    parts = self._plain(op, parts)
                self._bind(results, parts)

    def _plain(self, op: Op, operands: list[Value]) -> list[Value]:
        """Flags go a register at a time: LLVM would pack wider ones into bytes and back."""
        lanes, kinds, piece = self._lanes, self._types(op.results), self._kinds.least_lanes

        def emit(operands: list[Value], kinds: list[ir.Type]) -> Op:
            return self._builder.op(op.name, operands, kinds, **attributes(op))

        has_flags = any(v.type == types.FLAG.mlir for v in (*op.operands, *op.results))
        if not has_flags or lanes.count <= piece or not isinstance(kinds[0], ir.VectorType):
            return list(emit(operands, kinds).results)
        kinds = [lanes.wide(kind.element_type, piece) for kind in kinds]
        pieces = [
            emit([lanes.shuffle(v, v, range(at, at + piece)) for v in operands], kinds).results
            for at in range(0, lanes.count, piece)
        ]
        return [lanes.joined(list(column)) for column in zip(*pieces, strict=True)]

    def _is_settled(self, flag: Value) -> bool:
        return self._lanes.active is None and flag in self._kinds.settled

    def _structured(self, op: Op) -> None:
        builder, results = self._builder, list(op.results)

        def operands(user: Op) -> list[Value]:
            given, first = list(user.operands), LEADING_OPERANDS[user.name]
            leading = [part for value in given[:first] for part in self.scalars(value)]
            pairs = zip(given[first:], results, strict=False)
            return leading + [part for pair in pairs for part in self._like(*pair)]

        given = operands(op)
        if op.name == "scf.if" and made_by(op.operands[0], "ash.any"):
            given = [builder.expect(given[0], False)]  # the rare path of a math function
        copy = builder.op(op.name, given, self._types(results), len(op.regions))
        for index, block in enumerate(blocks_of(op)):
            arguments = list(block.arguments)
            with builder.region(copy, index, self._types(arguments)) as new:
                *inner, end = ops_of(block)
                if inner and inner[0].name == "ash.poll" and not builder.on_device:
                    new, inner = self._poll(new), inner[1:]
                self._bind(arguments, new)
                self.copy(inner)
                builder.op(end.name, operands(end))
        self._bind(results, list(copy.results))

    def _poll(self, state: list[Value]) -> list[Value]:
        """Saves vectors itself: LLVM would keep on the stack, all through the loop, any that live
        across the call."""
        builder = self._builder

        def heed() -> list[Value]:
            slots = {}
            for value in state:
                kind = value.type
                if isinstance(kind, ir.VectorType) and kind.element_type != types.FLAG.mlir:
                    size = _count([value]) * WORD
                    slots[value] = builder.value("ash.spare", [], types.SIZE, bytes=size)
                    builder.store(slots[value], value)
            builder.op("ash.heed")
            loaded = {value: builder.load(slot, value.type) for value, slot in slots.items()}
            for value in loaded.values():
                value.owner.attributes["volatile_"] = ir.UnitAttr.get()
            return [loaded.get(value, value) for value in state]

        due = builder.value("ash.due", [], types.FLAG)
        return builder.branch(due, [value.type for value in state], heed, lambda: state)

    def _position(self, op: Op) -> None:
        builder, step = self._builder, self._kinds.steps.get(op.result)
        if step is None:
            start, *pairs = (self._like(value, op.result)[0] for value in op.operands)
        else:
            start, *pairs = (
                self.lines[value].first if value in self.lines else self.scalars(value)[0]
                for value in op.operands
            )
        products = map(partial(builder.binary, "muli"), pairs[::2], pairs[1::2])
        total = reduce(partial(builder.binary, "addi"), products, start)
        if step is None:
            self.parts[op.result] = [total]
        else:
            self.lines[op.result] = Linear(total, *self.scalars(step))

    def _address(self, value: Value) -> Address:
        if value in self._kinds.steps:
            return self.lines[value]
        position = made_by(value, "ash.position")
        if position is None or not self._kinds.varying.isdisjoint(position.operands[1::2]):
            return Scattered(self._builder.word(0), [(self._builder.word(1), *self.vectors(value))])
        start, *pairs = position.operands
        terms = [(self._builder.word(1), start)]
        terms += zip((self.scalars(step)[0] for step in pairs[::2]), pairs[1::2], strict=True)
        first, varying = self._builder.word(0), []
        for step, index in terms:
            if index in self._kinds.varying:
                varying.append((step, *self.vectors(index)))
            else:
                first = self._builder.position(first, step, *self.scalars(index))
        return Scattered(first, varying)

    def _peek(self, op: Op) -> None:
        address, dtype = op.operands[0], type_of(op.result).dtype
        if address in self._kinds.varying:
            self.parts[op.result] = self._lanes.load(self._address(address), dtype)
        else:
            self.parts[op.result] = self._builder.load_parts(self.scalars(address)[0], dtype)

    def _poke(self, op: Op) -> None:
        address, value = op.operands
        self._lanes.store(self._address(address), self.vectors(value), type_of(value).dtype)

    def _any(self, op: Op) -> None:
        builder, condition, mask = self._builder, op.operands[0], self._lanes.mask
        [flags] = self._like(condition, condition)
        if condition in self._kinds.varying:
            flags = flags if mask is None else builder.binary("andi", flags, mask)
            kind = ir.Attribute.parse("#vector.kind<or>")
            flags = builder.value("vector.reduction", [flags], types.FLAG, kind=kind)
        self.parts[op.result] = [flags]

"""Copies the scalar body of a loop for a group of lanes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attribute, attributes, blocks_of, body, ops_of, walk
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import made_by, producer
from anyshape.passes.codegen.vector_memory import Address, Lanes, Linear, Scattered
from anyshape.passes.codegen.words import CONVERSION, WORD, part_types
from anyshape.passes.structure import LEADING_OPERANDS, LOOPS, STRUCTURED, guards_rare_path, slots

_BY_METHOD = ("ash.position", "ash.ptr_load", "ash.ptr_store", "ash.prefetch", "ash.any")


def _mask_of(access: Op) -> Value | None:
    return next(iter(list(access.operands)[2 - len(access.results) :]), None)


class Kinds:
    """Which values of a loop differ between lanes, and which of those by a fixed step."""

    def __init__(self, loop: Op, on_device: bool) -> None:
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
        self.settled = {op.result: op.operands[0] for op in deciding if guards_rare_path(op)}
        self.accesses = [op for op in ops if op.name in ("ash.ptr_load", "ash.ptr_store")]
        self.least_lanes: int = attribute(loop, "lanes")
        self.length, self.has_loops = len(ops), any(op.name in LOOPS for op in ops)
        self.units: dict[
            tuple[Value, int], None
        ] = {}  # each step of an access, with its usual size
        self.stored: dict[Value, int] = {}  # those of the stores
        # Beside an inner loop, an access is so little of the work that any stride will do.
        self.occasional = set(ops_of(body(loop)) if self.has_loops and not on_device else ())
        masked = {op: mask for op in self.accesses if (mask := _mask_of(op)) is not None}
        # The masks that are the same all through the loop. A dense body takes them for true.
        self.fixed_masks = {
            op: mask
            for op, mask in masked.items()
            if op.name == "ash.ptr_load" and mask not in inside and op.operands[0] in self.steps
            if not on_device and op not in self.occasional
        }
        self.occasional.update(masked.keys() - self.fixed_masks.keys())
        marked = (op for op in self.accesses if "alternate" in op.attributes and not self.has_loops)
        self.alternate = {op for op in marked if op.operands[0] in self.steps}
        for access in (access for access in self.accesses if access not in self.occasional):
            if (step := self.steps.get(access.operands[0])) is not None:
                size = type_of((*access.operands, *access.results)[1]).dtype.itemsize
                self.units[step, size * (1 + (access in self.alternate))] = None
                self.stored |= {step: size} if access.name == "ash.ptr_store" else {}


def lanes_in(parts: list[Value]) -> int:
    return int(ir.VectorType(parts[0].type).shape[0])


class Widener:
    """Copies ops, with each number as its parts, and each part a vector if it varies."""

    def __init__(self, lanes: Lanes, kinds: Kinds) -> None:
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

    def bind(self, old: Sequence[Value], new: Sequence[Value]) -> None:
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
            elif name in _BY_METHOD:
                getattr(self, f"_{name[4:]}")(op)
            else:
                parts = [part for value in op.operands for part in self._like(value, results[0])]
                if name in ("complex.re", "complex.im"):
                    parts = [parts[name == "complex.im"]]
                elif name not in ("complex.create", CONVERSION):
                    parts = self._plain(op, parts)
                self.bind(results, parts)

    def _plain(self, op: Op, operands: list[Value]) -> list[Value]:
        """Flags go a register at a time: LLVM would pack wider ones into bytes and back."""
        lanes, kinds, piece = self._lanes, self._types(op.results), self._kinds.least_lanes

        def emit(operands: list[Value], kinds: list[ir.Type]) -> Op:
            return self._builder.op(op.name, operands, kinds, **attributes(op))

        has_flags = any(v.type == types.FLAG.mlir for v in (*op.operands, *op.results))
        if not has_flags or lanes.count <= piece or not isinstance(kinds[0], ir.VectorType):
            return list(emit(operands, kinds).results)
        kinds = [lanes.wide(kind.element_type, piece) for kind in kinds]
        groups = zip(*(lanes.cut(value, piece) for value in operands), strict=True)
        pieces = [emit(list(group), kinds).results for group in groups]
        return [lanes.joined(list(column)) for column in zip(*pieces, strict=True)]

    def _is_settled(self, flag: Value) -> bool:
        return self._lanes.is_dense and flag in self._kinds.settled

    def _structured(self, op: Op) -> None:
        builder, results = self._builder, list(op.results)

        def operands(user: Op) -> list[Value]:
            given, first = list(user.operands), LEADING_OPERANDS[user.name]
            leading = [part for value in given[:first] for part in self.scalars(value)]
            pairs = zip(given[first:], results, strict=False)
            return leading + [part for pair in pairs for part in self._like(*pair)]

        given = operands(op)
        is_vote = op.name == "scf.if" and made_by(op.operands[0], "ash.any")
        if is_vote and "usual" not in op.attributes:
            given = [builder.expect(given[0], False)]  # the rare path of a math function
        copy = builder.op(op.name, given, self._types(results), len(op.regions))
        for index, block in enumerate(blocks_of(op)):
            arguments = list(block.arguments)
            with builder.region(copy, index, self._types(arguments)) as new:
                *inner, end = ops_of(block)
                if inner and inner[0].name == "ash.poll" and not builder.on_device:
                    new, inner = self._poll(new), inner[1:]
                self.bind(arguments, new)
                self.copy(inner)
                builder.op(end.name, operands(end))
        self.bind(results, list(copy.results))

    def _poll(self, state: list[Value]) -> list[Value]:
        """Saves vectors itself: LLVM would keep on the stack, all through the loop, any that live
        across the call."""
        builder = self._builder

        def call_runtime() -> list[Value]:
            slots = {}
            for value in state:
                kind = value.type
                if isinstance(kind, ir.VectorType) and kind.element_type != types.FLAG.mlir:
                    size = lanes_in([value]) * WORD
                    slots[value] = builder.value("ash.spare", [], types.SIZE, bytes=size)
                    builder.store(slots[value], value)
            builder.op("ash.poll_runtime")
            loaded = {value: builder.load(slot, value.type) for value, slot in slots.items()}
            for value in loaded.values():
                value.owner.attributes["volatile_"] = ir.UnitAttr.get()
            return [loaded.get(value, value) for value in state]

        needed = builder.value("ash.poll_needed", [], types.FLAG)
        return builder.branch(needed, [value.type for value in state], call_runtime, lambda: state)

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
        if value not in self._kinds.varying:
            return Linear(self.scalars(value)[0], self._builder.word(0))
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
                first = self._builder.offset(first, step, *self.scalars(index))
        return Scattered(first, varying)

    def _ptr_load(self, op: Op) -> None:
        address, dtype = op.operands[0], type_of(op.result).dtype
        if op.result not in self._kinds.varying:
            place, *masks = (self.scalars(value)[0] for value in op.operands)
            if masks:
                place = self._builder.choose(masks[0], place, self._lanes.spare())
            self.parts[op.result] = self._builder.load_parts(place, dtype)
            return
        place = self._address(address)
        if (mask := _mask_of(op)) is not None and op not in self._kinds.fixed_masks:
            self.parts[op.result] = self._lanes.load_if(place, dtype, *self.vectors(mask))
            return
        if mask is not None and not self._lanes.is_dense:
            idle = self._lanes.spare(), self._builder.word(0)
            place = Linear(*map(partial(self._builder.choose, mask), self.lines[address], idle))
        if op in self._kinds.alternate and self._lanes.is_dense:
            self.parts[op.result] = self._lanes.load_alternate(self.lines[address], dtype)
            return
        load = partial(self._lanes.load, place, dtype, op in self._kinds.occasional)
        row = self._row(address, dtype.itemsize) if isinstance(place, Scattered) else None
        if row is None:
            self.parts[op.result] = load()
            return

        def load_row() -> list[Value]:
            return self._lanes.load(self._lanes.from_first(place, dtype.itemsize), dtype)

        self.parts[op.result] = self._builder.branch(row, self._types([op.result]), load_row, load)

    def _row(self, address: Value, itemsize: int) -> Value | None:
        """Whether all lanes have looked up the same indices, and go along the row that those pick,
        as in `table[indices]`. None if they cannot."""
        builder, steps = self._builder, self._kinds.steps
        position = made_by(address, "ash.position")
        if position is None or position.operands[0] not in steps:
            return None
        start, *pending = position.operands
        tests, seen = {(steps[start], itemsize): None}, set()
        while pending:
            value = pending.pop()
            if value in seen or value not in self._kinds.varying:
                continue
            seen.add(value)
            op = producer(value)
            if value in steps:
                tests[steps[value], 0] = None
            elif op is None or len(op.regions):
                return None
            else:
                pending += op.operands
        flags = (builder.compare("eq", self.scalars(step)[0], number) for step, number in tests)
        return reduce(partial(builder.binary, "andi"), flags)

    def _ptr_store(self, op: Op) -> None:
        address, value, *masks = op.operands
        place, parts, dtype = self._address(address), self.vectors(value), type_of(value).dtype
        if masks:
            self._lanes.store_if(place, parts, dtype, *self.vectors(masks[0]))
        else:
            any_step = op in self._kinds.occasional or address not in self._kinds.varying
            self._lanes.store(place, parts, dtype, any_step)

    def _prefetch(self, op: Op) -> None:
        line, itemsize = self.lines.get(op.operands[0]), attribute(op, "itemsize")
        if line and itemsize:
            self._lanes.prefetch(line, itemsize)
        elif line and not self._lanes.is_dense:
            self._builder.prefetch(line.first)

    def _any(self, op: Op) -> None:
        self.parts[op.result] = [self.any(op.operands[0])]

    def any(self, condition: Value) -> Value:
        builder, lanes = self._builder, self._lanes
        [flags] = self._like(condition, condition)
        if condition not in self._kinds.varying:
            return flags
        flags = flags if lanes.mask is None else builder.binary("andi", flags, lanes.mask)
        flags = reduce(partial(builder.binary, "ori"), lanes.cut(flags, self._kinds.least_lanes))
        return lanes.reduce("or", flags)

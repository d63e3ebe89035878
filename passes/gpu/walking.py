"""Copies a kernel's body for one thread: its points, its inner loops, and their addresses."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attribute, blocks_of, body, ops_of, walk, yields
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import type_of
from anyshape.passes.analysis.accesses import ACCESSES, ELEMENT_STORES
from anyshape.passes.codegen.nests import Address, Nest
from anyshape.passes.gpu.accumulating import is_atomic
from anyshape.passes.gpu.words import Word, product
from anyshape.passes.kernels.anatomy import INNER_LOOPS, is_ordered, sizes_of
from anyshape.passes.kernels.reductions import add_combiner, combine
from anyshape.passes.loops.costs import is_worth_two_bodies
from anyshape.passes.structure import STRUCTURED

_VECTOR_BYTES = 16
_MOST_LANES = 8
_MASKED = ("ash.load_if", "ash.store_if", "ash.accumulate")

# By op or by name: what builds something in place of an op, and gives its results.
Overrides: TypeAlias = Mapping[str | Op, Callable[[Op], Sequence[Value]]]


def domain_of(builder: Builder, loop: Op) -> list[Word]:
    return [Word(builder, size) for size in sizes_of(loop)]


class Walker:
    def __init__(self, builder: Builder, kernel: Op, arranged: bool = True) -> None:
        nest = Nest(builder, kernel)
        if arranged:
            nest.arrange(builder, is_ordered(kernel), short_rows=True)
        self.builder, self.kernel, self.nest = builder, kernel, nest
        self.sizes = [Word(builder, size) for size in nest.words[: nest.rank]]
        self.mapping: dict[Value, Value] = {}
        self._operands: list[Word] = []  # of the nest, at the current point
        self._lane: tuple[Value, dict[Op, tuple[Value, Value]]] | None = None

    def lanes_for(self, loop: Op) -> int:
        """How many neighbours a thread takes, so that its widest access is one of 16 bytes."""
        ops = walk(loop)[1:]
        accesses = [op for op in ops_of(body(loop)) if op.name in ACCESSES]
        indices = {v for op in walk(self.kernel) if len(op.regions) for v in body(op).arguments}
        affine = all(indices.issuperset(self.nest.addresses[op].steps) for op in accesses)
        if not affine or not is_worth_two_bodies(loop) or not accesses:
            return 1
        if any(op.name in (*STRUCTURED, *INNER_LOOPS, *_MASKED) for op in ops):
            return 1
        widest = max(type_of(op.operands[0]).dtype.itemsize for op in accesses)
        return int(min(_VECTOR_BYTES // widest, _MOST_LANES))

    def items(self, loop: Op) -> Word:
        """The groups of neighbours in the kernel's own domain, or in that of an inner loop."""
        return product(self.builder, self._item_shape(loop))

    def _item_shape(self, loop: Op) -> list[Word]:
        *outer, last = self.sizes if loop == self.kernel else domain_of(self.builder, loop)
        return [*outer, last.parts_of(self.lanes_for(loop))]

    def go_to(self, point: Word) -> None:
        self.go_to_indices(point.digits(self.sizes))

    def go_to_indices(self, indices: Sequence[Word]) -> None:
        rank, words = self.nest.rank, self.nest.words
        self._operands = []
        for first in range(rank, len(words), 1 + rank):
            start, *steps = words[first : first + 1 + rank]
            moves = map(Word.__mul__, indices, steps)
            self._operands.append(sum(moves, Word(self.builder, start)))
        for axis, operand in self.nest.counters.items():
            self.mapping[axis] = self._operands[operand].ir

    def sweep(self, loop: Op, first: Word, stop: Word, step: Word) -> Value | None:
        """Runs some items of a loop, and gives their total if it is a reduction."""

        def iteration(item: Word, accumulators: list[Value]) -> list[Value]:
            value = self._item(loop, item)
            return [] if value is None else [self.combine(loop, accumulators[0], value)]

        accumulators = first.up_to(stop, step, self.identity(loop), iteration)
        return accumulators[0] if accumulators else None

    def identity(self, loop: Op) -> list[Value]:
        return [self.mapped(loop.operands[0])] if len(loop.results) else []

    def combine(self, reduction: Op, a: Value, b: Value) -> Value:
        return combine(self.builder, reduction, [a], [b])[0]

    def mapped(self, value: Value) -> Value:
        return self.mapping.get(value, value)

    def _item(self, loop: Op, item: Word) -> Value | None:
        builder, lanes, is_own = self.builder, self.lanes_for(loop), loop == self.kernel
        *outer, group = item.digits(self._item_shape(loop))
        indices = [*outer, group * lanes]
        if is_own:
            self.go_to_indices(indices)
        else:
            self.mapping.update(zip(body(loop).arguments, (i.ir for i in indices), strict=True))
        if lanes == 1:
            return self.run(loop)

        # Each address is that of the first neighbour, and a step to the next.
        last, lines = body(loop).arguments[-1], {}
        for access in (op for op in ops_of(body(loop)) if op.name in ACCESSES):
            address = self.nest.addresses[access]
            lines[access] = self.address(access), self._step(address, None if is_own else last)
        size = self.sizes[-1] if is_own else Word(builder, loop.operands[-1])
        operands = [*self.identity(loop), (size - indices[-1]).at_most(lanes).ir]
        kinds = list(loop.results.types)
        name = "ash.simd_reduction" if kinds else "ash.simd"
        simd = builder.op(name, operands, kinds, 1 + len(kinds), lanes=lanes, dense=True)
        with builder.region(simd, 0, [types.SIZE]) as (lane,):
            counters = self.nest.counters.items() if is_own else ()
            steps = {axis: self.nest.step_in_row(operand) for axis, operand in counters}
            for axis, step in (steps if is_own else {last: builder.size(1)}).items():
                self.mapping[axis] = self.builder.position(self.mapping[axis], step, lane)
            self._lane = lane, lines
            term = self.run(loop)
            builder.end(*([] if term is None else [term]))
            self._lane = None
        if kinds:
            add_combiner(builder, loop, simd, kinds)
        return simd.result if kinds else None

    def _step(self, address: Address, inner_index: Value | None) -> Value:
        if inner_index is not None:
            return address.steps.get(inner_index) or self.builder.size(0)
        if address.operand is None:
            return self.builder.size(0)
        return self.nest.step_in_row(address.operand)

    def address(self, access: Op) -> Value:
        if self._lane is not None:
            lane, lines = self._lane
            return self.builder.position(*lines[access], lane)
        address = self.nest.addresses[access]
        start = address.start if address.operand is None else self._operands[address.operand].ir
        pairs = [n for index, step in address.steps.items() for n in (step, self.mapped(index))]
        return self.builder.position(start, *pairs) if pairs else start

    def run(
        self, loop: Op, overrides: Overrides | None = None, until: Op | None = None
    ) -> Value | None:
        """Copies the body at the current point, up to an op if one is given."""
        ops = ops_of(body(loop))[: -1 - len(yields(body(loop)))]
        self._copy(ops if until is None else ops[: ops.index(until)], overrides or {})
        return next(map(self.mapped, yields(body(loop))), None) if until is None else None

    def _copy(self, ops: Sequence[Op], overrides: Overrides) -> None:
        builder = self.builder
        for op in ops:
            builder.location, results = op.location, None
            if override := overrides.get(op) or overrides.get(op.name):
                results = override(op)
            elif op.name in ACCESSES:
                results = self.access(op)
            elif op.name in INNER_LOOPS:
                zero = Word(builder, 0)
                total = self.sweep(op, zero, self.items(op), zero + 1)
                results = [] if total is None else [total]
            elif op.name in STRUCTURED:
                results = self._structured(op, overrides)
            elif op.name == "ash.undefined":
                results = [builder.constant(0, type_of(op.result).dtype)]
            elif op.name != "ash.position" or self.nest.is_used_as_number(op.result):
                builder.clone(op, self.mapping)
            if results is not None:
                self.mapping.update(zip(op.results, results, strict=True))

    def _structured(self, op: Op, overrides: Overrides) -> list[Value]:
        operands, kinds = list(map(self.mapped, op.operands)), list(op.results.types)
        copy = self.builder.op(op.name, operands, kinds, len(op.regions))
        for number, block in enumerate(blocks_of(op)):
            with self.builder.region(copy, number, list(block.arguments.types)) as arguments:
                self.mapping.update(zip(block.arguments, arguments, strict=True))
                self._copy(ops_of(block), overrides)
        return list(copy.results)

    def access(self, op: Op) -> list[Value]:
        builder, operands = self.builder, list(map(self.mapped, op.operands))

        def plainly() -> list[Value]:
            address = self.address(op)
            if op.name.startswith("ash.load"):
                return [builder.value("ash.ptr_load", [address], op.result.type)]
            value = operands[1]
            if op.name == "ash.accumulate" and is_atomic(op):
                builder.op("ash.atomic", [address, value], kind=attribute(op, "kind"))
                return []
            if op.name == "ash.accumulate":
                old = builder.value("ash.ptr_load", [address], value.type)
                value = builder.apply(attribute(op, "kind"), old, value)
            builder.op("ash.ptr_store", [address, value])
            return []

        if op.name in ("ash.load", "ash.store"):
            return plainly()
        otherwise = operands[1 : 1 + len(op.results)]
        return builder.branch(operands[2], list(op.results.types), plainly, otherwise.copy)

    def stores_only_if(self, condition: Word) -> Overrides:
        def store(op: Op) -> list[Value]:
            condition.then(partial(self.access, op))
            return []

        return dict.fromkeys(ELEMENT_STORES, store)

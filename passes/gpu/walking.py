"""Copies a kernel's body for one thread: its points, its inner loops, and their addresses."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attribute, body, ops_of, walk, yields
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import type_of
from anyshape.passes.analysis.accesses import ACCESSES, ELEMENT_STORES
from anyshape.passes.codegen.copying import BodyCopier
from anyshape.passes.codegen.nests import Address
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


class Walker(BodyCopier):
    def __init__(self, builder: Builder, kernel: Op, arranged: bool = True) -> None:
        super().__init__(builder, kernel)
        if arranged:
            self.nest.arrange(builder, is_ordered(kernel), short_rows=True)
        self.sizes = [Word(builder, size) for size in self.nest.words[: self.nest.rank]]
        self._overrides: Overrides = {}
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

    def go_to_element(self, places: Sequence[Value], point: Sequence[Word]) -> None:
        """Each of the `places` is an axis of the kernel, or 0."""
        known = dict(zip(places, point, strict=True))
        axes = body(self.kernel).arguments
        self.go_to_indices([known.get(axis, Word(self.builder, 0)) for axis in axes])

    def go_to_indices(self, indices: Sequence[Word]) -> None:
        rank, words = self.nest.rank, self.nest.words
        self.operands = []
        for first in range(rank, len(words), 1 + rank):
            start, *steps = words[first : first + 1 + rank]
            moves = map(Word.__mul__, indices, steps)
            self.operands.append(sum(moves, Word(self.builder, start)).ir)
        for axis, operand in self.nest.counters.items():
            self.mapping[axis] = self.operands[operand]

    def sweep(self, loop: Op, first: Word, stop: Word, step: Word) -> Value | None:
        """Runs some items of a loop, and gives their total if it is a reduction."""

        def iteration(item: Word, accumulators: list[Value]) -> list[Value]:
            value = self._item(loop, item)
            return [] if value is None else [self.combine(loop, accumulators[0], value)]

        accumulators = first.up_to(stop, step, self.identities(loop), iteration)
        return accumulators[0] if accumulators else None

    def combine(self, reduction: Op, a: Value, b: Value) -> Value:
        return combine(self.builder, reduction, [a], [b])[0]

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
        operands = [*self.identities(loop), (size - indices[-1]).at_most(lanes).ir]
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
        if self._lane is None:
            return super().address(access)
        lane, lines = self._lane
        return self.builder.position(*lines[access], lane)

    def run(
        self, loop: Op, overrides: Overrides | None = None, until: Op | None = None
    ) -> Value | None:
        """Copies the body at the current point, up to an op if one is given."""
        ops = ops_of(body(loop))[: -1 - len(yields(body(loop)))]
        outer, self._overrides = self._overrides, overrides or {}
        self.copy(ops if until is None else ops[: ops.index(until)])
        self._overrides = outer
        return next(map(self.mapped, yields(body(loop))), None) if until is None else None

    def convert(self, op: Op) -> Sequence[Value] | None:
        if override := self._overrides.get(op) or self._overrides.get(op.name):
            return override(op)
        if op.name in INNER_LOOPS:
            zero = Word(self.builder, 0)
            total = self.sweep(op, zero, self.items(op), zero + 1)
            return [] if total is None else [total]
        return self.access(op) if op.name in ACCESSES else None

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

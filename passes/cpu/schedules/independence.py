"""Whether each iteration of a loop keeps to its own slice of every array that the loop writes."""

from __future__ import annotations

from functools import partial, reduce
from itertools import product
from typing import NamedTuple

from anyshape.dialect import types
from anyshape.dialect.access import (
    Op,
    Value,
    blocks_of,
    body,
    made_by,
    producer,
    walk,
)
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import is_ref, type_of
from anyshape.dialect.views import Term, View
from anyshape.passes.analysis.accesses import ACCESSES, STORES, indices_of
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.structure import STRUCTURED, slots

_TOUCHERS = (*ACCESSES, *STORES, "ash.reshape")


class Slice(NamedTuple):
    """The part of an array from outside the loop that an iteration may touch. With no axis, any."""

    base: Value
    axis: int | None = None
    place: Value | None = None


class Iterations:
    """What the iterations of a loop read and write."""

    def __init__(self, loop: Op, aliases: Aliases) -> None:
        ops, self._aliases = walk(loop), aliases
        self._counter = body(loop).arguments[0]
        self._inside = {result for op in ops for result in op.results}
        self._inside.update(v for op in ops for block in blocks_of(op) for v in block.arguments)
        self._sources = {
            target: slot.sources
            for op in ops
            if op.name in STRUCTURED
            for slot in slots(op)
            for target in slot.targets
        }
        self.written: dict[Slice, None] = {}
        self._touched: dict[Slice, None] = {}
        for op in (op for op in ops if op.name in _TOUCHERS):
            for number, ref in enumerate(filter(is_ref, op.operands)):
                if op.name in ACCESSES and ref not in self._inside:
                    parts = [self._slice(ref, dict(enumerate(indices_of(op))))]
                else:
                    parts = self._slices(ref)
                self._touched.update(dict.fromkeys(parts))
                if op.name in STORES and number == 0:
                    self.written.update(dict.fromkeys(parts))

    @property
    def bases(self) -> set[Value]:
        return {part.base for part in self._touched}

    def are_independent(self) -> bool:
        """Provided that `test` passes."""
        pinned = all(part.axis is not None for part in self.written)
        return pinned and not any(a.base == b.base for a, b in self._suspects())

    def test(self, builder: Builder) -> Value:
        """Whether the arrays are apart from each other, and the slices of each from each other."""
        pairs = dict.fromkeys((a.base, b.base) for a, b in self._suspects())
        for base, axis, _ in self.written:
            if axis is not None and not made_by(base, "ash.alloc"):
                pairs[_first_and_rest(builder, base, axis)] = None
        overlaps = [builder.value("ash.overlaps", pair, types.FLAG) for pair in pairs]
        either = partial(builder.apply, "bitwise_or")
        return builder.apply("invert", reduce(either, overlaps, builder.flag(False)))

    def _suspects(self) -> list[tuple[Slice, Slice]]:
        pairs = product(self.written, self._touched)
        return [
            (a, b)
            for a, b in pairs
            if len({a, b}) > 1 and self._aliases.may_overlap(a.base, b.base)
        ]

    def _slices(self, ref: Value) -> list[Slice]:
        """None of an array that an iteration makes for itself."""
        found, pending, seen = [], [ref], set()
        while pending:
            value = pending.pop()
            op = producer(value)
            if value in seen:
                continue
            seen.add(value)
            if value not in self._inside:
                found.append(Slice(value))
            elif value in self._sources:
                pending += self._sources[value]
            elif op is not None and op.name == "ash.view" and op.operands[0] not in self._inside:
                view = View.of(op)
                moving = {term.source for term in view.terms}
                starts = {a: start for a, start in enumerate(view.starts) if a not in moving}
                found.append(self._slice(op.operands[0], starts))
            elif op is not None:
                pending += filter(is_ref, op.operands)
        return found

    def _slice(self, base: Value, indices: dict[int, Value]) -> Slice:
        own = (Slice(base, axis, index) for axis, index in indices.items() if self.counts(index))
        return next(own, Slice(base))

    def counts(self, index: Value) -> bool:
        """Whether an index is the loop's own, give or take a number from outside."""
        while (op := producer(index)) is not None and op.name in ("ash.add", "ash.subtract"):
            changing = [value for value in op.operands if value in self._inside]
            if len(changing) != 1:
                return False
            [index] = changing
        return bool(index == self._counter)


def _first_and_rest(builder: Builder, ref: Value, axis: int) -> tuple[Value, Value]:
    axes = range(type_of(ref).rank)
    sizes = [builder.value("ash.dim", [ref], types.SIZE, axis=each) for each in axes]
    one = builder.apply("minimum", sizes[axis], builder.size(1))

    def part(start: Value | int, size: Value) -> Value:
        shape = [size if each == axis else sizes[each] for each in axes]
        starts = [start if each == axis else 0 for each in axes]
        return builder.view(ref, View(shape, starts, [Term(each, each, 1) for each in axes]))

    return part(0, one), part(one, builder.apply("subtract", sizes[axis], one))

"""How far a statement reaches, from the element that it stores, into the arrays of a loop."""

from __future__ import annotations

from collections.abc import Container, Sequence
from itertools import takewhile
from typing import NamedTuple

from anyshape.dialect.access import Op, Value, block_of, body, ops_of, walk
from anyshape.dialect.types import type_of
from anyshape.passes.analysis.accesses import (
    ACCESSES,
    LOADS,
    Element,
    defined_in,
    element_of,
    through_views,
)
from anyshape.passes.analysis.indices import Atom, Index, Span
from anyshape.passes.structure import sources

STATEMENTS = ("ash.kernel", "ash.copy", "ash.store")


class Anchor(NamedTuple):
    """A subscript of what a statement stores: a start, plus the index of this axis, if any."""

    start: Index
    axis: int | None


class Reach(NamedTuple):
    """Along one axis of the arrays. It holds only if all the slopes are 0 at run time."""

    distances: list[Index]
    slopes: list[Index]


class Statement(NamedTuple):
    op: Op
    indices: list[Atom]
    stored: list[Element]
    loaded: list[Element]

    @classmethod
    def of(cls, op: Op) -> Statement:
        if op.name == "ash.copy":
            spans = [Span() for _ in range(type_of(op.operands[0]).rank)]
            target, source = (through_views(ref, list(map(Index.of, spans))) for ref in op.operands)
            return cls(op, list(spans), [target], [source])
        ops = walk(op) if op.name == "ash.kernel" else [op, *loads_for(op)]
        stored = [element_of(x) for x in ops if x.name in ACCESSES and x.name not in LOADS]
        loaded = [element_of(x) for x in ops if x.name in LOADS]
        return cls(op, list(body(op).arguments) if len(op.regions) else [], stored, loaded)

    @property
    def anchors(self) -> list[Anchor | None]:
        """For each axis of what it stores. None where the subscript has no such form."""
        found: list[Anchor | None] = []
        for own, *others in zip(*(each.subscripts for each in self.stored), strict=True):
            steps, start = _linear(own, self.indices)
            axis = next((number for number, step in enumerate(steps) if step.terms), None)
            is_plain = [step.number for step in steps if step.terms] in ([], [1])
            is_new = axis is None or all(each.axis != axis for each in found if each)
            is_shared = set(others) <= {own} and not start.uses_any(defined_in(self.op))
            found.append(Anchor(start, axis) if is_plain and is_new and is_shared else None)
        return found

    def reaches(
        self, rank: int, written: Container[Value], inside: Container[Value]
    ) -> list[Reach] | None:
        """On the first axes. None unless they have anchors, and depend on nothing `inside`."""
        if not self.stored or not all(self.anchors[:rank]):
            return None
        found = []
        for axis, own in enumerate(self.stored[0].subscripts[:rank]):
            loaded = (each.subscripts[axis] for each in self.loaded if each.ref in written)
            gaps = [_linear(each - own, self.indices) for each in loaded]
            slopes = [slope for each, _ in gaps for slope in each if slope.terms]
            found.append(Reach([gap for _, gap in gaps], slopes))
        varies = any(x.uses_any(inside) for each in found for x in (*each.distances, *each.slopes))
        return None if varies or any(x.number for each in found for x in each.slopes) else found

    @property
    def is_pointwise(self) -> bool:
        """Whether no point loads what another stores, as far as subscripts tell."""
        return all(
            loaded.ref != stored.ref or loaded == stored or self._are_apart(loaded, stored)
            for stored in self.stored
            for loaded in self.loaded
        )

    def _are_apart(self, a: Element, b: Element) -> bool:
        pairs = zip(a.subscripts, b.subscripts, strict=True)
        return any((x - y).number and not x.uses_any(defined_in(self.op)) for x, y in pairs)


def _linear(index: Index, atoms: Sequence[Atom]) -> tuple[list[Index], Index]:
    """The step of each atom, and the rest."""
    steps = []
    for atom in atoms:
        step, index = index.split(atom)
        steps.append(step)
    return steps, index


def loads_for(store: Op) -> list[Op]:
    """Those since the last statement, from which a store on its own computes its value."""
    ops = ops_of(block_of(store))
    earlier = takewhile(lambda op: op.name not in STATEMENTS, reversed(ops[: ops.index(store)]))
    return [op for op in sources(list(earlier)[::-1], {store.operands[1]}) if op.name == "ash.load"]


def has_neighbors(kernel: Op) -> bool:
    """Whether a point loads several elements of one array."""
    elements = {element_of(op) for op in walk(kernel) if op.name in LOADS}
    axes = set(body(kernel).arguments)
    moving = [e.ref for e in elements if any(x.uses_any(axes) for x in e.subscripts)]
    return len(set(moving)) < len(moving)

"""Which instances of accesses must keep their order.

A transformation describes the pairs of instances whose order it would change, and asks whether any
such pair touches one element, with one of the two writing. What cannot be decided is a dependence,
unless a test at run time can rule it out.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from anyshape.dialect.access import Op, Value, ancestors, attribute, walk
from anyshape.dialect.usedef import made_by, uses
from anyshape.passes.analysis.accesses import (
    Access,
    Element,
    accesses_in,
    defined_in,
    element_of,
    enclosing,
)
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.analysis.constraints import Constraints
from anyshape.passes.analysis.indices import Index, index_of, ranges_of

_MAX_QUESTIONS = 300  # to isl, for one nest

# Compares an index at the first instance with one at the second, by "<", ">", "=" or "!=".
Comparison: TypeAlias = tuple[Index | Value, str, Index | Value]
Relation: TypeAlias = Sequence[Comparison]  # all of which hold


class Disjoint(NamedTuple):
    """Two arrays share no memory. If they are one, no two of its elements do."""

    ref: Value
    other: Value


class NonZero(NamedTuple):
    step: Index


@dataclass
class Verdict:
    """Either a dependence, or the tests that must pass at run time for there to be none."""

    dependence: tuple[Access, Access] | None = None
    tests: dict[Disjoint | NonZero, None] = field(default_factory=dict)

    @property
    def is_legal(self) -> bool:
        return self.dependence is None

    @property
    def is_proven(self) -> bool:
        return self.dependence is None and not self.tests


class Dependences:
    """Of the accesses in some ops. Values from outside those are the same for all instances.

    With `commuting`, two `accumulate` ops of one kind may change places.
    """

    def __init__(self, aliases: Aliases, *roots: Op, commuting: bool = False) -> None:
        self._commuting = commuting
        self._aliases, self._roots, self._questions = aliases, roots, 0
        self.inside = defined_in(*roots)
        self.accesses = accesses_in((op for root in roots for op in walk(root)), self.inside)

    def accesses_of(self, *roots: Op) -> list[Access]:
        own = {op for root in roots for op in walk(root)}
        return [access for access in self.accesses if access.op in own]

    def carried(self, counter: Value) -> Verdict:
        """Between iterations of the one root. An array that an iteration makes is its own."""
        shared = [each for each in self.accesses if not self._is_private(each.element.ref)]
        stores = [each for each in shared if each.writes and not self._commute(each.op, each.op)]
        shifted = {}  # by the element that each touches one iteration later, or earlier
        for access, shift in itertools.product(shared if stores else (), (1, -1)):
            ref, subscripts = access.element
            moved = (each.substitute({counter: Index.of(counter) + shift}) for each in subscripts)
            shifted[Element(ref, tuple(moved))] = access
        for store in stores:  # the usual dependences need no solver
            if not any(counter in each.atoms for each in store.element.subscripts):
                return Verdict((store, store))
            if store.element in shifted:
                return Verdict((store, shifted[store.element]))
        return self.between(shared, shared, [(counter, "<", counter)])

    def _is_private(self, ref: Value) -> bool:
        return ref in self.inside and made_by(ref, "ash.alloc") is not None

    def between(
        self, firsts: Iterable[Access], seconds: Iterable[Access], *relations: Relation
    ) -> Verdict:
        """For the pairs of instances that any of the relations holds for."""
        verdict, others = Verdict(), list(seconds)
        for first in firsts:
            for second in others:
                may_meet = self._may_meet(first, second)
                if may_meet and self._depend(first, second, relations, verdict):
                    return Verdict((first, second))
        return verdict

    def _commute(self, a: Op, b: Op) -> bool:
        are_combining = self._commuting and a.name == b.name == "ash.accumulate"
        return bool(are_combining and attribute(a, "kind") == attribute(b, "kind"))

    def _may_meet(self, first: Access, second: Access) -> bool:
        refs = first.element.ref, second.element.ref
        return (first.writes or second.writes) and self._aliases.may_overlap(*refs)

    def _depend(
        self, first: Access, second: Access, relations: Sequence[Relation], verdict: Verdict
    ) -> bool:
        ref, other = first.element.ref, second.element.ref
        are_new = made_by(ref, "ash.alloc") and made_by(other, "ash.alloc")
        if not are_new:
            if ref in self.inside or other in self.inside:
                return True
            if Disjoint(other, ref) not in verdict.tests:
                verdict.tests[Disjoint(ref, other)] = None
        if ref != other or self._commute(first.op, second.op):
            return False
        pairs = list(zip(first.element.subscripts, second.element.subscripts, strict=True))
        if not self._may_be_equal(first, second, pairs, relations):
            return False
        steps: list[Index] = []
        parts = [part for pair in pairs for part in self._delinearized(first, second, pair, steps)]
        if parts == pairs or self._may_be_equal(first, second, parts, relations):
            return True
        verdict.tests.update(dict.fromkeys(map(NonZero, steps)))
        return False

    def _may_be_equal(
        self,
        first: Access,
        second: Access,
        pairs: list[tuple[Index, Index]],
        relations: Sequence[Relation],
    ) -> bool:
        equal = set()  # pairs of atoms that must be, if the subscripts are
        for a, b in pairs:
            if not a.uses_any(self.inside) and (a - b).number:
                return False
            moving = [[x for x in each.atoms if x in self.inside] for each in (a, b)]
            if len(moving[0]) == len(moving[1]) == 1:
                (x,), (y,) = moving
                step, rest = a.split(x)
                if step.number and (step, rest) == b.split(y) and not rest.uses_any(()):
                    equal.add((Index.of(x), Index.of(y)))
        sides = [[(_index(a), how, _index(b)) for a, how, b in each] for each in relations]
        sides = [each for each in sides if all(h == "=" or (a, b) not in equal for a, h, b in each)]
        if not sides or (not all(sides) and all(a == b for a, b in pairs)):
            return bool(sides)
        system = self._reaching(first, second)
        if system is None:
            return True

        def all_hold(comparisons: Iterable[tuple[Index, str, Index]]) -> str:
            parts = (f"{system.text(a, 0)} {how} {system.text(b, 1)}" for a, how, b in comparisons)
            return " and ".join(parts) or "true"

        related = " or ".join(f"({all_hold(each)})" for each in sides)
        return system.may_hold(all_hold((a, "=", b) for a, b in pairs), related)

    def _reaching(self, *accesses: Access) -> Constraints | None:
        self._questions += 1
        if self._questions > _MAX_QUESTIONS:
            return None
        system = Constraints(self.inside)
        for instance, access in enumerate(accesses):
            system.reach(access.op, enclosing(access.op, self._roots), instance)
        return system

    def _delinearized(
        self, first: Access, second: Access, pair: tuple[Index, Index], steps: list[Index]
    ) -> Iterator[tuple[Index, Index]]:
        """`n * i + j` as the two subscripts `i` and `j`, if `0 <= j < n`, or if `j` is the same
        for all instances and `n`, which is added to `steps`, proves not to be 0."""
        products = (monomial for each in pair for monomial in each.terms if len(monomial) > 1)
        symbols = [x for monomial in products for x in monomial if not self._varies(x)]
        for symbol in dict.fromkeys(symbols):
            rows, rests = zip(*(each.split(symbol) for each in pair), strict=True)
            length = Index.of(symbol)
            if rests[0] == rests[1] and not rests[0].uses_any(self.inside):
                steps.append(length)
            elif all(map(self._is_below, (first, second), rests, (length, length))):
                yield from self._delinearized(first, second, rests, steps)
            else:
                continue
            yield from self._delinearized(first, second, rows, steps)
            return
        yield pair

    def _varies(self, atom: Value) -> bool:
        return Index.of(atom).uses_any(self.inside)

    def _is_below(self, access: Access, index: Index, length: Index) -> bool:
        system = self._reaching(access)
        return system is not None and _is_within(system, index, length)


def _index(item: Index | Value) -> Index:
    return item if isinstance(item, Index) else Index.of(item)


def _is_within(system: Constraints, index: Index, length: Index) -> bool:
    own = system.text(index, 0)
    return not system.may_hold(f"{own} < 0 or {own} >= {system.text(length, 0)}")


def is_in_range(access: Op, position: Op) -> bool:
    """Whether an access would be in range at the position of an op, by the loops around that."""
    ref, subscripts = element_of(access)
    if alloc := made_by(ref, "ash.alloc"):
        sizes = dict(enumerate(alloc.operands))
    else:
        sizes = {attribute(op, "axis"): op.result for op, _ in uses(ref) if op.name == "ash.dim"}
    system = Constraints(())
    system.reach(position, filter(ranges_of, ancestors(position)), 0)
    return all(
        axis in sizes and _is_within(system, subscript, index_of(sizes[axis]))
        for axis, subscript in enumerate(subscripts)
    )

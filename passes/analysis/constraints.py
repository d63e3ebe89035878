"""Linear constraints on instances of statements, which isl decides under a budget."""

from __future__ import annotations

from collections.abc import Container, Iterable
from functools import cache, lru_cache
from typing import Any

from anyshape.dialect.access import Op, Value, block_of, body
from anyshape.dialect.types import SIZE, type_of
from anyshape.dialect.usedef import producer
from anyshape.passes.analysis.indices import Atom, Index, Span, index_of, ranges_of

_MAX_OPERATIONS = 20_000  # of isl, for one question
_COMPARISONS = {
    "ash.less": ("<", ">="),
    "ash.less_equal": ("<=", ">"),
    "ash.equal": ("=", "!="),
    "ash.not_equal": ("!=", "="),
}
_EXTREMES = {"ash.minimum": "min", "ash.maximum": "max"}


class Constraints:
    """Each instance has its own copy of the values `inside`, and all share the others.

    A product of atoms is one more unknown, since isl cannot multiply them.
    """

    def __init__(self, inside: Container[Value]) -> None:
        self._inside = inside
        self._names: dict[object, str] = {}
        self._facts: list[str] = []

    def text(self, index: Index, instance: int) -> str:
        terms = []
        for monomial, number in index.terms.items():
            is_own = any(isinstance(atom, Span) or atom in self._inside for atom in monomial)
            key = (monomial, instance if is_own else None)
            if monomial and key not in self._names:
                self._names[key] = f"x{len(self._names)}"
                if len(monomial) == 1:
                    self._describe(monomial[0], instance)
            terms.append(f"{number}*{self._names[key]}" if monomial else str(number))
        return " + ".join(terms) or "0"

    def _describe(self, atom: Atom, instance: int) -> None:
        own = Index.of(atom)
        if isinstance(atom, Span):
            if atom.size is not None:
                self._add_range(own, 0, atom.size, instance)
        elif (op := producer(atom)) is not None and op.name == "ash.dim":
            self._facts.append(f"0 <= {self.text(own, instance)}")
        elif op is not None and op.name in _EXTREMES and len(self._names) < 16:
            a, b = (self.text(index_of(value), instance) for value in op.operands)
            self._facts.append(f"{self.text(own, instance)} = {_EXTREMES[op.name]}({a}, {b})")

    def _add_range(self, index: Index, first: Value | int, stop: Value, instance: int) -> None:
        parts = (self.text(each, instance) for each in (index_of(first), index, index_of(stop)))
        self._facts.append("{} <= {} < {}".format(*parts))

    def reach(self, op: Op, around: Iterable[Op], instance: int) -> None:
        """Adds what holds wherever an op runs, by the loops and branches around it."""
        for outer in around:
            for counter, first, stop in ranges_of(outer):
                self._add_range(Index.of(counter), first, stop, instance)
            if outer.name == "scf.if":
                self._add_condition(outer.operands[0], block_of(op) == body(outer), instance)
            op = outer

    def _add_condition(self, flag: Value, holds: bool, instance: int) -> None:
        op = producer(flag)
        if op is not None and op.name in _COMPARISONS and type_of(op.operands[0]) == SIZE:
            sides = list(map(index_of, op.operands))
            if all(len(side.atoms) < 2 for side in sides):  # which is too plain to wrap around
                a, b = (self.text(side, instance) for side in sides)
                self._facts.append(f"{a} {_COMPARISONS[op.name][not holds]} {b}")

    def may_hold(self, *conditions: str) -> bool:
        """False only if these and the facts have no solution in integers."""
        names, parts = ", ".join(self._names.values()), [*self._facts, *conditions]
        return _is_satisfiable(f"{{ [{names}] : {' and '.join(f'({each})' for each in parts)} }}")


@cache
def _context() -> Any:
    import islpy  # most array programs never get here, and are spared its import

    context = islpy.Context()
    context.set_max_operations(_MAX_OPERATIONS)
    return context


@lru_cache(maxsize=4096)
def _is_satisfiable(text: str) -> bool:
    """Unknowns are named by their first use, so equal structures give equal text."""
    import islpy

    _context().reset_operations()
    try:
        return not islpy.Set.read_from_str(_context(), text).is_empty()
    except islpy.Error:  # the budget is spent
        return True

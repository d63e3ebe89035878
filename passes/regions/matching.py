"""What several occurrences of a run of units have in common.

A *column* is the value that plays one part in each occurrence.
"""

from __future__ import annotations

from typing import TypeAlias

from anyshape.dialect.access import Op, Value, attributes
from anyshape.dialect.usedef import producer
from anyshape.passes.regions.units import Unit
from anyshape.passes.structure import dependents, is_speculable

Column: TypeAlias = tuple[Value, ...]

_DEEPEST = 32


class Match:
    def __init__(self, occurrences: int) -> None:
        self.rows: list[list[Unit]] = []
        self.made: set[Column] = set()  # by the units
        # In each occurrence, the arithmetic that depends on what its units made, and all of both.
        self.dependents: list[list[Op]] = [[] for _ in range(occurrences)]
        self._inner: list[set[Value]] = [set() for _ in range(occurrences)]

    def extend(self, units: list[Unit]) -> bool:
        """Adds the next unit of each occurrence, if their operands come about in the same way."""
        found = []
        for inner, unit in zip(self._inner, units, strict=True):
            inner.update(unit.results)
            found.append(dependents(unit.arithmetic, inner))
        agreed: set[Column] = set()
        if not all(self._agrees(column, agreed, _DEEPEST) for column in operand_columns(units)):
            return False
        self.rows.append(units)
        self.made.update(zip(*(unit.results for unit in units), strict=True))
        for own, ops in zip(self.dependents, found, strict=True):
            own += ops
        return True

    def is_outer(self, column: Column) -> bool:
        return not any(value in inner for value, inner in zip(column, self._inner, strict=True))

    def _agrees(self, column: Column, agreed: set[Column], depth: int) -> bool:
        if column in self.made or column in agreed or self.is_outer(column):
            return True
        ops = [op for op in map(producer, column) if op is not None and is_speculable(op)]
        if not depth or len(ops) < len(column) or len(set(map(_form, ops, column))) > 1:
            return False
        agreed.add(column)
        operands = zip(*(op.operands for op in ops), strict=True)
        return all(self._agrees(operand, agreed, depth - 1) for operand in operands)


def operand_columns(units: list[Unit]) -> list[Column]:
    return list(zip(*([value for _, _, value in unit.mentions] for unit in units), strict=True))


def _form(op: Op, result: Value) -> tuple[object, ...]:
    place, kinds = list(op.results).index(result), (value.type for value in op.operands)
    return op.name, place, result.type, *kinds, *attributes(op).values()

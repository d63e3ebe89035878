"""Makes a function of a match, and a call for each of its occurrences.

In the function, an op's origin is a position in the `origins` of a call, so that an error names
the line of the occurrence that failed.
"""

from __future__ import annotations

from mlir import ir

from anyshape.dialect.access import Op, Value, attribute, attributes, walk
from anyshape.dialect.builder import Builder, to_attribute
from anyshape.dialect.canonical import location_of, origin_of
from anyshape.dialect.usedef import made_by, producer, uses
from anyshape.passes.regions.matching import Column, Match, operand_columns
from anyshape.passes.regions.units import Unit


def outline(caller: Op, match: Match, name: str) -> tuple[list[tuple[Value, Value]], list[Op]]:
    """Gives the values to replace, and the ops that are dead after that, in order."""
    occurrences = [list(units) for units in zip(*match.rows, strict=True)]
    kept = list(map(_still_needed, occurrences, match.dependents))
    escaping = set().union(*map(_escaping, occurrences, match.dependents, kept))
    made = [
        column for units in match.rows for column in zip(*(u.results for u in units), strict=True)
    ]
    results = [column for column in made if not escaping.isdisjoint(column)]
    function = _Function(caller, match, name, results)

    replacements, dead = list[tuple[Value, Value]](), list[Op]()
    for index, units in enumerate(occurrences):
        builder = Builder.after(units[-1].ops[-1])
        call = builder.op(
            "func.call",
            [column[index] for column in function.parameters],
            [column[0].type for column in results],
            callee=ir.FlatSymbolRefAttr.get(name),
            origins=[origins[index] for origins in function.origins],
        )
        for op in reversed(kept[index]):
            op.move_after(call)
        replacements += zip((column[index] for column in results), call.results, strict=True)
        leaving = {op for unit in units for op in unit.ops}.union(match.dependents[index])
        leaving.difference_update(kept[index])
        dead += [op for unit in units for op in unit.span if op in leaving]
    return replacements, dead


def _still_needed(units: list[Unit], dependents: list[Op]) -> list[Op]:
    """The dependent arithmetic that something outside the occurrence uses."""
    leaving = {op for unit in units for op in unit.everything}
    kept = []
    for op in reversed(dependents):
        users = (user for result in op.results for user, _ in uses(result))
        if op.name != "ash.output" and leaving.issuperset(users):
            leaving.add(op)
        else:
            kept.append(op)
    return kept[::-1]


def _escaping(units: list[Unit], dependents: list[Op], kept: list[Op]) -> set[Value]:
    leaving = {op for unit in units for op in unit.everything} | set(dependents) - set(kept)
    results = (result for unit in units for result in unit.results)
    return {value for value in results if any(user not in leaving for user, _ in uses(value))}


class _Function:
    def __init__(self, caller: Op, match: Match, name: str, results: list[Column]) -> None:
        self.parameters: list[Column] = []
        self.origins: dict[tuple[int, ...], int] = {}
        self._match = match
        self._values: dict[Column, Value] = {}
        self._builder = builder = Builder(ir.InsertionPoint(caller), location_of(0))
        function = builder.op("func.func", regions=1, sym_name=name, sym_visibility="private")
        self._entry = builder.new_block(function, 0)
        with builder.at(ir.InsertionPoint(self._entry)):
            for units in match.rows:
                self._copy(units)
            builder.op("func.return", [self._values[column] for column in results])
        kinds = [[column[0].type for column in columns] for columns in (self.parameters, results)]
        function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*kinds))

    def _copy(self, units: list[Unit]) -> None:
        model, mapping = units[0], dict[Value, Value]()
        operands = list(map(self._value, operand_columns(units)))
        copies = [inner for op in model.ops for inner in walk(self._builder.clone(op, mapping))]
        for (position, index, _), operand in zip(model.mentions, operands, strict=True):
            copies[position].operands[index] = operand
        for copy, *originals in zip(copies, *(unit.everything for unit in units), strict=True):
            own = self._origin(tuple(origin_of(op.location) for op in originals))
            copy.location = location_of(own)
            if copy.name == "func.call":
                passed = zip(*(attribute(op, "origins") for op in originals), strict=True)
                copy.attributes["origins"] = to_attribute(list(map(self._origin, passed)))
        for column in zip(*(unit.results for unit in units), strict=True):
            self._values[column] = mapping[column[0]]

    def _origin(self, origins: tuple[int, ...]) -> int:
        return self.origins.setdefault(origins, len(self.origins))

    def _value(self, column: Column) -> Value:
        if column not in self._values:
            self._values[column] = self._new_value(column)
        return self._values[column]

    def _new_value(self, column: Column) -> Value:
        constants = [made_by(value, "ash.constant") for value in column]
        numbers = {None if op is None else op.attributes["value"] for op in constants}
        if self._match.is_outer(column) and (None in numbers or len(numbers) > 1):
            self.parameters.append(column)
            return self._entry.add_argument(column[0].type, self._builder.location)
        ops = [op for op in map(producer, column) if op is not None]
        operands = list(map(self._value, zip(*(op.operands for op in ops), strict=True)))
        copy = self._builder.op(
            ops[0].name, operands, list(ops[0].results.types), **attributes(ops[0])
        )
        self._values.update(
            zip(zip(*(op.results for op in ops), strict=True), copy.results, strict=True)
        )
        return self._values[column]

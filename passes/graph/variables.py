"""Replaces variables by the values that `scf` ops carry."""

from __future__ import annotations

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, blocks_of, body, ops_of
from anyshape.dialect.builder import Builder
from anyshape.dialect.scoped import ScopedDict
from anyshape.dialect.usedef import replace
from anyshape.passes.structure import LOOPS, add_slots, extend_terminator


def promote_variables(function: Op) -> None:
    promoter = _Promoter()
    promoter.survey(body(function))
    promoter.promote(body(function))
    for declaration in promoter.declarations:
        declaration.erase()


class _Promoter:
    def __init__(self) -> None:
        self.declarations: list[Op] = []
        self._assigned: dict[Op, list[Value]] = {}  # the outer variables that each op sets
        self._values: ScopedDict[Value, Value] = ScopedDict()

    def survey(self, block: ir.Block) -> dict[Value, None]:
        assigned: dict[Value, None] = {}
        own = set()
        for op in ops_of(block):
            if op.name == "ash.declare":
                own.add(op.result)
            elif op.name == "ash.set":
                assigned[op.operands[0]] = None
            elif len(op.regions):
                inner = {variable: None for arm in blocks_of(op) for variable in self.survey(arm)}
                self._assigned[op] = list(inner)
                assigned |= inner
        return {variable: None for variable in assigned if variable not in own}

    def promote(self, block: ir.Block) -> None:
        for op in ops_of(block):
            if op.name == "ash.declare":
                content = types.content_of(op.result.type)
                self._values[op.result] = Builder.before(op).value("ash.undefined", [], content)
                self.declarations.append(op)
            elif op.name == "ash.get":
                replace(op, [self._values[op.operands[0]]])
            elif op.name == "ash.set":
                self._values[op.operands[0]] = op.operands[1]
                op.erase()
            elif len(op.regions):
                self._carry(op, self._assigned.pop(op))

    def _carry(self, op: Op, variables: list[Value]) -> None:
        initial = [self._values[variable] for variable in variables]
        if variables and len(blocks_of(op)) < len(op.regions):
            builder = Builder.before(op)
            with builder.region(op, 1):
                builder.op("scf.yield")
        op = add_slots(op, initial) if variables else op
        for block in blocks_of(op):
            with self._values.scope():
                carried = list(block.arguments)[::-1] if op.name in LOOPS else ()
                for variable, argument in zip(reversed(variables), carried, strict=False):
                    self._values[variable] = argument
                self.promote(block)
                if variables:
                    extend_terminator(block, [self._values[variable] for variable in variables])
        for variable, result in zip(reversed(variables), list(op.results)[::-1], strict=False):
            self._values[variable] = result

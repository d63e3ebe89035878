"""Copies a kernel's body at one point of its nest, with addresses in place of subscripts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from anyshape.dialect.access import Op, Value, attributes, blocks_of, ops_of
from anyshape.dialect.builder import Builder
from anyshape.passes.codegen.nests import Nest
from anyshape.passes.structure import STRUCTURED


class BodyCopier(ABC):
    def __init__(self, builder: Builder, kernel: Op) -> None:
        self.builder, self.kernel, self.nest = builder, kernel, Nest(builder, kernel)
        self.mapping: dict[Value, Value] = {}
        self.operands: list[Value] = []  # of the nest, at the current point
        self.row_steps: dict[int | None, Value] = {}  # of the operands whose rows may be copies

    @abstractmethod
    def convert(self, op: Op) -> Sequence[Value] | None:
        """Builds the target's own form of an op, and gives its results. None if it has none."""

    def mapped(self, value: Value) -> Value:
        return self.mapping.get(value, value)

    def identities(self, loop: Op) -> list[Value]:
        return [self.mapped(value) for value in list(loop.operands)[: len(loop.results)]]

    def address(self, access: Op) -> Value:
        address, pairs = self.nest.addresses[access], []
        start = address.start if address.operand is None else self.operands[address.operand]
        for index, step in address.steps.items():
            pairs += [self.row_steps.get(address.operand, step), self.mapped(index)]
        return self.builder.position(start, *pairs) if pairs else start

    def copy(self, ops: Iterable[Op]) -> None:
        for op in ops:
            self.builder.location = op.location
            if (results := self.convert(op)) is not None:
                self.mapping.update(zip(op.results, results, strict=True))
            elif op.name in STRUCTURED:
                self.copy_structured(op)
            elif op.name != "ash.position" or self.nest.is_used_as_number(op.result):
                self.builder.clone(op, self.mapping)

    def copy_structured(self, op: Op) -> Op:
        operands, kinds = list(map(self.mapped, op.operands)), list(op.results.types)
        copy = self.builder.op(op.name, operands, kinds, len(op.regions), **attributes(op))
        for number, block in enumerate(blocks_of(op)):
            with self.builder.region(copy, number, list(block.arguments.types)) as arguments:
                self.mapping.update(zip(block.arguments, arguments, strict=True))
                self.copy(ops_of(block))
        self.mapping.update(zip(op.results, copy.results, strict=True))
        return copy

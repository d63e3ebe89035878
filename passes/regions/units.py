"""Cuts the program into units of work, each with a key that ignores what it is applied to."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from mlir import ir

from anyshape.dialect.access import (
    TERMINATORS,
    Op,
    Value,
    attributes,
    blocks_of,
    made_by,
    ops_of,
    walk,
)
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.passes.kernels.anatomy import KERNELS
from anyshape.passes.structure import LOOPS, STRUCTURED, is_speculable

_SHAPED = ("ash.power", "ash.divide", "ash.floor_divide", "ash.remainder", "ash.fmod")
_OPERATIONS = ("ash.gemm", "ash.dot", "ash.reduction", "ash.cursor", "ash.accumulate", "func.call")
_ENTERED = (*KERNELS, "ash.output")  # a branch or loop with these is no unit, but has units


@dataclass(eq=False)
class Unit:
    """One op with an effect, such as a whole kernel, after the allocations that it fills."""

    ops: list[Op]
    arithmetic: list[Op]  # the ops since the last unit that may stand anywhere after their operands
    span: list[Op] = field(default_factory=list)  # both, in order
    everything: list[Op] = field(default_factory=list)  # `ops` and all that they hold
    key: Hashable = None
    mentions: list[tuple[int, int, Value]] = field(default_factory=list)  # op, operand, its value
    operations: int = 0
    is_costly: bool = False  # to compile, and slow enough to run that a call is not felt
    following: Unit | None = None
    is_taken: bool = False

    @property
    def results(self) -> list[Value]:
        return [result for op in self.ops for result in op.results]


def units_of(block: ir.Block, in_loop: bool = False) -> list[Unit]:
    found: list[Unit] = []
    unit, previous = Unit([], []), None
    for op in ops_of(block):
        name = op.name
        unit.span.append(op)
        if is_speculable(op) or name == "ash.output":
            unit.arithmetic.append(op)
            continue
        unit.ops.append(op)
        if name == "ash.alloc":
            continue
        is_divisible = name in STRUCTURED and "whole" not in op.attributes
        if is_divisible and any(inner.name in _ENTERED for inner in walk(op)):
            for inner in blocks_of(op):
                found += units_of(inner, in_loop or name in LOOPS)
            previous = None
        elif name in (*TERMINATORS, "ash.share"):
            previous = None
        else:
            _describe(unit, in_loop)
            if previous is not None:
                previous.following = unit
            found.append(previous := unit)
        unit = Unit([], [])
    return found


def _describe(unit: Unit, in_loop: bool) -> None:
    unit.everything = [inner for op in unit.ops for inner in walk(op)]
    numbers: dict[Value, int] = {}
    key: list[Hashable] = []
    for position, op in enumerate(unit.everything):
        name = op.name
        details = [pair for pair in attributes(op).items() if pair[0] != "origins"]
        key += (name, *op.results.types, *details)
        for index, value in enumerate(op.operands):
            if value in numbers:
                key.append(numbers[value])
                continue
            unit.mentions.append((position, index, value))
            # An exponent or a divisor shapes the code. A size or an addend does not.
            constant = made_by(value, "ash.constant") if index and name in _SHAPED else None
            key += (value.type, "any" if constant is None else constant.attributes["value"])
        for value in (*op.results, *(v for block in blocks_of(op) for v in block.arguments)):
            numbers[value] = len(numbers)
        unit.operations += _is_operation(op)
        unit.is_costly |= name in KERNELS or (name in LOOPS and not in_loop)
    unit.key = tuple(key)


def _is_operation(op: Op) -> bool:
    """Whether the program asked for it."""
    return op.name in _OPERATIONS or (op.name in ELEMENTWISE and op.name != "ash.cast")

"""Writes the polynomials of `analysis.indices` back as IR."""

from __future__ import annotations

from collections.abc import Container
from functools import reduce

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, replace, uses, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.ops import OPS
from anyshape.passes.analysis.accesses import ACCESSES, defined_in, element_of
from anyshape.passes.analysis.indices import Index, Monomial


def emit(builder: Builder, index: Index) -> Value:
    zero: Value | int = 0
    terms = (reduce(builder.multiply, monomial, n) for monomial, n in index.terms.items())
    return builder.size(reduce(builder.add, terms, zero))


def position(host: Builder, builder: Builder, index: Index, inside: Container[Value]) -> Value:
    """An index as a start and steps, which `host` computes, and the values `inside` a kernel."""
    steps: dict[Monomial, Index] = {}
    for monomial, number in index.terms.items():
        moving = Monomial(atom for atom in monomial if atom in inside)
        fixed = Monomial(atom for atom in monomial if atom not in inside)
        steps[moving] = steps.get(moving, Index()) + Index([(fixed, number)])
    start = steps.pop(Monomial(), Index())
    if not steps or (not start.terms and list(steps.values()) == [Index.of(1)]):
        return emit(builder if steps else host, index)
    pairs = [(emit(host, step), emit(builder, Index([(each, 1)]))) for each, step in steps.items()]
    numbers = [emit(host, start), *(number for pair in pairs for number in pair)]
    return builder.value("ash.position", numbers, types.SIZE)


def make_explicit(kernel: Op) -> None:
    """Makes each access name the array under its views, with a `position` for each axis."""
    host, inside = Builder.before(kernel), defined_in(kernel)
    for op in (op for op in walk(kernel) if op.name in ACCESSES):
        builder, (ref, subscripts) = Builder.before(op), element_of(op)
        leading = list(op.operands)[1 : len(OPS[op.name].operands) - 1]
        indices = [position(host, builder, subscript, inside) for subscript in subscripts]
        kinds, held = list(op.results.types), {name: op.attributes[name] for name in op.attributes}
        new = builder.op(op.name, [ref, *leading, *indices], kinds, 0, **held)
        inside.difference_update(op.results)
        inside.update(new.results)
        replace(op, new.results)


def shift_index(index: Value, step: Value, count: Value, host: Builder) -> None:
    """Makes each use of a loop's index see `step * count` more. `host` is outside the kernel."""
    users, block = uses(index), index.owner
    inside = Builder(ir.InsertionPoint.at_block_begin(block), host.location)
    whole = inside.value(
        "ash.position", [host.size(0), host.size(1), index, step, count], types.SIZE
    )
    for user, port in users:
        if user.name == "ash.position":
            scaled = host.size(host.multiply(user.operands[port - 1], step))
            moved = Builder.before(user).value(
                user.name, [*user.operands, scaled, count], types.SIZE
            )
            user.result.replace_all_uses_with(moved)
        else:
            user.operands[port] = whole

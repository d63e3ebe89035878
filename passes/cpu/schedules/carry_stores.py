"""`carry-stores`: a scalar loop keeps in a register what its next iteration would load again.

In `d[j] = f(d[j - 1])`, each iteration would otherwise wait for the last one's store to arrive.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import (
    Op,
    Value,
    blocks_of,
    body,
    captures,
    constant_of,
    functions,
    ops_of,
    redirect,
    replace,
    uses,
    walk,
)
from anyshape.dialect.builder import Builder
from anyshape.passes.analysis.accesses import STORES
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.cpu.schedules.elements import Element, Sum, always_touched, element_of
from anyshape.passes.graph.variables import promote_variables
from anyshape.passes.kernels.anatomy import TIMED, host_loops
from anyshape.passes.structure import LOOPS

_OPAQUE = frozenset({*LOOPS, *TIMED, *STORES, "ash.share", "ash.guard"}) - {"ash.store"}


class _Recurrence(NamedTuple):
    stores: list[Op]
    loads: list[Op]  # of what those stored on the iteration before


def carry_stores(module: ir.Module) -> bool:
    """Says whether it changed anything."""
    changed = False
    for function in functions(module):
        loops = list(filter(_is_scalar, host_loops(body(function), nested=True)))
        aliases = Aliases(function) if loops else None
        found = {loop: own for loop in loops if aliases and (own := _recurrences(loop, aliases))}
        for loop, recurrences in found.items():
            _carry(loop, recurrences)
        if found:
            promote_variables(function)
            changed = True
    return changed


def _is_scalar(loop: Op) -> bool:
    counts = loop.name == "scf.for" and constant_of(loop.operands[2]) == 1
    return counts and _OPAQUE.isdisjoint(op.name for op in walk(loop)[1:])


def _recurrences(loop: Op, aliases: Aliases) -> list[_Recurrence]:
    """One for each element that nothing else in the loop may write."""
    ops, counter = walk(loop)[1:], body(loop).arguments[0]
    inside, invariant = set(ops), {None, counter, *captures(loop)}
    stores: dict[Value, list[Op]] = defaultdict(list)
    for op in ops:
        if op.name == "ash.store":
            stores[aliases.group(op.operands[0])].append(op)
    found, certain = [], always_touched(body(loop), ("ash.store",), inside)
    for group in stores.values():
        element, *others = {element_of(store, inside) for store in group}
        values = {element.ref, *(value for index in element.indices for value, _ in index)}
        if not others and element in certain and values <= invariant:
            earlier = Element(
                element.ref, tuple(_an_iteration_ago(i, counter) for i in element.indices)
            )
            loads = _loads_above(body(loop), set(group))[0]
            if loads := [load for load in loads if element_of(load, inside) == earlier]:
                found.append(_Recurrence(group, loads))
    return found


def _an_iteration_ago(index: Sum, counter: Value) -> Sum:
    terms = Counter(dict(index))
    terms[None] -= terms[counter]
    return frozenset(term for term in terms.items() if term[1])


def _loads_above(block: ir.Block, stores: set[Op]) -> tuple[list[Op], bool]:
    """The loads that none of these stores can come before, and whether the block has any store."""
    loads = []
    for op in ops_of(block):
        arms = [_loads_above(arm, stores) for arm in blocks_of(op)]
        loads += [op] if op.name == "ash.load" else [load for own, _ in arms for load in own]
        if op in stores or any(has_store for _, has_store in arms):
            return loads, True
    return loads, False


def _carry(loop: Op, recurrences: list[_Recurrence]) -> None:
    """The first iteration goes ahead of the loop, as it was: a branch may be what makes a load
    safe."""
    builder, users = Builder.after(loop), [uses(result) for result in loop.results]
    (first, stop, _, *initial), variables = loop.operands, []
    for stores, loads in recurrences:
        kind = types.variable_of(loads[0].result.type)
        variables.append(Builder.before(loop).value("ash.declare", [], kind))
        for store in stores:
            Builder.before(store).op("ash.set", [variables[-1], store.operands[1]])

    def all_iterations() -> list[Value]:
        *ops, end = ops_of(body(loop))
        mapping = dict(zip(body(loop).arguments, [first, *initial], strict=True))
        for op in ops:
            builder.clone(op, mapping)
        loop.operands[0] = builder.apply("add", first, builder.size(1))
        for port, value in enumerate(end.operands, start=3):
            loop.operands[port] = mapping.get(value, value)
        builder.move(loop)
        return list(loop.results)

    kinds = list(loop.results.types)
    results = builder.branch(
        builder.apply("less", first, stop), kinds, all_iterations, lambda: initial
    )
    redirect(users, results)
    for variable, recurrence in zip(variables, recurrences, strict=True):
        for load in recurrence.loads:
            replace(load, [Builder.before(load).value("ash.get", [variable], load.result.type)])

"""Distribute: the statements of one loop go to two loops, each with the arithmetic it needs."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from anyshape.dialect.access import Op, Value, body, ops_of, terminator, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.usedef import captures, home, redirect, replace, uses
from anyshape.passes.analysis.accesses import STORES, indices_of
from anyshape.passes.analysis.recurrences import carried_by
from anyshape.passes.guards.order import has_checks
from anyshape.passes.kernels.building import load
from anyshape.passes.loops.transforms.version import Version
from anyshape.passes.structure import passed


class Statement(NamedTuple):
    """Ops of a loop's own block, in order, and the numbers of the carried values that they need."""

    ops: list[Op]
    slots: set[int]


def _writes(op: Op) -> bool:
    return any(inner.name in STORES for inner in walk(op))


def slice_of(
    loop: Op, roots: Collection[Op], slots: Collection[int] = (), values: Collection[Value] = ()
) -> Statement:
    ops, state = ops_of(body(loop))[:-1], carried_by(loop)
    makers = {result: op for op in ops for result in op.results}
    numbers = {old: slot for slot, (old, _) in enumerate(state)}
    needed, kept = set(roots), set(slots)
    pending: list[Value] = [v for op in roots for v in (*op.operands, *captures(op))]
    pending += [*values, *(state[slot][1] for slot in slots)]
    while pending:
        value = pending.pop()
        if value in makers and (op := makers[value]) not in needed:
            needed.add(op)
            pending += (*op.operands, *captures(op))
        elif value in numbers and numbers[value] not in kept:
            kept.add(numbers[value])
            pending.append(state[numbers[value]][1])
    return Statement([op for op in ops if op in needed], kept)


def writers_in(loop: Op) -> list[Op]:
    return list(filter(_writes, ops_of(body(loop))))


def reload_stored(loop: Op) -> None:
    """Makes the later users of a stored value load it, so that they need not compute it."""
    ops = ops_of(body(loop))
    for place, store in enumerate(ops):
        if store.name == "ash.store" and home(value := store.operands[1]) == body(loop):
            later = {inner for op in ops[place + 1 :] for inner in walk(op)}
            if users := [use for use in uses(value) if use[0] in later]:
                loaded = load(Builder.after(store), store.operands[0], indices_of(store))
                redirect([users], [loaded])


def distribute(loop: Op, chosen: Collection[Op], version: Version) -> bool:
    """Gives the chosen writers a loop of their own, before the rest or else after it."""
    others = [op for op in writers_in(loop) if op not in chosen]
    parts = [slice_of(loop, chosen), slice_of(loop, others, range(len(loop.results)))]
    shared = set(parts[0].ops) & set(parts[1].ops)
    has_whiles = any(op.name == "scf.while" for op in walk(loop))  # which need not end
    if has_checks(loop) or has_whiles or parts[0].slots or any(map(_writes, shared)):
        return False
    orders = (each for each in (parts, parts[::-1]) if _may_precede(loop, version, *each))
    order = next(orders, None)
    if order is None:
        return False
    builder, (first, stop, step, *initial) = Builder.before(loop), loop.operands
    results: list[Value] = []
    for part in order:

        def iteration(index: Value, state: list[Value], part: Statement = part) -> list[Value]:
            mapping = dict(zip(body(loop).arguments, [index, *state], strict=False))
            return builder.clone_all(
                part.ops, mapping, passed(terminator(body(loop)))[: len(state)]
            )

        state = initial if part is parts[1] else []
        results += builder.count([first, stop, step], state, iteration)
    replace(loop, results)
    return True


def _may_precede(loop: Op, version: Version, first: Statement, second: Statement) -> bool:
    """Whether nothing of the second had to come before something of the first."""
    found, index = version.dependences(loop), body(loop).arguments[0]
    places = {op: place for place, op in enumerate(ops_of(body(loop)))}
    for op in second.ops:
        own = found.accesses_of(op)
        later = [each for each in first.ops if places[each] > places[op]]
        if own and not (
            version.allows(found.between(own, found.accesses_of(*first.ops), [(index, "<", index)]))
            and version.allows(found.between(own, found.accesses_of(*later), [(index, "=", index)]))
        ):
            return False
    return True

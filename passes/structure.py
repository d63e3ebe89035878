"""The values that `scf` ops carry, and how to change them.

Our loops carry the same types at every port, so one number names a value all the way round.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from mlir import ir

from anyshape.dialect.access import (
    Op,
    Value,
    ancestors,
    attribute,
    attributes,
    blocks_of,
    body,
    functions,
    ops_of,
    outermost,
    own_effect,
    terminator,
    walk,
)
from anyshape.dialect.builder import Builder
from anyshape.dialect.ops import Effect
from anyshape.dialect.types import FLAG, is_tensor
from anyshape.dialect.usedef import constant_of, home, producer, redirect, replace, uses

LOOPS = ("scf.for", "scf.while")
STRUCTURED = ("scf.if", *LOOPS)

# How many operands, or block arguments, come before the carried ones.
LEADING_OPERANDS = {"scf.if": 1, "scf.for": 3, "scf.while": 0, "scf.condition": 1, "scf.yield": 0}
_LEADING_ARGUMENTS = {"scf.for": 1, "scf.while": 0}


class Slot(NamedTuple):
    """One carried value: all that may flow into it, and all the names that it then has."""

    sources: tuple[Value, ...]
    targets: tuple[Value, ...]


def passed(op: Op) -> list[Value]:
    """The carried values among the operands of a structured op or of its terminator."""
    return list(op.operands)[LEADING_OPERANDS[op.name] :]


def slots(op: Op) -> list[Slot]:
    if not len(op.results):
        return []
    sources = [passed(terminator(block)) for block in blocks_of(op)]
    targets: list[list[Value]] = [list(op.results)]
    if op.name in LOOPS:
        sources.insert(0, passed(op))
        targets += [list(block.arguments)[_LEADING_ARGUMENTS[op.name] :] for block in blocks_of(op)]
    return list(map(Slot, zip(*sources, strict=True), zip(*targets, strict=True)))


def recreate(op: Op, operands: Sequence[Value], results: Sequence[ir.Type]) -> Op:
    """A new op in front of `op` that takes over its regions. The caller erases `op`."""
    new = Builder.before(op).op(op.name, operands, results, len(op.regions), **attributes(op))
    for index, region in enumerate(op.regions):
        for block in list(region.blocks):
            block.append_to(new.regions[index])
    return new


def add_slots(op: Op, initial: Sequence[Value]) -> Op:
    """The op with more carried values, or a branch with more results of their types. The caller
    extends its terminators."""
    kinds = [value.type for value in initial]
    new = recreate(
        op, [*op.operands, *(initial if op.name in LOOPS else ())], [*op.results.types, *kinds]
    )
    for block in blocks_of(new) if op.name in LOOPS else ():
        for kind in kinds:
            block.add_argument(kind, op.location)
    replace(op, list(new.results)[: -len(kinds)])
    return new


def extend_terminator(block: ir.Block, values: Sequence[Value]) -> None:
    end = terminator(block)
    Builder.before(end).op(end.name, [*end.operands, *values])
    end.erase()


def stop_passing(op: Op, dropped: Collection[int]) -> None:
    """The first half of removing slots: after it, what fed them from inside can be erased."""
    for block in blocks_of(op):
        end = terminator(block)
        Builder.before(end).op(end.name, _without(end, dropped))
        end.erase()


def drop_slots(op: Op, dropped: Collection[int]) -> Op:
    """The second half, once nothing uses their targets."""
    kept = [result for index, result in enumerate(op.results) if index not in dropped]
    new = recreate(op, _without(op, dropped), [result.type for result in kept])
    for block in blocks_of(new) if op.name in LOOPS else ():
        for index in sorted(dropped, reverse=True):
            block.erase_argument(index + _LEADING_ARGUMENTS[op.name])
    for old, result in zip(kept, new.results, strict=True):
        old.replace_all_uses_with(result)
    op.erase()
    return new


def _without(op: Op, dropped: Collection[int]) -> list[Value]:
    first = LEADING_OPERANDS[op.name]
    return [value for index, value in enumerate(op.operands, -first) if index not in dropped]


def dissolve(op: Op, region: int = 0) -> list[Op]:
    """Replaces `op` by one run of a region, and gives the ops that moved out."""
    *inner, end = ops_of(body(op, region))
    for moved in inner:
        moved.move_before(op)
    for result, value in zip(op.results, end.operands, strict=True):
        result.replace_all_uses_with(value)
    op.erase()
    return inner


def is_speculable(op: Op) -> bool:
    """Whether it may run where it otherwise would not. Tensors may be unsafe above their guards."""
    if own_effect(op.name) is not Effect.NONE or len(op.regions) or not len(op.results):
        return False
    return not any(map(is_tensor, (*op.operands, *op.results)))


def hoist_invariants(op: Op) -> None:
    """Moves in front of `op` the speculable ops of its blocks that use nothing from inside."""
    blocks = blocks_of(op)
    for inner in (inner for block in blocks for inner in ops_of(block)):
        if is_speculable(inner) and not any(home(value) in blocks for value in inner.operands):
            inner.move_before(op)


def dependents(ops: Iterable[Op], values: set[Value]) -> list[Op]:
    """Those of these ops, in order, that need any of the values. Their results join the values."""
    found = []
    for op in ops:
        if any(not values.isdisjoint(each.operands) for each in with_contents(op)):
            found.append(op)
            values.update(op.results)
    return found


def sources(ops: Sequence[Op], values: set[Value]) -> list[Op]:
    """Those of these ops, in order, that the values come from. Their operands join the values."""
    found = []
    for op in reversed(ops):
        if not values.isdisjoint(op.results):
            found.append(op)
            values.update(operand for each in with_contents(op) for operand in each.operands)
    return found[::-1]


def derived(ops: Iterable[Op], values: Iterable[Value]) -> set[Value]:
    """The values, and all that these ops compute from them."""
    dependents(ops, found := set(values))
    return found


def arguments_by_callee(module: ir.Module) -> dict[str, list[tuple[Value, ...]]]:
    """For each function that is called, and each of its parameters, what all the calls pass."""
    calls: dict[str, list[Op]] = {}
    for op in outermost(module.operation, ["func.call"]) if len(functions(module)) > 1 else ():
        calls.setdefault(attribute(op, "callee"), []).append(op)
    return {name: list(zip(*(op.operands for op in calls[name]), strict=True)) for name in calls}


def with_contents(op: Op) -> list[Op]:
    """As `walk`, and quicker for an op without regions."""
    return walk(op) if len(op.regions) else [op]


def unless(builder: Builder, flag: Value, instead: Callable[[], list[Value]], *ops: Op) -> None:
    """Moves ops to a branch that `instead` replaces if the flag is true. The last has results."""
    users, kinds = list(map(uses, ops[-1].results)), list(ops[-1].results.types)

    def as_before() -> list[Value]:
        for op in ops:
            builder.move(op)
        return list(ops[-1].results)

    redirect(users, builder.branch(flag, kinds, instead, as_before))


def if_any(builder: Builder, mask: Value, ops: list[Op], *results: list[Value]) -> Op:
    """Moves ops to a branch that is taken if any lane is in the mask. Each arm has its results."""
    flag, kinds = builder.value("ash.any", [mask], FLAG), [value.type for value in results[0]]
    branch = builder.op("scf.if", [flag], kinds, regions=2)
    for number, values in enumerate(results):
        with builder.region(branch, number):
            for op in () if number else ops:
                builder.move(op)
            builder.op("scf.yield", values)
    return branch


def guards_rare_path(flag: Op) -> bool:
    """Of an `ash.any`."""
    return all(
        user.name == "scf.if" and "usual" not in user.attributes for user, _ in uses(flag.result)
    )


def next_state(loop: Op, branch: Op, arm: ir.Block) -> list[Value]:
    """What an `scf.while` carries to its next iteration, if a branch in its body takes this arm."""
    renamed = dict(zip(branch.results, terminator(arm).operands, strict=True))
    return [renamed.get(value, value) for value in terminator(blocks_of(loop)[1]).operands]


def ends_loop(loop: Op, branch: Op, arm: ir.Block) -> bool:
    """Whether the constants that this arm yields make the loop's test false."""
    test, following = body(loop), next_state(loop, branch, arm)
    constants = dict(zip(test.arguments, map(constant_of, following), strict=True))

    def truth(flag: Value) -> object:
        op = producer(flag)
        if op is None or op.name not in ("ash.invert", "ash.bitwise_and", "ash.bitwise_or"):
            return constants.get(flag)
        parts = list(map(truth, op.operands)) if home(flag) == test else [None]
        if op.name == "ash.invert":
            return None if parts[0] is None else not parts[0]
        deciding = op.name == "ash.bitwise_or"
        return deciding if deciding in parts else None

    return truth(terminator(test).operands[0]) is False


def is_repeated(op: Op) -> bool:
    """Whether it is in a loop, or in a shared region that a loop calls."""
    *around, module = ancestors(op)
    if any(outer.name in LOOPS for outer in around):
        return True
    name = attribute(around[-1], "sym_name")
    calls = outermost(module, ["func.call"]) if "sym_visibility" in around[-1].attributes else ()
    own = (call for call in calls if attribute(call, "callee") == name)
    return any(outer.name in LOOPS for call in own for outer in ancestors(call))

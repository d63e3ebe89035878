"""`fold-buffers`: a new array stays a value for as long as nothing needs its memory.

Its reads become views of that value and a whole write replaces the value. The `to_buffer` moves
down to the first op that needs memory, and is dead if there is none. If that op is a branch that
may replace the whole value, each arm gets a `to_buffer` of its own.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import takewhile

from mlir import ir

from anyshape.dialect.access import (
    Op,
    Value,
    attribute,
    block_of,
    blocks_of,
    body,
    ops_of,
    walk,
)
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import is_tensor, type_of
from anyshape.dialect.usedef import made_by, producer, redirect, replace, uses
from anyshape.dialect.views import Shapes, View
from anyshape.passes.structure import add_slots, extend_terminator

_DERIVING = ("ash.view", "ash.part")


@dataclass
class _Step:
    """What one op of the creation's block does with the array, at any depth."""

    views: list[Op] = field(default_factory=list)
    queries: list[Op] = field(default_factory=list)
    others: list[Op] = field(default_factory=list)


def fold_buffers(function: Op) -> bool:
    return _fold_block(body(function)) > 0


def _fold_block(block: ir.Block) -> int:
    """Gives the number of ops that it has replaced."""
    ops = ops_of(block)
    count = sum(_fold_block(inner) for op in ops if len(op.regions) for inner in blocks_of(op))
    positions = {op: index for index, op in enumerate(ops)}
    finished: list[Op] = []
    for creation in [op for op in ops if op.name == "ash.to_buffer"]:
        count += _fold(creation, ops, positions, finished)
    for op in finished:
        op.erase()
    for branch in (op for op in ops_of(block) if op.name == "scf.if"):
        if creations := _replaced_in(branch):
            count += sum(map(_fold_block, blocks_of(_copy_into_arms(branch, creations))))
    return count


def _replaced_in(branch: Op) -> list[Op]:
    """The creations just above a branch that an arm overwrites, if they are cheap to make twice."""
    arms = blocks_of(branch)
    writes = [op for arm in arms for op in ops_of(arm) if op.name == "ash.write"]
    written = {op.operands[0] for op in writes}
    if len(arms) < 2 or not any(made_by(ref, "ash.to_buffer") for ref in written):
        return []
    ops = ops_of(block_of(branch))
    above = takewhile(lambda op: op.name == "ash.to_buffer", reversed(ops[: ops.index(branch)]))
    return [
        creation
        for creation in above
        if creation.result in written and _is_plain(creation.operands[0])
    ]


def _is_plain(tensor: Value) -> bool:
    while (op := producer(tensor)) is not None and op.name in ("ash.like", "ash.in_order"):
        tensor = op.operands[0]
    return op is not None and op.name in ("ash.fill", "ash.read")


def _copy_into_arms(branch: Op, creations: list[Op]) -> Op:
    """Gives the branch that takes its place, and yields the new arrays."""
    for arm in blocks_of(branch):
        inside = {op for outer in ops_of(arm) for op in walk(outer)}
        builder = Builder.at_start(arm, branch.location)
        copies = [builder.clone(creation, {}).result for creation in creations]
        redirect(([use for use in uses(h.result) if use[0] in inside] for h in creations), copies)
        extend_terminator(arm, copies)
    longer = add_slots(branch, [creation.result for creation in creations])
    for creation, result in zip(creations, list(longer.results)[-len(creations) :], strict=True):
        replace(creation, [result])
    return longer


def _steps(creation: Op, positions: dict[Op, int]) -> dict[int, _Step]:
    steps: dict[int, _Step] = defaultdict(_Step)
    pending = [creation.result]
    while pending:
        for user, _ in uses(pending.pop()):
            top = user
            while top not in positions:
                top = top.parent.operation
            step = steps[positions[top]]
            if user.name in _DERIVING:
                step.views.append(user)
                pending.append(user.result)
            else:
                (step.queries if user.name in ("ash.read", "ash.dim") else step.others).append(user)
    return steps


def _fold(creation: Op, ops: list[Op], positions: dict[Op, int], finished: list[Op]) -> int:
    """Counts the ops that it replaces. Those of this block go to `finished`, to be erased later."""
    content, views, count = creation.operands[0], list[Op](), 0
    for position, step in sorted(_steps(creation, positions).items()):
        op = ops[position]
        if op.name == "ash.write" and op.operands[0] == creation.result:
            content = Builder.before(op).like(op.operands[1], content)
            finished.append(op)
            count += 1
            continue
        if step.others:
            creation.operands[0] = content
            for moved in (creation, *views):
                moved.move_before(op)
            break
        if op.name in _DERIVING:
            views.append(op)
        for query in step.queries:
            value = _as_value(Builder.before(query), query.operands[0], creation.result, content)
            if query.name == "ash.dim":
                value = Shapes()(value)[attribute(query, "axis")]
            if query in positions:
                query.result.replace_all_uses_with(value)
                finished.append(query)
            else:
                replace(query, [value])
        count += len(step.queries)
        _erase_inner_views(step, op)
    return count


def _erase_inner_views(step: _Step, op: Op) -> None:
    for view in reversed(step.views):
        if view != op:
            view.erase()


def _as_value(builder: Builder, ref: Value, root: Value, content: Value) -> Value:
    chain = []
    while ref != root:
        maker = producer(ref)
        assert maker is not None
        chain.append(maker)
        ref = maker.operands[0]
    for op in reversed(chain):
        if op.name == "ash.part":
            content = builder.apply("imag" if attribute(op, "index") else "real", content)
        elif is_tensor(content):
            content = builder.view(content, View.of(op))
        else:
            content = builder.fill(content, list(op.operands)[1:][: type_of(op.result).rank])
    return content

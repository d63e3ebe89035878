"""`free-lanes`: in a masked loop, a value that nobody reads afterwards goes on unmasked.

A mask that depends only on what it freezes stays false once it is. The loop can then carry the
mask instead, and the select leaves the chain of instructions that each iteration waits on.
"""

from __future__ import annotations

import numpy as np
from mlir import ir

from anyshape.dialect.access import Op, Value, blocks_of, body, ops_of, terminator, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import home, is_used, made_by, redirect, replace, uses
from anyshape.passes.kernels.anatomy import host_kernels
from anyshape.passes.loops.costs import busiest_size
from anyshape.passes.structure import add_slots, extend_terminator

# These take no longer for the infinities and NaNs that finished lanes run into.
_STEADY = frozenset(
    f"ash.{name}"
    for name in ("add", "subtract", "multiply", "negative", "real", "imag", "complex", "conjugate")
) | {"ash.less", "ash.less_equal", "ash.bitwise_and", "ash.bitwise_or", "ash.invert"}


def free_lanes(function: Op) -> bool:
    loops = [
        op for kernel in host_kernels(function) for op in walk(kernel) if "counted" in op.attributes
    ]
    changed = False
    for loop in loops:
        selects = _needless_selects(loop)
        longer = _carry_mask(loop, selects) if selects else loop
        for slot, value in enumerate(body(longer).arguments):
            if type_of(value).dtype.kind == "b" and len(uses(value)) == 1:  # the test needs no more
                _widen_flag(longer, slot)
                changed = True
    return changed


def _needless_selects(loop: Op) -> list[Op]:
    iteration = body(loop, 1)
    frozen: dict[Value, Op] = {}
    for old, new in zip(iteration.arguments, terminator(iteration).operands, strict=True):
        select = made_by(new, "ash.select")
        if select and select.operands[2] == old and home(select.operands[0]) == iteration:
            frozen[old] = select
    unread = {
        old: frozen[old]
        for old, result in zip(iteration.arguments, loop.results, strict=True)
        if old in frozen and not is_used(result) and type_of(old).dtype.kind in "fc"
    }
    masks = {select.operands[0] for select in unread.values()}
    if len(masks) != 1 or any(len(uses(select.result)) > 1 for select in unread.values()):
        return []
    [mask] = masks
    changing = {a for a in iteration.arguments if a not in frozen or frozen[a].operands[0] != mask}
    stale, selects = _spread(iteration, set(unread), mask), list(unread.values())
    if mask not in stale or mask in _spread(iteration, changing, mask):
        return []
    users = {user for value in stale - {mask} for user, _ in uses(value)}.difference(selects)
    return selects if all(_is_harmless(user, mask, stale) for user in users) else []


def _spread(iteration: ir.Block, values: set[Value], mask: Value) -> set[Value]:
    """All that is computed from the values, as far as the mask and the selects that take it."""
    reached = set(values)
    for op in ops_of(iteration):
        taken = {value for inner in walk(op) for value in inner.operands} - {mask}
        if not reached.isdisjoint(taken) and not _selects_by(op, mask):
            reached.update(op.results)
    return reached


def _selects_by(op: Op, mask: Value) -> bool:
    return bool(op.name == "ash.select" and op.operands[0] == mask)


def _is_harmless(user: Op, mask: Value, stale: set[Value]) -> bool:
    """Whether what a finished lane holds can neither be seen through this op, nor slow it."""
    if _selects_by(user, mask):
        return user.operands[2] not in stale
    if user.name == "ash.absolute":  # of a complex number, it needs no root if it is compared
        return all(op.name in ("ash.less", "ash.less_equal") for op, _ in uses(user.result))
    return user.name in _STEADY


def _carry_mask(loop: Op, selects: list[Op]) -> Op:
    """Gives the loop that takes its place."""
    mask, host = selects[0].operands[0], Builder.before(loop)
    for select in selects:
        replace(select, [select.operands[1]])
    longer = add_slots(loop, [host.flag(True)])
    test, iteration = blocks_of(longer)
    extend_terminator(test, [test.arguments[-1]])
    users, inside = uses(mask), Builder.after(mask.owner.operation)
    alive = inside.apply("bitwise_and", mask, iteration.arguments[-1])
    redirect([users], [alive])
    extend_terminator(iteration, [alive])
    return longer


def _widen_flag(loop: Op, slot: int) -> None:
    """A carried flag becomes 0 or -1, since LLVM would pack it into narrower lanes and back."""
    dtype, (test, iteration) = np.dtype(f"i{busiest_size(loop)}"), blocks_of(loop)
    host, old, end = Builder.before(loop), iteration.arguments[slot], terminator(iteration)
    ones, zero = host.constant(-1, dtype), host.constant(0, dtype)
    loop.operands[slot] = host.apply("select", loop.operands[slot], ones, zero)
    test.arguments[slot].set_type(zero.type)
    both = made_by(end.operands[slot], "ash.bitwise_and")
    others = [value for value in both.operands if value != old] if both else []

    def widen(value: Value, builder: Builder) -> None:
        users = uses(value)
        value.set_type(zero.type)
        redirect([users], [builder.apply("less", value, zero)])

    widen(old, Builder.before(ops_of(iteration)[0]))
    widen(loop.results[slot], Builder.after(loop))
    if both and len(others) == 1 and home(both.result) == iteration:  # it only ever falls
        inside = Builder.before(both)
        fallen = inside.apply("select", others[0], old, zero)
        fallen.owner.attributes["falls"] = ir.UnitAttr.get()
        replace(both, [inside.apply("less", fallen, zero)])
        end.operands[slot] = fallen
    else:
        end.operands[slot] = Builder.before(end).apply("select", end.operands[slot], ones, zero)

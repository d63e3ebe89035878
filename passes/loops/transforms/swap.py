"""Swap: a stencil that a loop applies in place writes to a spare array, and the two change roles.

The loop is not duplicated. Where a run-time test fails, the spare is the array itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import (
    Op,
    Value,
    ancestor_in,
    ancestors,
    block_of,
    blocks_of,
    body,
    ops_of,
    walk,
)
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import is_ref
from anyshape.dialect.usedef import made_by, redirect, uses
from anyshape.passes.analysis.accesses import (
    DERIVING,
    LOADS,
    ON_ELEMENTS,
    QUERIES,
    STORES,
    defined_in,
    element_of,
    users_of,
    writers_of,
)
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.analysis.dependences import Disjoint
from anyshape.passes.analysis.indices import Index
from anyshape.passes.graph.folding import base_of
from anyshape.passes.guards.order import has_checks
from anyshape.passes.kernels.anatomy import is_ordered, may_overlap, sizes_of
from anyshape.passes.kernels.building import (
    Range,
    allocate_like,
    copy_border,
    emit,
    shape_of,
    volume,
)
from anyshape.passes.loops.subscripts import rebase
from anyshape.passes.loops.transforms.version import emit_tests
from anyshape.passes.structure import add_slots, extend_terminator


class Update(NamedTuple):
    """A kernel that overwrites a box of an array, with the copies of that array that it spares."""

    kernel: Op
    array: Value
    starts: list[Index]
    snapshots: list[Op]


def updates_in(loop: Op) -> dict[Value, list[Update]]:
    """Those in its own blocks that would otherwise cost a copy, by array."""
    found: dict[Value, list[Update]] = {}
    for ops in map(ops_of, blocks_of(loop)):
        for kernel in (op for op in ops if op.name == "ash.kernel" and not is_ordered(op)):
            if update := _update(kernel, ops[: ops.index(kernel)], loop):
                found.setdefault(update.array, []).append(update)
    return found


def _update(kernel: Op, earlier: list[Op], loop: Op) -> Update | None:
    stores, axes = [op for op in walk(kernel) if op.name in STORES], list(body(kernel).arguments)
    if [(op.name, block_of(op)) for op in stores] != [("ash.store", body(kernel))]:
        return None
    array, subscripts = stored = element_of(stores[0])
    if array != base_of(array) or len(subscripts) != len(axes):
        return None
    snapshots, writers = [], writers_of(array)
    for op in reversed(earlier):
        if any(op in (user, *ancestors(user)) for user in writers):
            break
        if op.name == "ash.copy" and base_of(op.operands[1]) == array and _is_snapshot(op):
            snapshots.append(op)
    loaded = (element_of(op) for op in walk(kernel) if op.name in LOADS and may_overlap(kernel))
    shifted = (each for each in loaded if each.ref == array and each != stored)
    if not snapshots and not any(all(x.uses_any(axes) for x in e.subscripts) for e in shifted):
        return None
    starts, inside = list(map(Index.__sub__, subscripts, map(Index.of, axes))), defined_in(loop)
    is_fixed = inside.isdisjoint([array, *sizes_of(kernel)])
    if not is_fixed or any(start.uses_any(inside) for start in starts):
        return None
    return Update(kernel, array, starts, snapshots)


def _is_snapshot(copy: Op) -> bool:
    """Whether it fills a new array that is afterwards only read."""
    alloc = made_by(copy.operands[0], "ash.alloc")
    if alloc is None or block_of(alloc) != block_of(copy):
        return False
    direct = (ancestor_in(block_of(copy), op) for op, _ in uses(alloc.result) if op != copy)
    users = ((op, port) for op, port in users_of(alloc.result) if op != copy)
    are_reads = all(op.name in LOADS or (op.name, port) == ("ash.copy", 1) for op, port in users)
    return are_reads and all(map(copy.is_before_in_block, direct))


def _swaps_during(ref: Value, first: Op, updates: Sequence[Update]) -> int:
    """How many of the updates come after `first`, and no later than a use of the ref."""
    block = block_of(first)
    users = [ancestor_in(block, op) for op, _ in users_of(ref)]
    kernels = [each.kernel for each in updates if block_of(each.kernel) == block]
    later = filter(first.is_before_in_block, kernels)
    return sum(not all(op.is_before_in_block(kernel) for op in users) for kernel in later)


def _is_brief(branch: Op, updates: Sequence[Update]) -> bool:
    """Whether the arrays that it chooses, such as a target or a detour, are used before a swap."""
    return all(
        not _swaps_during(ref, branch, updates)
        and all(op.name in ON_ELEMENTS for op, _ in users_of(ref))
        for ref in filter(is_ref, branch.results)
    )


def tests_for(loop: Op, updates: list[Update], aliases: Aliases) -> list[Disjoint] | None:
    """None if the loop may keep a name for the array past a swap, or show it after an error."""
    array, inside = updates[0].array, defined_in(loop)
    if has_checks(loop) and aliases.may_be_given(array):
        return None
    if any(_swaps_during(op.operands[0], op, updates) > 1 for u in updates for op in u.snapshots):
        return None
    others = {array: None}
    for op in (op for op in walk(loop) if op.name not in (*DERIVING, *QUERIES)):
        refs = [ref for ref in op.operands if is_ref(ref) and aliases.may_overlap(ref, array)]
        if refs and op.name == "scf.yield" and (branch := op.parent.operation).name == "scf.if":
            if block_of(branch) not in blocks_of(loop) or not _is_brief(branch, updates):
                return None
        elif refs and op.name not in ON_ELEMENTS:
            return None
        others |= {base: None for base in map(base_of, refs) if base not in inside}
    return [Disjoint(array, other) for other in others]


class _Swapped(NamedTuple):
    updates: list[Update]
    boxes: list[list[Range]]
    allowed: Value
    keeps_border: bool  # nothing writes to it, so the spare gets it once


def swap_buffers(loop: Op, arrays: list[tuple[list[Update], list[Disjoint]]], pays: Value) -> None:
    host, initial, swapped = Builder.before(loop), [], []
    inside = set(walk(loop))
    for updates, tests in arrays:
        array = updates[0].array
        boxes = [
            list(zip(map(partial(emit, host), each.starts), sizes_of(each.kernel), strict=True))
            for each in updates
        ]
        # The border is copied, so it has to be a small part.
        whole = host.multiply(volume(host, shape_of(host, array)), 2)
        thrice = (host.multiply(volume(host, sizes_of(each.kernel)), 3) for each in updates)
        are_large = (host.apply("less", whole, points) for points in thrice)
        allowed = host.all_of(pays, *are_large, emit_tests(host, tests))
        swapped.append(_Swapped(updates, boxes, allowed, len(inside & writers_of(array)) == 1))
        spare = partial(_spare, host, array, boxes[: swapped[-1].keeps_border])
        initial += [array, *host.branch(allowed, [array.type], spare, partial(list, [array]))]
    loop = add_slots(loop, initial)
    for block in blocks_of(loop):
        carried = list(block.arguments)[-len(initial) :]
        pairs = map(partial(_swap_in, block), swapped, carried[::2], carried[1::2])
        extend_terminator(block, [ref for pair in list(pairs) for ref in pair])
    host = Builder.after(loop)
    for array, last in zip(initial[::2], list(loop.results)[-len(initial) :: 2], strict=True):
        is_home = host.value("ash.overlaps", [array, last], types.FLAG)
        host.branch(is_home, [], list, partial(_copy, host, array, last))


def _copy(host: Builder, target: Value, source: Value) -> None:
    host.op("ash.copy", [target, source])


def _spare(host: Builder, array: Value, boxes: list[list[Range]]) -> list[Value]:
    spare = allocate_like(host, array, shape := shape_of(host, array))
    for box in boxes:
        copy_border(host, spare, array, shape, box)
    return [spare]


def _swap_in(block: ir.Block, swapped: _Swapped, current: Value, spare: Value) -> list[Value]:
    """Gives the two arrays as the block leaves them."""
    array, allowed = swapped.updates[0].array, swapped.allowed
    boxes = {each.kernel: box for each, box in zip(swapped.updates, swapped.boxes, strict=True)}
    snapshots = [op for each in swapped.updates for op in each.snapshots]
    for top in (op for op in ops_of(block) if op.name not in DERIVING):
        rebase(top, array, current, spare if top in boxes else current)
        if top in snapshots:
            _borrow(top, allowed)
        elif top in boxes:
            host = Builder.before(top)
            border = partial(copy_border, host, spare, current, shape_of(host, array), boxes[top])
            if not swapped.keeps_border:
                host.branch(allowed, [], border)
            if may_overlap(top) and "in_place" in top.attributes:
                del top.attributes["in_place"]
            current, spare = spare, current
    return [current, spare]


def _borrow(copy: Op, allowed: Value) -> None:
    """The array that is swapped out serves as the snapshot."""
    host, (snapshot, source) = Builder.after(copy), copy.operands
    readers = [use for use in uses(snapshot) if use[0] != copy]

    def copied() -> list[Value]:
        host.move(snapshot.owner.operation)
        host.move(copy)
        return [snapshot]

    redirect([readers], host.branch(allowed, [snapshot.type], lambda: [source], copied))

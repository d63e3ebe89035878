"""`inline-producers`: a kernel joins the one reader of its result, if that takes each element once.

`fuse` cannot always tell. Several readers may have been merged since. Or a size that may be 1 could
repeat a reduction, as is usual under `jit`, and then the reader gets a version for either case.
"""

from __future__ import annotations

from mlir import ir

from anyshape.dialect.access import (
    Op,
    Value,
    ancestors,
    block_of,
    body,
    constant_of,
    home,
    made_by,
    ops_of,
    redirect,
    replace,
    uses,
    walk,
)
from anyshape.dialect.builder import Builder, is_number
from anyshape.passes.cpu.schedules.merge_siblings import MOST_MERGED_WORK
from anyshape.passes.graph.aliases import Aliases
from anyshape.passes.kernels.anatomy import (
    INNER_LOOPS,
    KERNELS,
    STORES,
    host_kernels,
    indices_of,
    inner_loops,
    instructions,
    is_ordered,
    may_overlap,
)
from anyshape.passes.structure import LOOPS


def inline_producers(module: ir.Module) -> bool:
    """Says whether it changed anything."""
    pairs = [(op, load) for op in host_kernels(module) if (load := _only_reader(op))]
    taken: set[Op] = set()  # each gets a second version once at most
    for maker, load in pairs:
        user = [op for op in ancestors(load) if op.name in KERNELS][-1]
        places = _places(load)
        is_free = places and taken.isdisjoint((maker, user))
        if is_free and _pays(maker, user, places) and _can_wait(maker, user):
            taken.update((maker, user))
            _make_versions(maker, user, load, places)
    return bool(taken)


def _only_reader(kernel: Op) -> Op | None:
    """The one load of the new array that a kernel fills."""
    if kernel.name != "ash.kernel" or is_ordered(kernel) or "in_place" in kernel.attributes:
        return None
    stores = [op for op in walk(kernel) if op.name in STORES]
    if len(stores) != 1 or block_of(stores[0]) != body(kernel):
        return None
    target, indices = stores[0].operands[0], indices_of(stores[0])
    if [index for index in indices if constant_of(index) is None] != list(body(kernel).arguments):
        return None
    others = [op for op, _ in uses(target) if op != stores[0]]
    is_new = made_by(target, "ash.alloc") and home(target) == block_of(kernel)
    is_read_once = is_new and [op.name for op in others] == ["ash.load"]
    is_inside = is_read_once and any(op.name in KERNELS for op in ancestors(others[0]))
    return others[0] if is_inside else None


def _places(load: Op) -> list[tuple[Value, Value | None]]:
    """Each index as an axis and its step, if with steps of 1 the load visits each element once."""
    loops = [op for op in ancestors(load) if op.name in (*KERNELS, *INNER_LOOPS)]
    places: list[tuple[Value, Value | None]] = []
    for index in indices_of(load):
        position = made_by(index, "ash.position")
        if position and len(position.operands) == 3 and is_number(position.operands[0], 0):
            places.append((position.operands[2], position.operands[1]))
        else:
            places.append((index, None))
    moving = [axis for axis, _ in places if constant_of(axis) is None]
    axes = {axis for loop in loops for axis in body(loop).arguments}
    steps = [step for _, step in places if step is not None]
    are_flags = all(made_by(step, "ash.select") for step in steps)  # each is 0 or 1
    return places if are_flags and len(moving) == len(axes) and set(moving) == axes else []


def _pays(maker: Op, user: Op, places: list[tuple[Value, Value | None]]) -> bool:
    """A second version takes time to compile, which only a reduction repays."""
    ops = walk(maker) + walk(user)
    if any(op.name in LOOPS for op in ops) or sum(map(instructions, ops)) > MOST_MERGED_WORK:
        return False
    return bool(inner_loops(maker)) or all(step is None for _, step in places)


def _can_wait(maker: Op, user: Op) -> bool:
    """Whether the user comes later, and what the maker reads is not written until it is done."""
    if block_of(maker) != block_of(user) or is_ordered(user) or may_overlap(user):
        return False
    ops = ops_of(block_of(maker))
    later = [op for outer in ops[ops.index(maker) + 1 : ops.index(user) + 1] for op in walk(outer)]
    aliases = Aliases(next(op for op in ancestors(maker) if op.name == "func.func"))
    read = {aliases.group(op.operands[0]) for op in walk(maker) if op.name == "ash.load"}
    written = {aliases.group(op.operands[0]) for op in later if op.name in STORES}
    return user in later and read.isdisjoint(written)


def _make_versions(maker: Op, user: Op, load: Op, places: list[tuple[Value, Value | None]]) -> None:
    host, readers = Builder.after(user), [uses(result) for result in user.results]
    [store] = (op for op in walk(maker) if op.name in STORES)

    def joined() -> list[Value]:
        mapping: dict[Value, Value] = {}
        copy = host.clone(user, mapping)
        stale = mapping[load.result].owner.operation
        inside, axes = Builder.before(stale), [mapping.get(axis, axis) for axis, _ in places]
        pairs = zip(indices_of(store), axes, strict=True)
        mapping = {index: axis for index, axis in pairs if constant_of(index) is None}
        for op in ops_of(body(maker))[:-1]:
            if op != store:
                inside.clone(op, mapping)
        replace(stale, [mapping.get(store.operands[1], store.operands[1])])
        return list(copy.results)

    def apart() -> list[Value]:
        for op in (store.operands[0].owner.operation, maker, user):
            host.move(op)
        return list(user.results)

    tests = [host.apply("equal", step, host.size(1)) for _, step in places if step is not None]
    results = host.branch(
        host.all_of(host.flag(True), *tests), list(user.results.types), joined, apart
    )
    redirect(readers, results)

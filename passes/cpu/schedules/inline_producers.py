"""`inline-producers`: a kernel joins the one reader of its result, if that takes each element once.

`fuse` cannot always tell. Several readers may have been merged since. Or a size that may be 1 could
repeat a reduction, as is usual under `jit`, and then the reader gets a version for either case.
It also gets two if it repeats each element only along an axis that may be short enough to unroll.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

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
from anyshape.dialect.builder import Builder
from anyshape.passes.analysis.accesses import STORES, indices_of
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.cpu.schedules import short_axes
from anyshape.passes.cpu.schedules.merge_siblings import MOST_MERGED_WORK, Member
from anyshape.passes.kernels.anatomy import (
    INNER_LOOPS,
    KERNELS,
    axis_and_step,
    host_kernels,
    inner_loops,
    instructions,
    is_ordered,
    may_overlap,
)
from anyshape.passes.structure import LOOPS


class _Link(NamedTuple):
    maker: Op
    load: Op  # the only one of what the maker stores
    skips_last_axis: bool  # of the reader, so that it takes each element several times


def inline_producers(module: ir.Module) -> bool:
    """Says whether it changed anything."""
    kernels, changed = host_kernels(module), False
    links: dict[Op, list[_Link]] = defaultdict(list)  # by reader
    for maker in kernels:
        if load := _only_reader(maker):
            user = [op for op in ancestors(load) if op.name in KERNELS][-1]
            if (skipped := _skipped_axes(load)) in ([], list(body(user).arguments)[-1:]):
                links[user].append(_Link(maker, load, bool(skipped)))
    for user in reversed(kernels):
        if chain := _extended(user, [], links):
            _make_versions(user, chain)
            changed = True
            if not chain[0].skips_last_axis:  # so the makers rarely run, and need no more versions
                links.update((link.maker, []) for link in chain)
    return changed


def _extended(user: Op, chain: list[_Link], links: dict[Op, list[_Link]]) -> list[_Link]:
    """The kernels to inline, from the nearest on, starting with `chain`. Empty if none will do."""
    for link in links[chain[-1].maker if chain else user]:
        may_follow = not (chain and link.skips_last_axis) and _fits(user, [*chain, link])
        if may_follow and (longer := _extended(user, [*chain, link], links)):
            return longer
    is_good = chain and _pays(chain) and all(_can_wait(link.maker, user) for link in chain)
    return chain if is_good else []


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
    return list(map(axis_and_step, indices_of(load)))


def _steps(chain: list[_Link]) -> list[Value]:
    return [step for link in chain for _, step in _places(link.load) if step is not None]


def _skipped_axes(load: Op) -> list[Value] | None:
    """The axes around a load that do not move it. None unless each other one is an index."""
    loops = [op for op in ancestors(load) if op.name in (*KERNELS, *INNER_LOOPS)]
    axes, places = [axis for loop in loops for axis in body(loop).arguments], _places(load)
    moving = [axis for axis, _ in places if constant_of(axis) is None]
    are_flags = all(step is None or made_by(step, "ash.select") for _, step in places)  # 0 or 1
    is_plain = are_flags and len(set(moving)) == len(moving) and set(moving) <= set(axes)
    return [axis for axis in axes if axis not in moving] if is_plain else None


def _fits(user: Op, chain: list[_Link]) -> bool:
    copies = short_axes.copies_for(user) if chain[0].skips_last_axis else 1
    ops = walk(user) * copies + [op for link in chain for op in walk(link.maker)]
    is_small = sum(map(instructions, ops)) <= MOST_MERGED_WORK
    return copies > 0 and is_small and not any(op.name in LOOPS for op in ops)


def _pays(chain: list[_Link]) -> bool:
    """A second version takes time to compile. A reduction repays that, and so does a table of
    pairs, which is larger than all that it is made from."""
    if chain[0].skips_last_axis:
        read = {ref for link in chain for ref in Member(link.maker).streams}
        return read <= {link.load.operands[0] for link in chain}
    return bool(inner_loops(chain[-1].maker)) or not _steps(chain[-1:])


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


def _make_versions(user: Op, chain: list[_Link]) -> None:
    host, readers = Builder.after(user), [uses(result) for result in user.results]

    def joined() -> list[Value]:
        mapping: dict[Value, Value] = {}
        if chain[0].skips_last_axis:
            copy, load = short_axes.unrolled(host, user, chain[0].load)
            mapping[chain[0].load.result] = load.result
        else:
            copy = host.clone(user, mapping)
        for link in chain:
            mapping = _compute_in_place_of(mapping[link.load.result].owner.operation, link.maker)
        return list(copy.results)

    def apart() -> list[Value]:
        for link in reversed(chain):
            host.move(link.load.operands[0].owner.operation)
            host.move(link.maker)
        host.move(user)
        return list(user.results)

    tests = [host.apply("equal", step, host.size(1)) for step in _steps(chain)]
    if chain[0].skips_last_axis:
        tests.append(short_axes.is_short(host, user))
    results = host.branch(
        host.all_of(host.flag(True), *tests), list(user.results.types), joined, apart
    )
    redirect(readers, results)


def _compute_in_place_of(load: Op, maker: Op) -> dict[Value, Value]:
    """Takes all steps to be 1. Gives the copy of each of the maker's values."""
    [store] = (op for op in walk(maker) if op.name in STORES)
    pairs = zip(indices_of(store), _places(load), strict=True)
    mapping = {index: axis for index, (axis, _) in pairs if constant_of(index) is None}
    inside = Builder.before(load)
    for op in ops_of(body(maker))[:-1]:
        if op != store:
            inside.clone(op, mapping)
    replace(load, [mapping.get(store.operands[1], store.operands[1])])
    return mapping

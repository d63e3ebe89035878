"""Which kernels are fused, beyond the expressions that `fuse` has put in one."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from mlir import ir

from anyshape.dialect.access import Op, Value, ancestors, block_of, blocks_of, body, ops_of, walk
from anyshape.dialect.builder import Builder, known
from anyshape.dialect.usedef import constant_of, home, made_by, uses
from anyshape.passes.analysis.accesses import ACCESSES, STORES, defined_in, indices_of
from anyshape.passes.analysis.indices import index_of
from anyshape.passes.kernels import anatomy
from anyshape.passes.loops import costs
from anyshape.passes.loops.scheduler.context import Context, place_of
from anyshape.passes.loops.transforms import fuse
from anyshape.passes.loops.transforms.unroll import unroll_last_axis
from anyshape.passes.regions.units import repeated_kernels
from anyshape.passes.structure import LOOPS, unless

_MAX_TRIED = 4  # of the earlier kernels over a domain
_MAX_WORK = 400  # instructions
_MAX_ACCESSES = 24
_USUAL_SHORT_AXIS = 4  # coordinates, or channels


def merge_siblings(context: Context) -> bool:
    """`merge-siblings`: kernels that walk the same arrays over one domain become one. So
    `x.min(), x.max()` is one pass, and a value that only fused kernels need gets no memory."""
    return _merge_in(body(context.function), context, repeated_kernels(context.function))


def _merge_in(block: ir.Block, context: Context, repeated: set[Op]) -> bool:
    kernels, changed = [op for op in ops_of(block) if op.name in anatomy.KERNELS], False
    earlier: dict[object, list[Op]] = defaultdict(list)
    for kernel in kernels if len(kernels) > 1 else ():
        if (domain := fuse.domain_of(kernel)) is None:
            continue
        peers = earlier[domain, kernel in repeated]
        for peer in reversed(peers[-_MAX_TRIED:]):
            if _pays(peer, kernel, context) and fuse.bring_together(peer, kernel, context.aliases):
                peers.remove(peer)
                repeated -= {peer, kernel}
                context.note(peer, f"is fused with {place_of(kernel)}")
                context.note(kernel, f"is fused with {place_of(peer)}")
                kernel, changed = fuse.fuse(peer, kernel), context.applied("fuse")
        peers.append(kernel)
    for op in ops_of(block):
        for inner in blocks_of(op)[: 1 if op.name in anatomy.KERNELS else None]:
            changed |= _merge_in(inner, context, repeated)
    return changed


def _pays(first: Op, second: Op, context: Context) -> bool:
    ops = walk(first) + walk(second)
    return (
        fuse.domain_of(first) == fuse.domain_of(second)  # a merge may have replaced a size since
        and sum(len(op.results) for op in ops if len(op.regions)) <= context.machine.accumulators
        and sum(map(anatomy.instructions, ops)) <= _MAX_WORK
        and sum(op.name in ACCESSES for op in ops) <= _MAX_ACCESSES
        and not costs.streams(first).isdisjoint(costs.streams(second))
    )


class _Link(NamedTuple):
    producer: Op
    load: Op  # the only one of what the producer stores
    skips_last_axis: bool  # of the consumer, which so takes each element several times


def inline_producers(context: Context) -> bool:
    """`inline-producers`: a kernel joins the one reader of its result, if that takes each element
    once. Where a size of 1 could repeat a reduction, or a last axis may be short enough to unroll,
    the reader gets a version for either case."""
    kernels, changed = anatomy.host_kernels(context.function), False
    links: dict[Op, list[_Link]] = defaultdict(list)  # by consumer
    for producer in kernels:
        if load := _only_reader(producer):
            consumer = [op for op in ancestors(load) if op.name in anatomy.KERNELS][-1]
            if (skipped := _skipped_axes(load)) in ([], list(body(consumer).arguments)[-1:]):
                links[consumer].append(_Link(producer, load, bool(skipped)))
    for consumer in reversed(kernels):
        if chain := _extended(consumer, [], links, context):
            for link in chain:
                context.note(link.producer, f"is fused with {place_of(consumer)}")
            _make_versions(consumer, chain, context)
            changed = context.applied("fuse")
            if not chain[0].skips_last_axis:  # so they rarely run, and need no more versions
                links.update((link.producer, []) for link in chain)
    return changed


def _extended(
    consumer: Op, chain: list[_Link], links: dict[Op, list[_Link]], context: Context
) -> list[_Link]:
    """The kernels to inline, from the nearest on, starting with `chain`. Empty if none will do."""
    for link in links[chain[-1].producer if chain else consumer]:
        is_next = not (chain and link.skips_last_axis)
        may_follow = is_next and _fits(consumer, [*chain, link], context)
        if may_follow and (longer := _extended(consumer, [*chain, link], links, context)):
            return longer
    is_legal = all(fuse.can_sink(link.producer, consumer, context.aliases) for link in chain)
    return chain if chain and is_legal and _repays_version(chain) else []


def _only_reader(kernel: Op) -> Op | None:
    """The one load of the new array that a kernel fills."""
    if kernel.name != "ash.kernel" or anatomy.is_ordered(kernel) or "in_place" in kernel.attributes:
        return None
    store, *more = [op for op in walk(kernel) if op.name in STORES] or [kernel]
    if more or store.name != "ash.store" or block_of(store) != body(kernel):
        return None
    target, indices = store.operands[0], indices_of(store)
    if [index for index in indices if constant_of(index) is None] != list(body(kernel).arguments):
        return None
    alloc, others = made_by(target, "ash.alloc"), [op for op, _ in uses(target) if op != store]
    is_new = alloc is not None and home(target) == block_of(kernel)
    if not alloc or not is_new or [op.name for op in others] != ["ash.load"]:
        return None
    sizes = [size for size in list(alloc.operands)[: len(indices)] if constant_of(size) != 1]
    is_inside = any(op.name in anatomy.KERNELS for op in ancestors(others[0]))
    return others[0] if is_inside and sizes == anatomy.sizes_of(kernel) else None


def _places(load: Op) -> list[tuple[Value, Value | None]]:
    """Each subscript as an index and its step, if it is just their product. Otherwise itself."""
    places, inside = (
        [],
        defined_in([op for op in ancestors(load) if op.name in anatomy.KERNELS][-1]),
    )
    for index in indices_of(load):
        terms = list(index_of(index, inside).terms.items())
        atoms = sorted(terms[0][0], key=lambda atom: atom not in inside) if terms else []
        is_product = len(terms) == 1 == terms[0][1] and len(atoms) == 2 and atoms[1] not in inside
        places.append((atoms[0], atoms[1]) if is_product else (index, None))
    return places


def _steps(chain: list[_Link]) -> list[Value]:
    return [step for link in chain for _, step in _places(link.load) if step is not None]


def _skipped_axes(load: Op) -> list[Value] | None:
    """The axes around a load that do not move it. None unless each other one is an index."""
    loops = [op for op in ancestors(load) if op.name in (*anatomy.KERNELS, *anatomy.INNER_LOOPS)]
    axes, places = [axis for loop in loops for axis in body(loop).arguments], _places(load)
    moving = [axis for axis, _ in places if constant_of(axis) is None]
    are_flags = all(step is None or made_by(step, "ash.select") for _, step in places)  # 0 or 1
    is_plain = are_flags and len(set(moving)) == len(moving) and set(moving) <= set(axes)
    return [axis for axis in axes if axis not in moving] if is_plain else None


def _copies_for(kernel: Op, context: Context) -> int:
    """How many copies of its body cover the last axis, if that is short. 0 if it cannot be so."""
    domain = fuse.domain_of(kernel) if "in_place" not in kernel.attributes else None
    if domain is None or len(domain) < 2 or len(domain[0]) < 2:
        return 0
    length, [reduction] = known(domain[0][-1]), anatomy.inner_loops(kernel)
    copies = length if isinstance(length, int) else _USUAL_SHORT_AXIS
    return copies if copies * len(reduction.results) <= context.machine.accumulators else 0


def _fits(consumer: Op, chain: list[_Link], context: Context) -> bool:
    copies = _copies_for(consumer, context) if chain[0].skips_last_axis else 1
    ops = walk(consumer) * copies + [op for link in chain for op in walk(link.producer)]
    is_small = sum(map(anatomy.instructions, ops)) <= _MAX_WORK
    return copies > 0 and is_small and not any(op.name in LOOPS for op in ops)


def _repays_version(chain: list[_Link]) -> bool:
    """A second version takes time to compile. A reduction repays that, and so does a table of
    pairs, which is larger than all that it is made from."""
    if chain[0].skips_last_axis:
        read = {ref for link in chain for ref in costs.streams(link.producer)}
        return read <= {link.load.operands[0] for link in chain}
    return bool(anatomy.inner_loops(chain[-1].producer)) or not _steps(chain[-1:])


def _make_versions(consumer: Op, chain: list[_Link], context: Context) -> None:
    host = Builder.after(consumer)
    copies = _copies_for(consumer, context) if chain[0].skips_last_axis else 0
    tests = [host.apply("equal", step, 1) for step in _steps(chain)]
    if copies:  # they must cover the last axis, and the one before it must fill the lanes
        *_, row, length = anatomy.sizes_of(consumer)
        limits = ((1, length), (length, copies), (costs.WIDE_ROW, row))
        tests += [host.apply("less_equal", *pair) for pair in limits]
    context.applied(*["version"] * bool(tests), *["unroll-and-jam"] * bool(copies))

    def joined() -> list[Value]:
        mapping: dict[Value, Value] = {}
        if copies:
            copy, shared = unroll_last_axis(host, consumer, copies, chain[0].load)
            mapping[chain[0].load.result] = shared
        else:
            copy = host.clone(consumer, mapping)
        for link in chain:
            load = mapping[link.load.result].owner.operation
            [store] = (op for op, _ in uses(load.operands[0]) if op.name == "ash.store")
            pairs = zip(indices_of(store), _places(load), strict=True)
            point = [axis for index, (axis, _) in pairs if constant_of(index) is None]
            mapping = fuse.compute_at(load, link.producer, point)
        return list(copy.results)

    pairs = ((link.load.operands[0].owner.operation, link.producer) for link in reversed(chain))
    apart = [*(op for pair in pairs for op in pair), consumer]
    unless(host, host.all_of(host.flag(True), *tests), joined, *apart)

"""A sequential loop is cut into chunks, each with its own totals and its own copies of the arrays
that it updates. Unlike a kernel, it keeps its branches, and its guards raise at once."""

from __future__ import annotations

from anyshape.dialect.access import Op, Value, attribute, attributes, body
from anyshape.dialect.builder import Builder
from anyshape.dialect.elementwise import neutral
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import redirect, uses
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.analysis.recurrences import Reduction, are_subtracted, reduction_of
from anyshape.passes.kernels.building import allocate, load
from anyshape.passes.loops.transforms import privatize, recurrences, serialize
from anyshape.passes.loops.transforms.parallelize import iteration_count
from anyshape.passes.loops.transforms.version import Version


def private_targets(loop: Op, aliases: Aliases) -> list[Value] | None:
    """The arrays that each chunk needs a copy of. None if the loop cannot be cut."""
    found = [reduction_of(loop, slot) for slot in range(len(loop.results))]
    if not all(each and _may_be_cut(each) for each in found) or are_subtracted(loop):
        return None
    version = Version(loop, aliases)
    [copy] = version.find("scf.for")
    recurrences.updates_to_accumulates(copy)
    counter = body(copy).arguments[0]
    dependences, colliding = version.dependences(copy), serialize.colliding(copy, counter)
    targets = list(dict.fromkeys(op.operands[0] for op in colliding))
    written = (each.element.ref for each in dependences.accesses if each.writes)
    is_legal = (
        bool(found or targets)
        and dependences.inside.isdisjoint(targets)
        and len({(op.operands[0], attribute(op, "kind")) for op in colliding}) == len(targets)
        and not any(map(aliases.may_be_given, written))  # a failure must leave no trace
        and dependences.carried(counter).is_proven
    )
    version.abandon()
    return targets if is_legal else None


def _may_be_cut(reduction: Reduction) -> bool:
    """A Python integer's total for one chunk must not overflow where the whole would not."""
    is_count = reduction.overflow_guards and recurrences.has_small_terms(reduction)
    return not reduction.extremes and bool(is_count or not reduction.needs_guards)


def cut(loop: Op, chunks: Value) -> Op:
    """Gives the loop over the chunks. With one chunk, all is done in the order that it had."""
    reductions = [reduction_of(loop, slot) for slot in range(len(loop.results))]
    users, starts = list(map(uses, loop.results)), list(loop.operands)[3:]
    host, first, stop = Builder.after(loop), loop.operands[0], loop.operands[1]
    recurrences.updates_to_accumulates(loop)
    colliding = serialize.colliding(loop, body(loop).arguments[0])
    is_cut = host.apply("less", 1, chunks)
    kinds = {op.operands[0]: attribute(op, "kind") for op in colliding}
    tables = {ref: privatize.copies(host, ref, kind, chunks, is_cut) for ref, kind in kinds.items()}
    totals = [allocate(host, type_of(start).dtype, [chunks]) for start in starts]
    count = iteration_count(host, loop)
    each = host.apply("floor_divide", count, chunks)

    def iteration(chunk: Value) -> None:
        is_first = host.apply("equal", chunk, 0)
        is_last = host.apply("equal", host.apply("add", chunk, 1), chunks)
        loop.operands[0] = host.apply("add", first, host.apply("multiply", chunk, each))
        end = host.apply("add", loop.operands[0], each)
        loop.operands[1] = host.apply("select", is_last, stop, end)
        for slot, (start, reduction) in enumerate(zip(starts, reductions, strict=True)):
            assert reduction is not None
            dtype = type_of(start).dtype
            nothing = host.constant(neutral(reduction.kind, dtype), dtype)
            loop.operands[3 + slot] = host.apply("select", is_first, start, nothing)
        host.move(loop)
        for total, result in zip(totals, loop.results, strict=True):
            host.op("ash.store", [total, result, chunk])
        privatize.redirect_to(colliding, tables, chunk)

    outer = host.each(chunks, iteration)
    for op in serialize.accumulates(loop):
        serialize.as_update(op)
    privatize.combine_all(host, kinds, tables, chunks, is_cut)
    combined = zip(totals, filter(None, reductions), strict=True)
    redirect(users, [_combined(host, *pair, chunks) for pair in combined])
    return outer


def _combined(host: Builder, totals: Value, reduction: Reduction, chunks: Value) -> Value:
    def iteration(chunk: Value, state: list[Value]) -> list[Value]:
        pair = state[0], load(host, totals, [chunk])
        for guard in reduction.overflow_guards[:1]:
            fits = host.apply("invert", host.apply("add_overflows", *pair))
            host.op(guard.name, [fits], **attributes(guard))
        return [host.apply(reduction.kind, *pair)]

    bounds = [host.size(1), chunks, host.size(1)]
    return host.count(bounds, [load(host, totals, [host.size(0)])], iteration)[0]

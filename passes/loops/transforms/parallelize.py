"""Parallelize: a sequential loop becomes a parallel one, and two of those collapse into one."""

from __future__ import annotations

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, body, ops_of, yields
from anyshape.dialect.builder import Builder, is_number
from anyshape.dialect.elementwise import neutral
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import constant_of, replace, uses
from anyshape.passes.analysis.indices import Index
from anyshape.passes.analysis.recurrences import carried_by
from anyshape.passes.kernels.anatomy import INNER_LOOPS, sizes_of
from anyshape.passes.kernels.reductions import Accumulator, accumulators_of, new_reduction
from anyshape.passes.loops.transforms.interchange import make_perfect
from anyshape.passes.loops.transforms.version import Version
from anyshape.passes.structure import is_speculable


def iteration_count(builder: Builder, loop: Op) -> Value:
    """A loop from 0 has its count as its stop, which is never negative."""
    first, stop = loop.operands[0], loop.operands[1]
    if is_number(first, 0):
        return stop
    return builder.apply("subtract", builder.apply("maximum", first, stop), first)


def parallelize(loop: Op, kinds: list[str], is_kernel: bool) -> Op:
    """Of an `scf.for` that carries no dependence, and no value but reductions of these kinds."""
    builder, (first, _, _, *initial) = Builder.before(loop), loop.operands
    sizes, block = [iteration_count(builder, loop)], body(loop)
    accumulators = []
    for kind, (old, _) in zip(kinds, carried_by(loop), strict=True):
        dtype = type_of(old).dtype
        accumulators.append(Accumulator(kind, builder.constant(neutral(kind, dtype), dtype)))
        for user, port in uses(old):
            if user.name == f"ash.{kind}":
                replace(user, [user.operands[1 - port]])
        old.replace_all_uses_with(accumulators[-1].identity)
    new = new_parallel(builder, accumulators, sizes, is_kernel)
    *ops, end = ops_of(block)
    with builder.region(new, 0, [types.SIZE]) as (index,):
        block.arguments[0].replace_all_uses_with(builder.size(builder.add(index, first)))
        for op in ops:
            builder.move(op)
        builder.end(*end.operands)
    results = list(new.results)
    for number, (each, start) in enumerate(zip(accumulators, initial, strict=True)):
        if _signature(each) != _signature(each._replace(identity=start)):
            results[number] = builder.apply(each.kind, start, results[number])
    replace(loop, results)
    return new


def loads_ahead(loop: Op, version: Version) -> bool:
    """Whether it is like `v[:-1] = f(v[:-1], v[1:])`, in which all loads could come first."""
    *ops, store, _ = ops_of(body(loop))
    is_plain = all(is_speculable(op) or op.name == "ash.load" for op in ops)
    if len(loop.results) or store.name != "ash.store" or not is_plain:
        return False
    found, counter = version.dependences(loop), body(loop).arguments[0]
    [stored] = found.accesses_of(store)
    for ref, subscripts in (each.element for each in found.accesses):
        parts = [part for each in subscripts for part in each.split(counter)]
        if any(part.uses_any(found.inside) for part in parts):
            return False
        if ref == stored.element.ref:
            shifts = map(Index.__sub__, subscripts, stored.element.subscripts)
            if any(shift.uses_any(found.inside) for shift in shifts):
                return False
    return version.allows(found.between([stored], found.accesses, [(counter, "<", counter)]))


def new_parallel(
    builder: Builder, accumulators: list[Accumulator], sizes: list[Value], is_kernel: bool
) -> Op:
    """The caller gives it a body."""
    if accumulators:
        return new_reduction(builder, accumulators, sizes)
    if is_kernel:
        return builder.op("ash.kernel", sizes, regions=1, ordered=False)
    return builder.op("ash.forall", sizes, regions=1)


def collapse(outer: Op, version: Version) -> Op | None:
    """One parallel loop over the axes of two, if the outer does nothing but run the inner."""
    inners = [op for op in ops_of(body(outer)) if op.name in INNER_LOOPS]
    if len(inners) != 1 or list(inners[0].results) != yields(body(outer)):
        return None
    own, other = (accumulators_of(loop) for loop in (outer, inners[0]))
    if list(map(_signature, own)) != list(map(_signature, other)):
        return None
    if (inner := make_perfect(outer, version)) is None:
        return None
    builder, sizes = Builder.before(outer), sizes_of(outer) + sizes_of(inner)
    accumulators = [b._replace(identity=a.identity) for a, b in zip(own, other, strict=True)]
    new = new_parallel(builder, accumulators, sizes, outer.name == "ash.kernel")
    with builder.region(new, 0, [types.SIZE] * len(sizes)) as axes:
        for old, axis in zip([*body(outer).arguments, *body(inner).arguments], axes, strict=True):
            old.replace_all_uses_with(axis)
        for op in ops_of(body(inner)):
            builder.move(op)
    replace(outer, new.results)
    return new


def _signature(accumulator: Accumulator) -> tuple[str, str]:
    return accumulator.kind, repr(constant_of(accumulator.identity))  # the sign of a zero counts

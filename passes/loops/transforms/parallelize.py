"""Parallelize: a sequential loop becomes a parallel one, and two of those collapse into one."""

from __future__ import annotations

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, body, ops_of, walk, yields
from anyshape.dialect.builder import Builder, is_number
from anyshape.dialect.elementwise import neutral
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import constant_of, replace, uses
from anyshape.passes.analysis.accesses import ACCESSES, defined_in, element_of
from anyshape.passes.analysis.indices import Index
from anyshape.passes.analysis.recurrences import carried_by
from anyshape.passes.kernels.anatomy import INNER_LOOPS, sizes_of
from anyshape.passes.kernels.building import emit
from anyshape.passes.kernels.reductions import Accumulator, accumulators_of, new_reduction
from anyshape.passes.loops.transforms.interchange import make_perfect
from anyshape.passes.loops.transforms.version import Version, require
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
    last = builder.apply("add", loop.operands[1], -1) if _walks_backward(loop) else None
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
        if last is None:
            block.arguments[0].replace_all_uses_with(builder.size(builder.add(index, first)))
        else:
            block.arguments[0].replace_all_uses_with(builder.apply("subtract", last, index))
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
    undecided, leads = list(found.accesses), []
    for access in found.accesses:
        ref, subscripts = access.element
        parts = [part for each in subscripts for part in each.split(counter)]
        if any(part.uses_any(found.inside) for part in parts):
            return False
        if ref == stored.element.ref:
            shifts = list(map(Index.__sub__, subscripts, stored.element.subscripts))
            if any(shift.uses_any(found.inside) for shift in shifts):
                return False
            step = parts[-2].number if parts else 0
            if step and shifts[-1].number is None and not any(s.terms for s in shifts[:-1]):
                undecided.remove(access)
                leads.append(shifts[-1] * (1 if step > 0 else -1))
    if not version.allows(found.between([stored], undecided, [(counter, "<", counter)])):
        return False
    host = Builder.before(loop)
    for lead in leads:  # as for `v[j] = f(v[j], v[j + w])`, where only a run can tell the sign
        require(host, host.apply("less_equal", 0, emit(host, lead)))
    return True


def _walks_backward(loop: Op) -> bool:
    """Whether all accesses that move with it go down their last axes."""
    inside, counter = defined_in(loop), body(loop).arguments[0]
    elements = (element_of(op, inside) for op in walk(loop) if op.name in ACCESSES)
    steps = {each.split(counter)[0].number for _, own in elements for each in own[-1:]}
    return steps - {0} == {-1}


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

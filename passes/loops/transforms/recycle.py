"""Recycle: a loop makes each of its new arrays once. One that it carries on takes the place of one
that it drops, so the loop only rotates its arrays."""

from __future__ import annotations

from anyshape.dialect.access import Op, Value, ancestor_in, attribute, block_of, body, ops_of
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import is_ref, type_of
from anyshape.dialect.usedef import home, made_by, replace
from anyshape.passes.analysis.accesses import ON_ELEMENTS, QUERIES, defined_in, users_of, writers_of
from anyshape.passes.analysis.recurrences import carried_by
from anyshape.passes.kernels.building import allocate
from anyshape.passes.loops.transforms.parallelize import iteration_count
from anyshape.passes.loops.transforms.version import Version, require
from anyshape.passes.structure import add_slots, extend_terminator


def recycle(loop: Op, version: Version) -> bool:
    """Of those in its own body. They have to be in C order, which becomes a guard in the loop."""
    carried = [(old, new) for old, new in carried_by(loop) if is_ref(old)]
    heirs, host, inside = {new: old for old, new in carried}, Builder.before(loop), defined_in(loop)
    allocs = {op.result: op for op in ops_of(body(loop)) if op.name == "ash.alloc"}
    if len(heirs) < len(carried) or not set(heirs) <= {*heirs.values(), *allocs}:
        return False
    # No array that it starts with is then among its results, unless it only rotates that one.
    require(host, host.apply("less_equal", len(carried), iteration_count(host, loop)))
    spares, dropped = dict[Op, Value](), list[Value]()
    for new, alloc in allocs.items():
        sizes, inner = list(alloc.operands)[: type_of(new).rank], Builder.before(alloc)
        if not inside.isdisjoint(sizes) or (attribute(alloc, "zeroed") and writers_of(new)):
            return False
        spare = allocate(host, type_of(new).dtype, sizes).owner.operation
        spare.attributes["zeroed"] = alloc.attributes["zeroed"]
        for pair in zip(alloc.operands, spare.operands, strict=True):
            require(inner, inner.apply("equal", *pair))
        names = [new]  # that it has in one iteration after another
        while names[-1] in heirs:
            names.append(heirs[names[-1]])
        if not all(_own(loop, names[k:], spare, version) for k in range(1, len(names))):
            return False
        if names[1:]:
            spares[alloc], dropped = spare.result, [*dropped, names[-1]]
        else:
            replace(alloc, [spare.result])
    if spares:
        block = body(add_slots(loop, list(spares.values())))
        extend_terminator(block, dropped)
        for alloc, argument in zip(spares, list(block.arguments)[-len(spares) :], strict=True):
            replace(alloc, [argument])
    return True


def _own(loop: Op, names: list[Value], model: Op, version: Version) -> bool:
    """Lets the loop overwrite an array that it starts with, by copying it if need be."""
    host, port = Builder.before(loop), list(body(loop).arguments).index(names[0]) + 2
    initial = loop.operands[port]
    for axis in range(type_of(initial).rank):
        for query in (host.dim, host.stride):
            require(host, host.apply("equal", query(initial, axis), query(model.result, axis)))
    if _is_spent(initial, loop, version):
        return True
    loop.operands[port] = host.clone(model, {}).result
    host.op("ash.copy", [loop.operands[port], initial])
    return all(op.name == "scf.yield" for name in names for op in writers_of(name))


def _is_spent(array: Value, loop: Op, version: Version) -> bool:
    """Whether nothing but the loop's start can see it any more."""
    block = block_of(version.holder)
    if not made_by(array, "ash.alloc") or home(array) != block:
        return False
    users = (op for op, _ in users_of(array) if op not in (loop, version.original))
    return all(
        op.name in ON_ELEMENTS and ancestor_in(block, op).is_before_in_block(version.holder)
        for op in users
        if op.name not in QUERIES
    )

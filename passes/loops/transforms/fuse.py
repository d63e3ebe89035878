"""Fuse: two kernels over one domain become one, or a kernel is computed where it is read."""

from __future__ import annotations

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import (
    TERMINATORS,
    Op,
    Value,
    block_of,
    body,
    ops_of,
    own_effect,
    walk,
    yields,
)
from anyshape.dialect.builder import Builder, to_attribute
from anyshape.dialect.ops import Effect
from anyshape.dialect.usedef import captures, made_by, replace, uses
from anyshape.passes.analysis.accesses import ACCESSES, Element, Footprint, element_of
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.analysis.dependences import Dependences
from anyshape.passes.analysis.indices import Index
from anyshape.passes.kernels.anatomy import is_ordered, may_overlap, sizes_of
from anyshape.passes.kernels.reductions import accumulators_of, is_search
from anyshape.passes.loops.transforms.parallelize import new_parallel
from anyshape.passes.structure import dependents

_MAX_PASSED = 256  # ops between a pair


def domain_of(kernel: Op) -> tuple[tuple[Value, ...], ...] | None:
    """Its sizes, and those of its one inner reduction if it has one. None unless it is that plain,
    and loads all that it needs before it stores."""
    ops = walk(kernel)[1:]
    loops = [op for op in ops if len(op.regions)]
    names = [op.name for op in ops if op.name in (*ACCESSES, "ash.reduction", "ash.dot")]
    is_plain = [op.name for op in loops] in ([], ["ash.reduction"] * (kernel.name == "ash.kernel"))
    is_special = any("scalar" in op.attributes or is_search(op) for op in (kernel, *loops))
    if not is_plain or is_special or is_ordered(kernel) or may_overlap(kernel):
        return None
    stores = [op for op in ops_of(body(kernel)) if op.name == "ash.store"]
    if not {"ash.load", "ash.reduction"}.issuperset(names[: len(names) - len(stores)]):
        return None
    return tuple(tuple(sizes_of(loop)) for loop in (kernel, *loops))


def bring_together(first: Op, second: Op, aliases: Aliases) -> bool:
    """If two kernels of one domain can run as one, moves what depends on the first below the
    second."""
    between = _ops_between(first, second)
    if between is None or not _agree_on_points(first, second, aliases):
        return False
    made, moving, later = set(first.results), Footprint.of([first], aliases), list[Op]()
    for op in between:
        inner, own = walk(op), Footprint.of([op], aliases)
        depends = own.conflicts(moving) or any(not made.isdisjoint(x.operands) for x in inner)
        may_raise = any(Effect.CONTROL in own_effect(each.name) for each in inner)
        if may_raise and (depends or moving.written & aliases.groups_of_arguments):
            return False
        if depends:
            later.append(op)
            made.update(op.results)
            moving |= own
    if Footprint.of(later, aliases).conflicts(Footprint.of([second], aliases)):
        return False
    if not made.isdisjoint([*second.operands, *captures(second)]):
        return False
    for op in reversed(later):
        op.move_after(second)
    return True


def _ops_between(first: Op, last: Op) -> list[Op] | None:
    """None if they are far apart, or in the other order."""
    ops = [first]
    while len(ops) <= _MAX_PASSED and ops[-1].name not in TERMINATORS:
        ops.append(ir.InsertionPoint.after(ops[-1]).ref_operation.operation)
        if ops[-1] == last:
            return ops[1:-1]
    return None


def _agree_on_points(first: Op, second: Op, aliases: Aliases) -> bool:
    """Whether they depend on each other only within a point, by an element that is named alike
    in both, and that no reduction reads."""
    found = Dependences(aliases, first, second)
    axes = list(zip(body(first).arguments, body(second).arguments, strict=True))
    renaming, others = {b: Index.of(a) for a, b in axes}, found.accesses_of(second)
    ops = walk(second)
    ends = [ops.index(walk(op)[-1]) for op in ops[1:] if len(op.regions)]
    for own in found.accesses_of(first):
        for other in others:
            renamed = tuple(each.substitute(renaming) for each in other.element.subscripts)
            is_after = all(ops.index(other.op) > end for end in ends)
            is_alike = is_after and own.element == (other.element.ref, renamed)
            relations = [[(a, "!=", b)] for a, b in axes] if is_alike else [[]]
            if not found.between([own], [other], *relations).is_proven:
                return False
    return True


def fuse(first: Op, second: Op) -> Op:
    """All stores come last, so that the two can share their loads."""
    builder, sizes, pair = Builder.before(second), sizes_of(second), (first, second)
    accumulators = accumulators_of(first) + accumulators_of(second)
    fused = new_parallel(builder, accumulators, sizes, is_kernel=True)
    loaded = {element_of(op).ref for op in walk(first) if op.name == "ash.load"}
    stores: dict[Element, Op] = {}
    with builder.region(fused, 0, [types.SIZE] * len(sizes)) as axes:
        for kernel in pair:
            for old, new in zip(body(kernel).arguments, axes, strict=True):
                old.replace_all_uses_with(new)
            for op in ops_of(body(kernel))[: -2 if len(kernel.results) else -1]:
                if op.name == "ash.store":
                    stores.pop(element := element_of(op), None)
                    stores[element] = op
                elif op.name == "ash.load" and stores and (store := stores.get(element_of(op))):
                    replace(op, [store.operands[1]])
                else:
                    builder.move(op)
        for store in list(filter(_is_needed, stores.values())):
            builder.move(store)
        builder.end(*yields(body(first)), *yields(body(second)))
    if any("in_place" in op.attributes for op in pair) or any(e.ref in loaded for e in stores):
        fused.attributes["in_place"] = to_attribute(True)
    results = iter(fused.results)
    for kernel in pair:
        replace(kernel, [next(results) for _ in kernel.results])
    _fuse_reductions(fused)
    return fused


def _is_needed(store: Op) -> bool:
    target = store.operands[0]
    return not made_by(target, "ash.alloc") or any(op.name != "ash.store" for op, _ in uses(target))


def _fuse_reductions(kernel: Op) -> None:
    """Each half of a fused kernel may bring one, and neither needs the other."""
    ops = ops_of(body(kernel))
    if reductions := [op for op in ops if op.name == "ash.reduction"]:
        first, second = reductions
        between = ops[ops.index(first) + 1 : ops.index(second)]
        for op in reversed(dependents(between, set(first.results))):
            op.move_after(second)
        fuse(first, second)


def can_sink(producer: Op, consumer: Op, aliases: Aliases) -> bool:
    """Whether the consumer comes later, and what the producer reads stays until it is done."""
    if block_of(producer) != block_of(consumer) or is_ordered(consumer) or may_overlap(consumer):
        return False
    if any(op.name == "ash.dot" for op in walk(producer) + walk(consumer)):  # which is tiled
        return False
    ops = ops_of(block_of(producer))
    later = ops[ops.index(producer) + 1 : ops.index(consumer) + 1]
    read, written = Footprint.of([producer], aliases).touched, Footprint.of(later, aliases).written
    return bool(later) and read.isdisjoint(written)


def compute_at(load: Op, producer: Op, point: list[Value]) -> dict[Value, Value]:
    """Replaces a load by what the producer stores at a point. Gives the copies of its values."""
    [store] = (op for op in ops_of(body(producer)) if op.name == "ash.store")
    builder, mapping = Builder.before(load), dict(zip(body(producer).arguments, point, strict=True))
    for op in ops_of(body(producer))[:-1]:
        if op != store:
            builder.clone(op, mapping)
    replace(load, [mapping.get(store.operands[1], store.operands[1])])
    return mapping

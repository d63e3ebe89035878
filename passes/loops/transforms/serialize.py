"""Serialisation: the axes along which points accumulate into one element become sequential loops.

The other axes stay parallel, and no two of their points touch the same element.
"""

from __future__ import annotations

from collections.abc import Sequence

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attribute, attributes, body, ops_of, walk
from anyshape.dialect.builder import Builder, to_attribute
from anyshape.dialect.usedef import constant_of, replace
from anyshape.passes.analysis.accesses import element_of
from anyshape.passes.analysis.indices import Index
from anyshape.passes.kernels.anatomy import INNER_LOOPS, sizes_of
from anyshape.passes.kernels.building import load
from anyshape.passes.kernels.reductions import combine
from anyshape.passes.structure import hoist_invariants


def accumulates(root: Op) -> list[Op]:
    return [op for op in walk(root) if op.name == "ash.accumulate"]


def as_update(op: Op) -> None:
    """An `accumulate` becomes a load and a store."""
    builder, (target, value, condition, *indices) = Builder.before(op), op.operands
    if constant_of(condition):
        total = builder.apply(attribute(op, "kind"), load(builder, target, indices), value)
        builder.op("ash.store", [target, total, *indices])
    else:
        old = builder.value("ash.load_if", [target, value, condition, *indices], value.type)
        total = builder.apply(attribute(op, "kind"), old, value)
        builder.op("ash.store_if", [target, total, condition, *indices])
    op.erase()


def colliding_axes(loop: Op) -> list[int]:
    """The axes along which two points may accumulate into one element."""
    return [axis for axis, index in enumerate(body(loop).arguments) if colliding(loop, index)]


def colliding(loop: Op, counter: Value) -> list[Op]:
    """The accumulates into arrays of which two values of the counter may update one element."""
    elements = {op: element_of(op) for op in accumulates(loop)}
    subscripts: dict[Value, list[tuple[Index, ...]]] = {}
    for ref, own in elements.values():
        subscripts.setdefault(ref, []).append(own)
    index = {Index.of(counter)}
    apart = {ref for ref, rows in subscripts.items() if index in map(set, zip(*rows, strict=True))}
    return [op for op, element in elements.items() if element.ref not in apart]


def serialize(kernel: Op, chunks: Op | None = None) -> None:
    """`chunks` is a loop that ends in the kernel. Its independent iterations become an axis too."""
    for inner in [op for op in reversed(walk(kernel)[1:]) if op.name in INNER_LOOPS]:
        if colliding_axes(inner):
            replace(inner, as_loops(Builder.before(inner), inner))
    if not (axes := colliding_axes(kernel)):
        return
    pairs = enumerate(zip(body(kernel).arguments, sizes_of(kernel), strict=True))
    parallel = dict(pair for axis, pair in pairs if axis not in axes)
    if chunks is not None:
        hoist_invariants(chunks)  # the steps of an address have to come from outside
        parallel = {body(chunks).arguments[0]: chunks.operands[1]} | parallel
    host, kinds = Builder.before(chunks or kernel), list(kernel.results.types)
    sizes, held = list(parallel.values()) or [host.size(1)], attributes(kernel)
    held.pop("widened", None)
    new = host.op(kernel.name, [*list(kernel.operands)[: len(kinds)], *sizes], kinds, 1, **held)
    with host.region(new, 0, [types.SIZE] * len(sizes)) as point:
        mapping = dict(zip(parallel, point, strict=False))
        host.clone_all(ops_of(body(chunks))[:-2] if chunks else (), mapping)
        host.end(*in_order(host, kernel, axes, mapping))
    replace(chunks or kernel, new.results)


def as_loops(builder: Builder, loop: Op, *marks: str) -> list[Value]:
    """A copy of a parallel loop as a nest of `scf.for` loops, each with these attributes."""
    return in_order(builder, loop, range(len(sizes_of(loop))), {}, *marks)


def in_order(
    builder: Builder, loop: Op, axes: Sequence[int], mapping: dict[Value, Value], *marks: str
) -> list[Value]:
    """Runs the body along these axes, and gives a reduction's totals. `mapping` has the others."""
    indices = list(body(loop).arguments)

    def nest(depth: int, totals: list[Value]) -> list[Value]:
        if depth == len(axes):
            point = [mapping[index] for index in indices]
            return combine(builder, loop, totals, builder.inline(body(loop), point, mapping))

        def iteration(index: Value, state: list[Value]) -> list[Value]:
            mapping[indices[axes[depth]]] = index
            return nest(depth + 1, state)

        size = sizes_of(loop)[axes[depth]]
        bounds = [builder.size(0), mapping.get(size, size), builder.size(1)]
        sequential = builder.loop(bounds, totals, iteration)
        for name in marks:
            sequential.attributes[name] = to_attribute(True)
        return list(sequential.results)

    return nest(0, list(loop.operands)[: len(loop.results)])

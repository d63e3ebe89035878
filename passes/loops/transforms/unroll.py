"""Unroll and jam: several iterations of an outer loop share one inner loop."""

from __future__ import annotations

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, body, ops_of
from anyshape.dialect.builder import Builder
from anyshape.dialect.usedef import replace
from anyshape.passes.analysis.accesses import defined_in
from anyshape.passes.analysis.indices import Index, index_of
from anyshape.passes.guards.order import has_checks
from anyshape.passes.kernels.anatomy import sizes_of
from anyshape.passes.kernels.building import emit
from anyshape.passes.loops.transforms.fuse import fuse
from anyshape.passes.loops.transforms.interchange import reversal
from anyshape.passes.loops.transforms.parallelize import iteration_count, new_parallel
from anyshape.passes.loops.transforms.version import Version, mark_fallback
from anyshape.passes.structure import is_speculable


def unroll_and_jam(outer: Op, copies: int, version: Version) -> Op | None:
    """Gives the jammed loop. The inner bounds may rise with the outer index, as they do after a
    skew. Rows that are left over, and the ends that not all copies have, run as before."""
    *before, inner, _ = ops_of(body(outer))
    if inner.name != "scf.for" or len(inner.results) or len(outer.results) or has_checks(outer):
        return None
    inside, row = defined_in(outer), body(outer).arguments[0]
    bounds = [index_of(bound, inside) for bound in list(inner.operands)[:2]]
    for step, rest in (bound.split(row) for bound in bounds):
        if step.number is None or step.number < 0 or rest.uses_any(inside):
            return None
    if not all(map(is_speculable, before)) or not version.allows(reversal(outer, inner, version)):
        return None
    builder, first, jammed = Builder.before(outer), Index.of(outer.operands[0]), []
    groups = builder.apply("floor_divide", iteration_count(builder, outer), copies)

    def group(number: Value) -> None:
        top = first + Index.of(number) * copies
        low = emit(builder, bounds[0].substitute({row: top + (copies - 1)}))
        high = builder.apply("maximum", low, emit(builder, bounds[1].substitute({row: top})))

        def ends(port: int, kind: str, limit: Value) -> None:
            rows = emit(builder, top), emit(builder, top + copies)
            copy = builder.clone(outer, {})
            copy.operands[0], copy.operands[1] = rows
            columns = ops_of(body(copy))[-2]
            bound = Builder.before(columns).apply(kind, columns.operands[port], limit)
            columns.operands[port] = bound
            mark_fallback(copy)

        def together(column: Value, _: list[Value]) -> list[Value]:
            for offset in range(copies):
                mapping = {row: emit(builder, top + offset), body(inner).arguments[0]: column}
                builder.clone_all((*before, *ops_of(body(inner))[:-1]), mapping)
            return []

        ends(1, "minimum", low)
        jammed.append(builder.loop([low, high, builder.size(1)], [], together))
        ends(0, "maximum", high)

    builder.each(groups, group)
    outer.operands[0] = emit(builder, first + Index.of(groups) * copies)
    mark_fallback(outer)
    return jammed[0]


def unroll_last_axis(host: Builder, kernel: Op, copies: int, shared: Op) -> tuple[Op, Value]:
    """A kernel without the last axis, and its one copy of a load that does not move along that.

    Where the axis is shorter than the copies are many, the spare ones repeat its last point.
    """
    *sizes, length = sizes_of(kernel)
    places = [host.apply("minimum", k, host.add(length, -1)) for k in range(copies)]
    jammed, loaded = None, []
    for place in places:
        copy, mapping = new_parallel(host, [], sizes, is_kernel=True), dict[Value, Value]()
        with host.region(copy, 0, [types.SIZE] * len(sizes)) as axes:
            mapping.update(zip(body(kernel).arguments, [*axes, place], strict=True))
            host.clone_all(ops_of(body(kernel)), mapping)
        loaded.append(mapping[shared.result])
        jammed = copy if jammed is None else fuse(jammed, copy)
    for value in loaded[1:]:
        replace(value.owner.operation, loaded[:1])
    assert jammed is not None
    return jammed, loaded[0]

"""Tile: a kernel's reduction runs in bands, each with accumulators of its own."""

from __future__ import annotations

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attributes, body, ops_of, walk
from anyshape.dialect.builder import Builder, to_attribute
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import replace
from anyshape.passes.analysis.accesses import ELEMENT_STORES, defined_in
from anyshape.passes.kernels.anatomy import inner_loops, is_ordered, sizes_of
from anyshape.passes.kernels.building import allocate, load
from anyshape.passes.kernels.reductions import accumulators_of, new_reduction
from anyshape.passes.loops.subscripts import shift_index


def sole_reduction(kernel: Op) -> Op | None:
    """The one loop in a kernel, if it is a reduction of fixed sizes before all stores."""
    ops = walk(kernel)[1:]
    loops = [op for op in ops if len(op.regions)]
    is_unordered = kernel.name == "ash.kernel" and not is_ordered(kernel)
    if not is_unordered or [op.name for op in loops] != ["ash.reduction"]:
        return None
    is_read_only = not any(op.name in ELEMENT_STORES for op in ops[: ops.index(walk(loops[0])[-1])])
    return loops[0] if is_read_only and defined_in(kernel).isdisjoint(sizes_of(loops[0])) else None


def tile_reduction(host: Builder, kernel: Op, band: Value) -> None:
    """Builds two kernels that do the work of one. The first reduces each band of the first axis
    of its `sole_reduction`, and the second reduces the bands."""
    [reduction] = inner_loops(kernel)
    bands = host.parts_of(sizes_of(reduction)[0], band)
    sizes = [bands, *sizes_of(kernel)]
    tables = [allocate(host, type_of(result).dtype, sizes) for result in reduction.results]
    first = host.op("ash.kernel", sizes, regions=1, banded=True, **attributes(kernel))
    with host.region(first, 0, [types.SIZE] * len(sizes)) as (number, *point):
        mapping, ops = dict(zip(body(kernel).arguments, point, strict=True)), ops_of(body(kernel))
        host.clone_all(ops[: ops.index(reduction)], mapping)
        left = host.apply("subtract", sizes_of(reduction)[0], host.apply("multiply", number, band))
        length = host.apply("minimum", left, band)
        copy = host.clone(reduction, mapping)
        copy.operands[len(tables)] = length
        for table, result in zip(tables, copy.results, strict=True):
            host.op("ash.store", [table, result, number, *point])
        host.end()
    shift_index(body(copy).arguments[0], band, number, Builder.before(first))

    second = host.clone(kernel, {})
    second.attributes["across"] = to_attribute(True)
    [old] = inner_loops(second)
    builder = Builder.before(old)
    plain = [each._replace(is_widened=False) for each in accumulators_of(old)]
    new = new_reduction(builder, plain, [bands])
    with builder.region(new, 0, [types.SIZE]) as (number,):
        builder.end(*(load(builder, table, [number, *body(second).arguments]) for table in tables))
    replace(old, new.results)

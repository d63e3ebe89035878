"""`split-columns`: a long reduction down the columns of an array goes a band of rows at a time.

The threads then share the bands, however few the columns are, and memory is read nearly in order.
A second kernel combines the bands. The choice is made at run time, from sizes and strides alone.
"""

from __future__ import annotations

from functools import partial, reduce

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attributes, body, ops_of, replace, walk
from anyshape.dialect.builder import Builder, known
from anyshape.dialect.types import type_of
from anyshape.passes.kernels.anatomy import (
    axes_by_index,
    host_kernels,
    inner_loops,
    is_ordered,
    shift_index,
    sizes_of,
)
from anyshape.passes.kernels.reductions import accumulators_of, new_reduction
from anyshape.passes.structure import LOOPS

_LEAST_ROWS = 32  # of a band: about as many as the processor can prefetch side by side
_BAND_POINTS = 8192
_LEAST_BANDS = 4


def split_columns(module: ir.Module) -> bool:
    """Says whether it changed anything."""
    changed = False
    for kernel in host_kernels(module):
        loops = inner_loops(kernel)
        if kernel.name != "ash.kernel" or is_ordered(kernel) or len(loops) != 1:
            continue
        [reduction] = loops
        if (
            reduction.name != "ash.reduction"
            or inner_loops(reduction)
            or any(op.name in LOOPS for op in walk(kernel))
        ):
            continue
        if all(isinstance(known(size), int) for size in sizes_of(reduction)) and _is_short(
            reduction
        ):
            continue
        if (down := _step_down(kernel, reduction)) is not None:
            _split(kernel, reduction, down)
            changed = True
    return changed


def _is_short(reduction: Op) -> bool:
    rows = reduce(Builder.before(reduction).multiply, sizes_of(reduction), known(1))
    return isinstance(rows, int) and rows < _LEAST_BANDS * _LEAST_ROWS


def _step_down(kernel: Op, reduction: Op) -> Value | None:
    """The least stride in items that the reduction's last index takes, if it seems to go down
    columns.

    One over several axes may do so in either of the usual layouts of images.
    """
    *others, index = body(reduction).arguments
    matrices = []
    for load in (op for op in ops_of(body(reduction)) if op.name == "ash.load"):
        axes = axes_by_index(load) or {}
        across = [axes[each] for each in body(kernel).arguments if each in axes]
        if index in axes and across:
            if max(across) <= axes[index] and not others:
                return None
            matrices.append((load.operands[0], axes[index]))
    host, steps = Builder.before(kernel), []
    for ref, axis in matrices:
        stride = host.apply("absolute", host.value("ash.stride", [ref], types.SIZE, axis=axis))
        shift = type_of(ref).dtype.itemsize.bit_length() - 1
        steps.append(host.apply("right_shift", stride, host.size(shift)))
    return reduce(partial(host.apply, "minimum"), steps) if steps else None


def _split(kernel: Op, reduction: Op, down: Value) -> None:
    host, (length, *others) = Builder.before(kernel), sizes_of(reduction)

    def product(sizes: list[Value]) -> Value:
        return host.apply(
            "maximum", host.size(reduce(host.multiply, sizes, known(1))), host.size(1)
        )

    columns = product(sizes_of(kernel))
    rows = host.apply("maximum", host.parts_of(_BAND_POINTS, columns), host.size(_LEAST_ROWS))
    band = host.parts_of(rows, product(others))
    bands = host.parts_of(length, band)
    tests = [(1, down), (1, columns), (_LEAST_BANDS - 1, bands)]
    tests = [host.apply("less", host.size(low), value) for low, value in tests]

    def in_bands() -> None:
        sizes = [bands, *sizes_of(kernel)]
        strides = [reduce(host.multiply, sizes[k + 1 :], known(1)) for k in range(len(sizes))]
        numbers = [*sizes, *map(host.size, strides)]
        kinds = [
            types.ref(type_of(accumulator).dtype, len(sizes)) for accumulator in reduction.results
        ]
        tables = [host.value("ash.alloc", numbers, kind, zeroed=False) for kind in kinds]
        _reduction_bands(host, kernel, tables, bands, band)
        _combine_bands(host, kernel, tables, bands)

    host.branch(host.all_of(*tests), [], in_bands, lambda: host.move(kernel))


def _reduction_bands(
    host: Builder, kernel: Op, tables: list[Value], bands: Value, band: Value
) -> None:
    """The kernel up to its reduction, for each band. Its first axis is one that lanes never
    cross."""
    sizes, [reduction] = [bands, *sizes_of(kernel)], inner_loops(kernel)
    first = host.op("ash.kernel", sizes, regions=1, **attributes(kernel))
    first.attributes["banded"] = ir.UnitAttr.get()
    with host.region(first, 0, [types.SIZE] * len(sizes)) as (number, *point):
        mapping = dict(zip(body(kernel).arguments, point, strict=True))
        for op in ops_of(body(kernel)):
            if op == reduction:
                break
            host.clone(op, mapping)
        left = host.apply("subtract", sizes_of(reduction)[0], host.apply("multiply", number, band))
        length = host.apply("minimum", left, band)
        copy = host.clone(reduction, mapping)
        copy.operands[len(tables)] = length
        for table, accumulator in zip(tables, copy.results, strict=True):
            host.op("ash.store", [table, accumulator, number, *point])
        host.end()

    shift_index(body(copy).arguments[0], band, number, Builder.before(first))


def _combine_bands(host: Builder, kernel: Op, tables: list[Value], bands: Value) -> None:
    """The whole kernel, with a reduction over the bands' accumulators in place of its own."""
    second = host.clone(kernel, {})
    second.attributes["across"] = ir.UnitAttr.get()
    [old] = inner_loops(second)
    builder = Builder.before(old)
    new = new_reduction(
        builder,
        [accumulator._replace(is_widened=False) for accumulator in accumulators_of(old)],
        [bands],
    )
    with builder.region(new, 0, [types.SIZE]) as (number,):
        point, pairs = (
            [number, *body(second).arguments],
            zip(tables, new.results.types, strict=True),
        )
        builder.end(*(builder.value("ash.load", [table, *point], kind) for table, kind in pairs))
    replace(old, new.results)

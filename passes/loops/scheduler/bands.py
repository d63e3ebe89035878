"""A long reduction down the columns goes a band of rows at a time.

Threads then share the bands, however few the columns are, and memory is read nearly in order.
"""

from __future__ import annotations

import math
from functools import partial, reduce

from anyshape.dialect.access import Op, Value, block_of, body, ops_of, walk
from anyshape.dialect.builder import Builder, known, to_attribute
from anyshape.dialect.types import type_of
from anyshape.passes.analysis.accesses import Footprint, axes_moved, defined_in, element_of
from anyshape.passes.analysis.broadcasts import Unbroadcast
from anyshape.passes.guards.order import has_checks
from anyshape.passes.kernels import anatomy
from anyshape.passes.kernels.anatomy import host_kernels, inner_loops, is_inlined, sizes_of
from anyshape.passes.kernels.building import volume
from anyshape.passes.loops.scheduler.context import Context, place_of
from anyshape.passes.loops.scheduler.serial import mark_tiles
from anyshape.passes.loops.transforms import tile
from anyshape.passes.loops.transforms.serialize import accumulates
from anyshape.passes.loops.transforms.version import emit_tests

_BAND_ROWS = 16  # at least: enough streams for the memory, and few enough to stay in the cache
_BAND_POINTS = 8192
_LEAST_BANDS = 4
_CHUNK_ROWS = 64  # at least, since each chunk adds a row to combine
_MOST_CHUNKS = 64
_MAX_PASSED = 64  # ops between two kernels


def split_columns(context: Context) -> bool:
    """`split-columns`: for each such reduction alone."""
    kernels = [op for op in host_kernels(context.function) if _goes_down(op) and not is_inlined(op)]
    for kernel in kernels:
        _in_bands([kernel], kernel, [])
    return bool(kernels) and context.applied("tile", "version")


def share_bands(context: Context) -> bool:
    """`share-bands`: a kernel that walks the rows of the same array joins the reduction, with the
    work between the two. So `x.T @ f(x @ w)` reads `x` from memory once."""
    changed = False
    for kernel in host_kernels(context.function):
        group = _group_of(kernel, context) if _goes_down(kernel) else []
        usual = Unbroadcast((op for each in group for op in walk(each)), defined_in(*group))
        length = sizes_of(inner_loops(kernel)[0])[0] if group else None
        sizes = [sizes_of(each)[0] for each in group if each != kernel]
        if length is None or {usual.leader(size) for size in sizes} != {usual.leader(length)}:
            continue
        verdict = tile.banding(group, kernel, list(usual.steps), context.aliases)
        if not verdict.is_legal:
            continue
        host = Builder.after(group[-1])
        pairs = [*((step, 1) for step in usual.steps), *((size, length) for size in sizes)]
        tests = [emit_tests(host, verdict.tests), *(host.apply("equal", *pair) for pair in pairs)]
        for each in (each for each in group if each != kernel):
            context.note(each, f"goes a band of rows at a time with {place_of(kernel)}")
        _in_bands(group, kernel, tests, host)
        changed = context.applied("tile", "fuse", "version")
    return changed


def _in_bands(group: list[Op], kernel: Op, tests: list[Value], host: Builder | None = None) -> None:
    host, [reduction] = host or Builder.after(kernel), inner_loops(kernel)
    length, *others = sizes_of(reduction)
    columns, each = (host.apply("maximum", volume(host, s), 1) for s in (sizes_of(kernel), others))
    rows = host.apply("maximum", host.parts_of(_BAND_POINTS, columns), _BAND_ROWS)
    band = host.parts_of(rows, each)
    bands, down = host.parts_of(length, band), _step_down(host, kernel)
    limits = [(1, down), (1, columns), (_LEAST_BANDS - 1, bands)]
    pays = host.all_of(*tests, *(host.apply("less", *pair) for pair in limits))

    def banded() -> None:
        most = host.parts_of(host.multiply(length, each), _CHUNK_ROWS)
        chunks = host.apply("minimum", host.apply("minimum", bands, most), _MOST_CHUNKS)
        are_many = host.apply("less_equal", _LEAST_BANDS, chunks)  # or threads share the columns
        chunks = host.apply("select", are_many, chunks, 1)
        mark_tiles(tile.tile_reduction(host, group, kernel, band, chunks), at_once=True)

    def as_before() -> None:
        for op in group:
            host.move(op)
            op.attributes["tiled"] = to_attribute(True)

    host.branch(pays, [], banded, as_before)


def _goes_down(kernel: Op) -> bool:
    """Whether it has a reduction that may be long, and seems to go down columns. One over several
    axes may do so in either of the usual layouts of images."""
    reduction = None if "tiled" in kernel.attributes else tile.sole_reduction(kernel)
    if reduction is None or anatomy.is_across(kernel) or not (loads := _streams(kernel)):
        return False
    lengths = list(map(known, sizes_of(reduction)))
    if all(isinstance(n, int) for n in lengths) and math.prod(lengths) < 2 * _CHUNK_ROWS:
        return False
    *others, index = body(reduction).arguments
    inside = defined_in(kernel)
    moving = ([x for x in element_of(op).subscripts if x.uses_any(inside)] for op in loads)
    return bool(others) or not any(index in x.atoms for each in moving for x in each[-1:])


def _streams(kernel: Op) -> dict[Op, int]:
    """The loads that move both with its points and along its reduction's last index, and the axis
    that this index walks."""
    [reduction], inside = inner_loops(kernel), defined_in(kernel)
    index, loads = body(reduction).arguments[-1], ops_of(body(reduction))
    moved = {op: axes_moved(op, inside) or {} for op in loads if op.name == "ash.load"}
    return {
        op: axes[index]
        for op, axes in moved.items()
        if index in axes and not axes.keys().isdisjoint(body(kernel).arguments)
    }


def _step_down(host: Builder, kernel: Op) -> Value:
    """The least stride of those, in items."""
    steps = []
    for load, axis in _streams(kernel).items():
        stride = host.apply("absolute", host.stride(load.operands[0], axis))
        shift = type_of(load.operands[0]).dtype.itemsize.bit_length() - 1
        steps.append(host.apply("right_shift", stride, shift))
    return reduce(partial(host.apply, "minimum"), steps)


def _rows_read(loop: Op) -> set[tuple[Value, int]]:
    """The tables whose rows its first index walks, each with that axis."""
    index, loads = body(loop).arguments[0], (op for op in walk(loop) if op.name == "ash.load")
    return {
        (ref, axis)
        for ref, subscripts in map(element_of, loads)
        for axis, each in enumerate(subscripts[:-1])
        if index in each.atoms
    }


def _can_follow(op: Op) -> bool:
    is_free = op.name == "ash.kernel" and not anatomy.is_ordered(op) and not accumulates(op)
    return is_free and not anatomy.may_overlap(op) and "tiled" not in op.attributes


def _group_of(kernel: Op, context: Context) -> list[Op]:
    """The nearest kernel that reads the same rows, this one, and those between that need either.
    Empty if they cannot all move down to the last of them."""
    ops, aliases = ops_of(block_of(kernel)), context.aliases
    own, rows = ops.index(kernel), _rows_read(inner_loops(kernel)[0])
    near = [
        *range(own - 1, max(own - _MAX_PASSED, 0) - 1, -1),
        *range(own, len(ops))[1:_MAX_PASSED],
    ]
    other = next((k for k in near if _can_follow(ops[k]) and rows & _rows_read(ops[k])), None)
    if other is None:
        return []
    group, moving = list[Op](), Footprint()
    for op in ops[min(own, other) : max(own, other) + 1]:
        touched = Footprint.of([op], aliases)
        if op in (kernel, ops[other]) or moving.conflicts(touched):
            if op != kernel and not _can_follow(op):
                return []
            group.append(op)
            moving |= touched
        elif has_checks(op) and moving.written & aliases.groups_of_arguments:
            return []
    return group

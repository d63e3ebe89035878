"""Choices for one kernel: packed operands, boxes without wraps, and no gathers."""

from __future__ import annotations

from functools import partial, reduce

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, ancestors, body, ops_of, walk
from anyshape.dialect.builder import Builder, to_attribute
from anyshape.dialect.types import type_of
from anyshape.passes.analysis.accesses import (
    ELEMENT_STORES,
    Footprint,
    axes_moved,
    defined_in,
    element_of,
)
from anyshape.passes.analysis.indices import Index
from anyshape.passes.guards.order import has_checks
from anyshape.passes.kernels.anatomy import (
    INNER_LOOPS,
    host_kernels,
    ignore_overlap,
    is_across,
    is_inlined,
    is_ordered,
    leaf_loops,
    misses_sources,
    sizes_of,
)
from anyshape.passes.loops import costs
from anyshape.passes.loops.scheduler.context import Context
from anyshape.passes.loops.transforms import fuse_checks, split_range
from anyshape.passes.loops.transforms.pack import packed
from anyshape.passes.structure import LOOPS, unless


def pack_operands(context: Context) -> bool:
    """`pack-operands`: copies a small array that a kernel reads again and again, so that it is
    dense along the lanes, as `b` in `((a[:, None] - b) ** 2).sum(-1)`."""
    kernels = [op for op in host_kernels(context.function) if not (is_across(op) or is_inlined(op))]
    return sum(_pack_loads(op, leaf, context) for op in kernels for leaf in leaf_loops(op)[:1]) > 0


def _pack_loads(kernel: Op, leaf: Op, context: Context) -> bool:
    loops = [leaf, *(op for op in ancestors(leaf) if op.name in ("ash.kernel", *INNER_LOOPS))]
    inside = defined_in(kernel)
    indices = {index for loop in loops for index in body(loop).arguments}
    sizes = [size for loop in loops for size in sizes_of(loop)]
    across, along = body(kernel).arguments[-1], body(leaf).arguments[-1]
    written = {op.operands[0] for op in walk(kernel) if op.name in ELEMENT_STORES}
    reused, may_cross = {}, True
    for load in (op for op in ops_of(body(leaf)) if op.name == "ash.load"):
        axes = axes_moved(load, inside)
        if axes is None or not set(axes) <= indices or load.operands[0] in written:
            return False
        if indices == set(axes):
            may_cross &= axes[across] == axes[along]  # a sliding window is dense both ways
        elif len(set(axes.values())) > 1:  # along one axis, it is as dense as the user made it
            reused[load] = axes
    if not reused or not inside.isdisjoint(sizes):
        return False
    for load, axes in reused.items():
        host, counts, around = Builder.before(kernel), list(sizes), kernel.parent.operation
        if _is_invariant(kernel, load.operands[0], sizes, context):
            host = Builder.before(around)
            counts.append(host.apply("subtract", around.operands[1], around.operands[0]))
        reads = reduce(partial(host.apply, "multiply"), (host.cast(n, types.F64) for n in counts))
        crosses = host.all_of(
            host.flag(may_cross),
            host.apply("less", sizes_of(leaf)[-1], costs.LONG_LOOP),
            host.apply("less_equal", costs.WIDE_ROW, sizes_of(kernel)[-1]),
        )
        axis = host.apply("select", crosses, *(host.size(axes.get(i, -1)) for i in (across, along)))
        pays = costs.repays_copy(host, load.operands[0], reads, context.machine)
        load.operands[0] = packed(host, load.operands[0], axis, pays)
    return context.applied("pack")


def _is_invariant(kernel: Op, ref: Value, sizes: list[Value], context: Context) -> bool:
    """Whether one copy can serve all iterations of a loop around the kernel. A guard above it in
    that loop may be what makes the view safe to read."""
    loop = kernel.parent.operation
    if loop.name != "scf.for" or not defined_in(loop).isdisjoint([ref, *sizes]):
        return False
    ops, aliases = ops_of(body(loop)), context.aliases
    is_guarded = any(map(has_checks, ops[: ops.index(kernel)]))
    return not is_guarded and aliases.group(ref) not in Footprint.of([loop], aliases).written


def split_wraps(context: Context) -> bool:
    """`split-wraps`: a kernel that reads a rolled array runs once for each box in which no index
    wraps, so a periodic stencil is as fast as one with edges."""
    kernels = [op for op in host_kernels(context.function) if not is_ordered(op)]
    loops = [loop for kernel in kernels for loop in (*leaf_loops(kernel), kernel)]
    return sum(map(split_range.split_at_wraps, loops)) > 0 and context.applied("split-range")


def load_alternate(context: Context) -> bool:
    """`load-alternate`: a kernel that reads `x[::2]` loads whole vectors, and drops every other
    lane. That needs a version, since the runtime then neither gathers `x` nor tests its overlap."""
    changed = False
    for kernel in host_kernels(context.function):
        ops = ops_of(body(kernel))
        if is_ordered(kernel) or any(len(op.regions) for op in ops):
            continue
        stored = {element_of(op) for op in ops if op.name in ELEMENT_STORES}
        loads = [op for op in ops if op.name == "ash.load" and element_of(op) not in stored]
        if not (chosen := [op for op in loads if _alternates(op, body(kernel).arguments[-1])]):
            continue
        host = Builder.after(kernel)
        tests = [host.apply("less_equal", costs.WIDE_ROW, sizes_of(kernel)[-1])]
        for ref in dict.fromkeys(element_of(op).ref for op in chosen):
            dtype, rank = type_of(ref).dtype, type_of(ref).rank
            tests.append(host.apply("equal", host.stride(ref, rank - 1), dtype.itemsize))
        tests += misses_sources(host, kernel)
        unless(host, host.all_of(*tests), partial(_marked, host, kernel, chosen), kernel)
        changed = context.applied("version")
    return changed


def _alternates(load: Op, index: Value) -> bool:
    *others, last = element_of(load).subscripts or [Index()]
    is_double = list(last.split(index)[0].terms.values()) == [2]
    is_real = type_of(load.result).dtype.kind != "c"
    return is_double and is_real and not any(index in each.atoms for each in others)


def _marked(host: Builder, kernel: Op, loads: list[Op]) -> list[Value]:
    mapping: dict[Value, Value] = {}
    copy = host.clone(kernel, mapping)
    for load in loads:
        mapping[load.result].owner.attributes["alternate"] = to_attribute(True)
    ignore_overlap(copy)
    copy.attributes["long"] = to_attribute(True)
    return list(copy.results)


def merge_checks(context: Context) -> bool:
    """`merge-checks`: a short reduction in a loop checks its indices as it goes, as for a row of
    a sparse matrix."""
    everywhere = host_kernels(context.function)
    kernels = [op for op in everywhere if any(outer.name in LOOPS for outer in ancestors(op))]
    return sum(map(fuse_checks.fuse_with_check, kernels)) > 0 and context.applied("fuse", "version")

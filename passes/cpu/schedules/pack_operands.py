"""`pack-operands`: copies a small array that a kernel reads again and again, so that it is dense
along the lanes.

In `((a[:, None] - b) ** 2).sum(-1)`, the lanes are best laid across the rows of `b`. The copy is
made only at run time, if the sizes and strides call for it.
"""

from __future__ import annotations

from functools import partial, reduce

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, ancestors, body, captures, ops_of, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import type_of
from anyshape.dialect.views import Term, View
from anyshape.passes.analysis.accesses import STORES
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.cpu.directions import LONG_LOOP, WIDE_ROW
from anyshape.passes.kernels.anatomy import (
    KERNELS,
    axes_by_index,
    host_kernels,
    is_across,
    leaf_loops,
    sizes_of,
)

_LEAST_READS = 4  # of each element
_LEAST_WORK = 2048  # reads
_MOST_BYTES = 16 << 20
_PADDING = 16  # elements


def pack_operands(module: ir.Module) -> bool:
    """Says whether it changed anything."""
    changed = False
    for kernel in host_kernels(module):
        for leaf in leaf_loops(kernel)[: not is_across(kernel)]:
            changed |= _pack_loads(kernel, leaf)
    return changed


def _pack_loads(kernel: Op, leaf: Op) -> bool:
    loops = [leaf, *(op for op in ancestors(leaf) if op.name in (*KERNELS, "ash.forall"))]
    indices = {index for loop in loops for index in body(loop).arguments}
    across, along = body(kernel).arguments[-1], body(leaf).arguments[-1]
    written = {op.operands[0] for op in walk(kernel) if op.name.startswith("ash.store")}
    outside, reused, may_cross = set(captures(kernel)), {}, True
    for load in (op for op in ops_of(body(leaf)) if op.name == "ash.load"):
        axes = axes_by_index(load)
        if axes is None or not set(axes) <= indices | outside or load.operands[0] in written:
            return False
        if indices - set(axes):
            reused[load] = axes
        elif axes[across] != axes[along]:  # a sliding window is dense both ways
            may_cross = False
    # A load that has only one axis to move along is as dense as the user made it.
    reused = {load: axes for load, axes in reused.items() if len(indices & set(axes)) > 1}
    if not reused:
        return False

    sizes = [size for loop in loops for size in sizes_of(loop)]
    for load, axes in reused.items():
        host, counts = Builder.before(kernel), list(sizes)
        if _is_same_on_every_iteration(kernel, load.operands[0], sizes):
            host = Builder.before(kernel.parent.operation)
            first, stop, _ = list(kernel.parent.operands)[:3]
            counts.append(host.apply("subtract", stop, first))
        reads = reduce(partial(host.apply, "multiply"), (host.cast(n, types.F64) for n in counts))
        crosses = host.all_of(
            host.flag(may_cross),
            host.apply("less", sizes_of(leaf)[-1], host.size(LONG_LOOP)),
            host.apply("less_equal", host.size(WIDE_ROW), sizes_of(kernel)[-1]),
        )
        choices = [host.size(axes.get(index, -1)) for index in (across, along)]
        axis = host.apply("select", crosses, *choices)
        load.operands[0] = _packed(host, load.operands[0], axis, reads)
    return True


def _is_same_on_every_iteration(kernel: Op, ref: Value, sizes: list[Value]) -> bool:
    """Whether one copy can serve all iterations of a loop around the kernel. A guard above it in
    that loop may be what makes the view safe to read."""
    loop = next(ancestors(kernel))
    if loop.name != "scf.for" or not set(captures(loop)).issuperset([ref, *sizes]):
        return False
    ops = walk(loop)
    if any(op.name == "func.call" for op in ops) or any(
        op.name == "ash.guard" for op in ops[: ops.index(kernel)]
    ):
        return False
    aliases = Aliases(next(op for op in ancestors(loop) if op.name == "func.func"))
    return not any(aliases.may_overlap(ref, op.operands[0]) for op in ops if op.name in STORES)


def _packed(host: Builder, ref: Value, chosen: Value, reads: Value) -> Value:
    """`ref`, or where it pays, a copy that is dense along the chosen axis, which may be none."""
    kind, axes = type_of(ref), range(type_of(ref).rank)
    sizes = [host.value("ash.dim", [ref], types.SIZE, axis=axis) for axis in axes]
    is_chosen = [host.apply("equal", chosen, host.size(axis)) for axis in axes]
    step = host.size(0)
    for axis in axes:
        stride = host.value("ash.stride", [ref], types.SIZE, axis=axis)
        step = host.apply("select", is_chosen[axis], stride, step)
    count = reduce(partial(host.apply, "multiply"), sizes)
    enough = host.apply(
        "maximum", host.apply("multiply", count, host.size(_LEAST_READS)), host.size(_LEAST_WORK)
    )
    pays = host.all_of(
        *(host.apply("not_equal", step, host.size(size)) for size in (0, kind.dtype.itemsize)),
        host.apply("less_equal", count, host.size(_MOST_BYTES // kind.dtype.itemsize)),
        host.apply("less_equal", host.cast(enough, types.F64), reads),
    )

    def copy() -> list[Value]:
        # An odd number of cache lines to a row, so that the rows do not compete for cache sets.
        padded, models = [], []
        for axis, size in enumerate(sizes):
            whole = host.apply(
                "bitwise_and", host.size(host.add(size, _PADDING - 1)), host.size(-_PADDING)
            )
            odd = host.apply("bitwise_or", whole, host.size(_PADDING))
            padded.append(host.apply("select", is_chosen[axis], odd, size))
            models.append(
                host.apply("select", is_chosen[axis], *map(host.size, (1, 1 + len(sizes) - axis)))
            )
        strides = host.op("ash.layout", padded + models, [types.SIZE] * len(sizes), rule="like")
        room = host.value("ash.alloc", [*padded, *strides.results], ref.type, zeroed=False)
        packed = host.view(room, View(sizes, [0] * len(sizes), [Term(a, a, 1) for a in axes]))
        host.op("ash.copy", [packed, ref])
        return [packed]

    return host.branch(pays, [ref.type], copy, lambda: [ref])[0]

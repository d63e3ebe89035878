"""`index-repeats`: a matmul reads a right factor whose matrices repeat from their one source.

Attention with grouped queries broadcasts its keys along a new axis, and merges that with the axis
of the heads. No view has such strides, so the reshape would copy the whole cache at every step.
A loop over the matrices needs only to divide its index.
"""

from __future__ import annotations

from anyshape.dialect.access import Op, Value, ancestor_in, block_of, ops_of, walk
from anyshape.dialect.builder import Builder, is_number
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import made_by
from anyshape.dialect.views import Term, View
from anyshape.passes.analysis.accesses import Footprint, through_views
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.analysis.indices import Index, Span
from anyshape.passes.kernels.building import Range, cut, emit, shape_of
from anyshape.passes.loops.boxes import each_box, place
from anyshape.passes.loops.scheduler.serial import mark_tiles


def index_repeats(function: Op) -> bool:
    aliases, changed = None, False
    for gemm in [op for op in walk(function) if op.name == "ash.gemm"]:
        target, _, right = gemm.operands
        spans = [Span() for _ in range(type_of(right).rank)]
        merged, subscripts = through_views(right, list(map(Index.of, spans)))
        reshape = made_by(merged, "ash.reshape")
        axis = _repeated_axis(reshape) if reshape and right.type == target.type else None
        if (
            reshape is None
            or axis is None
            or not set(spans[-2:]).isdisjoint(subscripts[axis].atoms)
        ):
            continue
        aliases = aliases or Aliases(function)
        ops = ops_of(block_of(reshape))
        passed = ops[ops.index(reshape) : ops.index(ancestor_in(block_of(reshape), gemm)) + 1]
        if aliases.group(merged) not in Footprint.of(passed, aliases).written:
            _by_matrix(gemm, reshape.operands[0], axis)
            changed = True
    return changed


def _repeated_axis(reshape: Op) -> int | None:
    """The axis that it merges with a broadcast one after it, if that is all it does."""
    source, *sizes = reshape.operands
    view = made_by(source, "ash.view")
    if view is None or type_of(source).rank != len(sizes) + 1:
        return None
    old, spans = View.of(view).sizes, [Span() for _ in range(len(sizes) + 1)]
    _, subscripts = through_views(source, list(map(Index.of, spans)))
    moving = {atom for subscript in subscripts for atom in subscript.atoms}
    for axis in range(len(sizes)):
        keeps_others = [*old[:axis], *old[axis + 2 :]] == [*sizes[:axis], *sizes[axis + 1 :]]
        if keeps_others and spans[axis + 1] not in moving and not is_number(old[axis + 1], 1):
            return axis
    return None


def _by_matrix(gemm: Op, source: Value, axis: int) -> None:
    host, (target, left, right) = Builder.after(gemm), gemm.operands
    *batch, depth, columns = shape_of(host, right)
    repeats = host.apply("maximum", host.dim(source, axis + 1), 1)

    def one_matrix(box: list[Range]) -> None:
        spans = Span(), Span()
        indices = [*(Index.of(start) for start, _ in box), *map(Index.of, spans)]
        starts: list[Value | int] = []
        terms = []
        for own, subscript in enumerate(through_views(right, indices).subscripts):
            for result, span in enumerate(spans, len(box)):
                step, subscript = subscript.split(span)
                terms += [Term(own + (own > axis), result, emit(host, step))] if step.terms else []
            starts.append(emit(host, subscript))
        starts[axis : axis + 1] = [host.apply("floor_divide", starts[axis], repeats), 0]
        matrix = host.view(source, View([*[1] * len(box), depth, columns], starts, terms))
        place(host, gemm, [cut(host, target, box), cut(host, left, box), matrix])

    mark_tiles(each_box(host, batch, [host.size(1)] * len(batch), one_matrix))

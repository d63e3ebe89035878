"""`spare-reshapes`: a new array that is reshaped gets a layout that needs no copy.

That is done only where kernels alone use it, so that nothing can see its strides.
"""

from __future__ import annotations

from mlir import ir

from anyshape.dialect.access import Op, Value, ancestor_in, block_of, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import made_by, uses
from anyshape.dialect.views import View
from anyshape.passes.kernels.building import volume

_READERS = ("ash.load", "ash.dot", "ash.attention")


def spare_reshapes(module: ir.Module) -> None:
    for op in walk(module.operation):
        if op.name == "ash.reshape" and _is_only_read(op.result):
            _lay_out_for(op)


def _is_only_read(ref: Value) -> bool:
    users = (user for user, _ in uses(ref))
    return all(
        _is_only_read(op.result) if op.name == "ash.view" else op.name in _READERS for op in users
    )


def _lay_out_for(reshape: Op) -> None:
    source, block = reshape.operands[0], block_of(reshape)
    view = made_by(source, "ash.view")
    alloc = made_by(view.operands[0] if view else source, "ash.alloc")
    if alloc is None or block_of(alloc) != block:
        return
    # A later write would show in a view, and not in a copy.
    users = [
        op for ref in {source, alloc.result} for op, _ in uses(ref) if op not in {view, reshape}
    ]
    if not all(
        op.name == "ash.store" and ancestor_in(block, op).is_before_in_block(reshape)
        for op in users
    ):
        return
    axes, sizes = range(type_of(alloc.result).rank), list(alloc.operands)
    places = {term.source: term.result for term in View.of(view).terms} if view else {}
    order, host = sorted(axes, key=lambda axis: places.get(axis, -1)), Builder.before(alloc)
    for place, axis in enumerate(order):
        alloc.operands[len(axes) + axis] = volume(host, [sizes[k] for k in order[place + 1 :]])

"""`spare-reshapes`: a new array that is transposed and reshaped gets a layout that needs no copy.

That is done only where kernels alone use it, so that nothing can see its strides.
"""

from __future__ import annotations

from mlir import ir

from anyshape.dialect.access import Op, Value, block_of, ops_of, walk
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
    view = made_by(reshape.operands[0], "ash.view")
    alloc = view and made_by(view.operands[0], "ash.alloc")
    if view is None or alloc is None or len(uses(view.result)) > 1:
        return
    # Kernels write it before it is reshaped, and never afterwards.
    ops, rank = ops_of(block_of(reshape)), type_of(alloc.result).rank
    earlier = {inner for op in ops[: ops.index(reshape)] for inner in walk(op)}
    users = [user for user, _ in uses(alloc.result) if user != view]
    if block_of(alloc) != block_of(reshape) or any(
        op.name != "ash.store" or op not in earlier for op in users
    ):
        return
    terms = sorted(View.of(view).terms, key=lambda term: term.result)
    order, sizes = [term.source for term in terms], list(alloc.operands)[:rank]
    if len(set(order)) < len(order):
        return
    order = [axis for axis in range(rank) if axis not in order] + order
    host = Builder.before(alloc)
    for place, axis in enumerate(order):
        alloc.operands[rank + axis] = volume(host, [sizes[k] for k in order[place + 1 :]])

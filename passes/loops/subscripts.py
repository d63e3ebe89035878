"""Rewrites the arrays and the subscripts of accesses."""

from __future__ import annotations

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attributes, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.ops import OPS
from anyshape.dialect.usedef import replace, uses
from anyshape.passes.analysis.accesses import ACCESSES, DERIVING, QUERIES, defined_in, element_of
from anyshape.passes.graph.folding import base_of
from anyshape.passes.kernels.building import position


def make_explicit(kernel: Op) -> None:
    """Makes each access name the array under its views, with a `position` for each axis."""
    host, inside = Builder.before(kernel), defined_in(kernel)
    for op in (op for op in walk(kernel) if op.name in ACCESSES):
        builder, (ref, subscripts) = Builder.before(op), element_of(op)
        leading = list(op.operands)[1 : len(OPS[op.name].operands) - 1]
        indices = [position(host, builder, subscript, inside) for subscript in subscripts]
        kinds, held = list(op.results.types), attributes(op)
        new = builder.op(op.name, [ref, *leading, *indices], kinds, 0, **held)
        inside.difference_update(op.results)
        inside.update(new.results)
        replace(op, new.results)


def shift_index(index: Value, step: Value, count: Value, host: Builder) -> None:
    """Makes each use of a loop's index see `step * count` more. `host` is outside the kernel."""
    users, block = uses(index), index.owner
    inside = Builder.at_start(block, host.location)
    whole = inside.position(host.size(0), host.size(1), index, step, count)
    for user, port in users:
        if user.name == "ash.position":
            scaled = host.size(host.multiply(user.operands[port - 1], step))
            moved = Builder.before(user).value(
                user.name, [*user.operands, scaled, count], types.SIZE
            )
            user.result.replace_all_uses_with(moved)
        else:
            user.operands[port] = whole


def rebase(root: Op, array: Value, loaded: Value, stored: Value) -> None:
    """Makes the accesses in an op go to other arrays. Sizes and strides stay those of the first."""
    inside = defined_in(root)

    def moved(ref: Value, base: Value) -> Value:
        if ref == array:
            return base
        view = ref.owner.operation
        mapping = {view.operands[0]: moved(view.operands[0], base)}
        return Builder.before(view if ref in inside else root).clone(view, mapping).result

    for op in (op for op in walk(root) if op.name not in (*DERIVING, *QUERIES)):
        for port, ref in enumerate(op.operands):
            if types.is_ref(ref) and base_of(ref) == array:
                op.operands[port] = moved(ref, stored if op.name == "ash.store" else loaded)

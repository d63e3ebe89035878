"""Pack: a kernel reads a copy of an array that is dense along the axis that suits it."""

from __future__ import annotations

from anyshape.dialect import types
from anyshape.dialect.access import Value
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import type_of
from anyshape.dialect.views import Term, View
from anyshape.passes.kernels.building import shape_of

_PADDING = 16  # elements


def packed(host: Builder, ref: Value, chosen: Value, pays: Value) -> Value:
    """`ref`, or a copy if that pays and `ref` has gaps along the chosen axis, which may be none."""
    sizes, itemsize = shape_of(host, ref), type_of(ref).dtype.itemsize
    axes, step = range(len(sizes)), host.size(0)
    is_chosen = [host.apply("equal", chosen, axis) for axis in axes]
    for axis in axes:
        stride = host.stride(ref, axis)
        step = host.apply("select", is_chosen[axis], stride, step)

    def copy() -> list[Value]:
        # An odd number of cache lines to a row, so that the rows do not compete for cache sets.
        padded, models = [], []
        for axis, size in enumerate(sizes):
            whole = host.apply("bitwise_and", host.add(size, _PADDING - 1), -_PADDING)
            odd = host.apply("bitwise_or", whole, _PADDING)
            padded.append(host.apply("select", is_chosen[axis], odd, size))
            models.append(host.apply("select", is_chosen[axis], 1, 1 + len(sizes) - axis))
        strides = host.op("ash.layout", padded + models, [types.SIZE] * len(sizes), rule="like")
        room = host.value("ash.alloc", [*padded, *strides.results], ref.type, zeroed=False)
        dense = host.view(room, View(sizes, [0] * len(sizes), [Term(a, a, 1) for a in axes]))
        host.op("ash.copy", [dense, ref])
        return [dense]

    gaps = (host.apply("not_equal", step, size) for size in (0, itemsize))
    return host.branch(host.all_of(pays, *gaps), [ref.type], copy, lambda: [ref])[0]

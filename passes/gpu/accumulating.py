"""Kernels that accumulate, with results that do not depend on which thread comes first.

Integers of 32 or 64 bits combine atomically, which is exact in any order. For other numbers, each
thread takes a chunk of the points, in order, and has a private copy of the target.
"""

from __future__ import annotations

from anyshape.dialect.access import Op, Value, attribute, body, ops_of
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import type_of
from anyshape.passes.kernels.anatomy import sizes_of
from anyshape.passes.kernels.building import new_kernel
from anyshape.passes.loops.transforms import privatize
from anyshape.passes.structure import hoist_invariants

_LEAST_POINTS = 64  # of a chunk
_MOST_CHUNKS = 2**16
_MOST_ELEMENTS = 2**24  # of all copies


def is_atomic(accumulate: Op) -> bool:
    dtype = type_of(accumulate.operands[0]).dtype
    return (
        dtype.kind in "iu" and dtype.itemsize >= 4 and attribute(accumulate, "kind") != "multiply"
    )


def avoid_collisions(kernel: Op) -> None:
    """Leaves no two threads that accumulate into one element, unless they do so atomically."""
    if all(map(is_atomic, privatize.accumulates(kernel))):
        return
    host, axes, loop = Builder.before(kernel), privatize.colliding_axes(kernel), None
    sizes = dict(zip(body(kernel).arguments, sizes_of(kernel), strict=True))
    serial = [body(kernel).arguments[axis] for axis in axes]
    parallel = {index: size for index, size in sizes.items() if index not in serial}
    if privatize.can_privatize(kernel):
        elements, most = privatize.target_elements(host, kernel), host.size(_MOST_CHUNKS)
        room = host.apply("floor_divide", host.size(_MOST_ELEMENTS), elements)
        wanted = host.apply("floor_divide", sizes[serial[0]], host.size(_LEAST_POINTS))
        chunks = host.apply("minimum", host.apply("minimum", wanted, room), most)
        loop = privatize.privatize(kernel, host.apply("maximum", chunks, host.size(1)))
        hoist_invariants(loop)  # the steps of an address have to come from the host
        host, parallel = (
            Builder.before(loop),
            {body(loop).arguments[0]: loop.operands[1]} | parallel,
        )

    def nest(remaining: list[int], mapping: dict[Value, Value]) -> list[Value]:
        indices = body(kernel).arguments
        if not remaining:
            return host.inline(body(kernel), [mapping[index] for index in indices], mapping)
        size, index = sizes_of(kernel)[remaining[0]], indices[remaining[0]]
        bounds = [host.size(0), mapping.get(size, size), host.size(1)]
        return host.count(bounds, [], lambda at, _: nest(remaining[1:], mapping | {index: at}))

    def work(point: list[Value]) -> None:
        mapping = dict(zip(parallel, point, strict=True))
        for op in ops_of(body(loop))[:-2] if loop else ():  # the bounds of the chunk
            host.clone(op, mapping)
        nest(axes, mapping)

    new_kernel(host, list(parallel.values()), work)
    (loop or kernel).erase()

"""Kernels that accumulate, with results that do not depend on which thread comes first.

Integers of 32 or 64 bits combine atomically, which is exact in any order. For other numbers, each
thread takes a chunk of the points, in order, and has a private copy of the target.
"""

from __future__ import annotations

from anyshape.dialect.access import Op, attribute
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import type_of
from anyshape.passes.kernels.anatomy import sizes_of
from anyshape.passes.loops.transforms.privatize import (
    can_privatize,
    privatize,
    target_elements,
    targets_of,
)
from anyshape.passes.loops.transforms.serialize import accumulates, colliding_axes, serialize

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
    if all(map(is_atomic, accumulates(kernel))):
        return
    if not can_privatize(kernel):
        serialize(kernel)
        return
    host, size = Builder.before(kernel), sizes_of(kernel)[colliding_axes(kernel)[0]]
    room = host.apply("floor_divide", _MOST_ELEMENTS, target_elements(host, targets_of(kernel)))
    wanted = host.apply("floor_divide", size, _LEAST_POINTS)
    chunks = host.apply("minimum", host.apply("minimum", wanted, room), _MOST_CHUNKS)
    serialize(kernel, privatize(kernel, host.apply("maximum", chunks, 1)))

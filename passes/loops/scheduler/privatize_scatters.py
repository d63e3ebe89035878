"""`privatize-scatters`: threads share a kernel that accumulates into a small target."""

from __future__ import annotations

from collections.abc import Iterable

from anyshape.dialect.access import Op, Value
from anyshape.dialect.builder import Builder, known
from anyshape.passes.kernels.anatomy import host_kernels, sizes_of
from anyshape.passes.kernels.building import volume
from anyshape.passes.loops import costs
from anyshape.passes.loops.scheduler.context import Context
from anyshape.passes.loops.scheduler.serial import mark_tiles
from anyshape.passes.loops.transforms.chunks import cut
from anyshape.passes.loops.transforms.parallelize import iteration_count
from anyshape.passes.loops.transforms.privatize import (
    can_privatize,
    privatize,
    target_elements,
    targets_of,
)
from anyshape.passes.loops.transforms.serialize import colliding_axes

_LEAST_CHUNKS, _MOST_CHUNKS = 8, 64
_LEAST_POINTS = 4096  # of a chunk
_POINTS_PER_ELEMENT = 16  # of its copy, which has to be filled and combined
_POINT_COST = 256  # as `cost_of_point` gives it for a plain update
_MOST_COUNTED = 1 << 30


def privatize_scatters(context: Context) -> bool:
    """Says whether it changed anything."""
    kernels = [op for op in host_kernels(context.function) if can_privatize(op) and _may_pay(op)]
    for kernel in kernels:
        host, sizes = Builder.before(kernel), sizes_of(kernel)
        targets = targets_of(kernel)
        chunks = _chunks(host, volume(host, sizes), sizes[colliding_axes(kernel)[0]], targets)
        mark_tiles(privatize(kernel, chunks), at_once=True)
    return bool(kernels) and context.applied("privatize", "tile")


def share_in_chunks(loop: Op, targets: list[Value], context: Context) -> None:
    """For one of the user's loops, whose iterations may be many points' worth of work."""
    host = Builder.before(loop)
    count = iteration_count(host, loop)
    each = host.parts_of(costs.cost_of_point(host, loop, 1), _POINT_COST)
    points = host.apply(
        "multiply", *(host.apply("minimum", n, _MOST_COUNTED) for n in (count, each))
    )
    context.note(loop, "is shared among threads in chunks, if it is long enough")
    mark_tiles(cut(loop, _chunks(host, points, count, targets)), at_once=True)
    context.applied("chunk")


def _chunks(host: Builder, points: Value, most: Value, targets: Iterable[Value]) -> Value:
    copy = host.multiply(target_elements(host, targets), _POINTS_PER_ELEMENT)
    chunks = host.apply("floor_divide", points, host.size(host.add(copy, _LEAST_POINTS)))
    for limit in (most, host.size(_MOST_CHUNKS)):
        chunks = host.apply("minimum", chunks, limit)
    return host.apply("select", host.apply("less", chunks, _LEAST_CHUNKS), 1, chunks)


def _may_pay(kernel: Op) -> bool:
    points = known(volume(Builder.before(kernel), sizes_of(kernel)))
    return not isinstance(points, int) or points >= _LEAST_CHUNKS * _LEAST_POINTS

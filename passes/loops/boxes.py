"""Cuts a domain of several axes into boxes, for the tiles of a matmul or a stencil."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from anyshape.dialect.access import Op, Value
from anyshape.dialect.builder import Builder, is_number
from anyshape.dialect.views import Term, View
from anyshape.passes.kernels.building import shape_of, volume

Range = tuple[Value, Value]  # a start and a size


def even_extents(host: Builder, sizes: Sequence[Value], wanted: Value, unit: int) -> list[Value]:
    """Of boxes with at least `wanted` points, which lie together in C order. Where the last axis is
    too short, a box takes several of its rows. Otherwise it takes a multiple of `unit` points."""
    extents: list[Value] = []
    for size in reversed(sizes):
        parts = host.apply("maximum", host.apply("floor_divide", size, wanted), 1)
        extent = host.apply("maximum", host.parts_of(size, parts), 1)
        wanted, step = host.parts_of(wanted, extent), 1 if extents else unit
        extents.insert(0, host.size(host.multiply(host.parts_of(extent, step), step)))
    return extents


def each_box(
    host: Builder,
    sizes: Sequence[Value],
    extents: Sequence[Value],
    work: Callable[[list[Range]], object],
) -> Op:
    """A loop over the boxes, in C order. No extent may be 0."""
    counts = list(map(host.parts_of, sizes, extents))

    def iteration(number: Value) -> None:
        box: list[Range] = []
        for size, extent, count in reversed(list(zip(sizes, extents, counts, strict=True))):
            start = host.apply("multiply", host.apply("remainder", number, count), extent)
            box.insert(
                0, (start, host.apply("minimum", extent, host.apply("subtract", size, start)))
            )
            number = host.apply("floor_divide", number, count)
        work(box)

    return host.each(volume(host, counts), iteration)


def cut(host: Builder, ref: Value, box: Sequence[Range]) -> Value:
    """A view of these ranges of its first axes."""
    whole = [(host.size(0), size) for size in shape_of(host, ref)[len(box) :]]
    starts, sizes = zip(*box, *whole, strict=True)
    return host.view(ref, View(sizes, starts, [Term(k, k, 1) for k in range(len(sizes))]))


def copy_border(
    host: Builder, target: Value, source: Value, shape: Sequence[Value], box: Sequence[Range]
) -> None:
    """Copies all that lies outside a box."""
    zero = host.size(0)
    for axis, ((start, size), length) in enumerate(zip(box, shape, strict=True)):
        stop = host.size(host.add(start, size))
        sides = [(zero, start)] * (not is_number(start, 0))
        sides += [(stop, host.apply("subtract", length, stop))] * (stop != length)
        for side in sides:
            slab = [*box[:axis], side, *((zero, each) for each in shape[axis + 1 :])]
            host.op("ash.copy", [cut(host, ref, slab) for ref in (target, source)])


def place(host: Builder, op: Op, operands: Sequence[Value]) -> None:
    """Moves an op into a box, with other first operands."""
    for port, operand in enumerate(operands):
        op.operands[port] = operand
    host.move(op)

"""Cuts a domain of several axes into boxes, for the tiles of a matmul."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from anyshape.dialect.access import Op, Value
from anyshape.dialect.builder import Builder
from anyshape.passes.kernels.building import Range, volume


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


def place(host: Builder, op: Op, operands: Sequence[Value]) -> None:
    """Moves an op into a box, with other first operands."""
    for port, operand in enumerate(operands):
        op.operands[port] = operand
    host.move(op)

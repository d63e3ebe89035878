"""The kernel of a matrix product, or of several that have one left factor.

The rest of the kernel, its epilogue, runs on each sum while that is still in a register.
"""

from __future__ import annotations

from functools import partial

from anyshape.dialect.access import Op, Value, body, ops_of
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import type_of
from anyshape.passes.gpu import tiles
from anyshape.passes.gpu.factors import Product, product_of
from anyshape.passes.gpu.schedules import capacity
from anyshape.passes.gpu.teams import grid
from anyshape.passes.gpu.tiles import Lines
from anyshape.passes.gpu.walking import Walker
from anyshape.passes.gpu.words import Word, product
from anyshape.passes.kernels.anatomy import sizes_of
from anyshape.passes.structure import dependents

MOST_WAVES = 64
_ROW_BYTES = 512  # of a tile's sums


def dots_of(kernel: Op) -> list[Op]:
    return [op for op in ops_of(body(kernel)) if op.name == "ash.dot"]


def size_along(kernel: Op, place: Value) -> Value | int:
    """For an index of its `dot`, which is one of its axes or 0."""
    return dict(zip(body(kernel).arguments, sizes_of(kernel), strict=True)).get(place, 1)


def matmul(builder: Builder, kernel: Op, unless: Word | None) -> None:
    dots = dots_of(kernel)
    a, _, *places = dots[0].operands
    with product_of(builder, a, [dot.operands[1] for dot in dots], len(places)) as whole:
        _in_tiles(Walker(builder, kernel, arranged=False), dots, whole, unless)


def _in_tiles(walker: Walker, dots: list[Op], whole: Product, unless: Word | None) -> None:
    builder, places = walker.builder, list(dots[0].operands)[2:]
    dtype = type_of(dots[0].result).dtype
    left, rights, _, height, depth, columns = whole
    method = tiles.method_for([left.dtype, rights[0].dtype], dtype, _ROW_BYTES // dtype.itemsize)
    shape = [whole.stacks, height.parts_of(method.side), columns.parts_of(method.side)]
    count = product(builder, [*shape, len(dots)])
    blocks = count.at_most(capacity(builder) * MOST_WAVES)
    blocks = blocks if unless is None else unless.choose(0, blocks)

    def epilogue(dot: Op, point: list[Word], total: Value) -> None:
        others = [other for other in dots if other != dot]
        skipped = others + dependents(ops_of(body(walker.kernel)), {op.result for op in others})
        walker.go_to_element(places, point)
        unused = dict.fromkeys(skipped, lambda op: list(op.results))
        walker.run(walker.kernel, {**unused, dot: lambda _: [total]})

    with grid(builder, blocks, 2 * method.tile_bytes) as (block, number):

        def iteration(tile: Word, _: list[Value]) -> list[Value]:
            thread, which = tiles.opaque(number, tile), tile % len(dots)
            stack, top, edge = (tile // len(dots)).digits(shape)
            top, edge, right = top * method.side, edge * method.side, whole.right(which)
            first_row = stack * height + top
            leading = whole.indices_of(first_row)[:-1]
            down = Lines(
                left, height - top, lambda line: left.line_at(whole.indices_of(first_row + line))
            )
            along = Lines(right, columns - edge, lambda k: right.line_at([*leading, edge + k]))

            def store(dot: Op, row: Word, column: Word, total: Value) -> None:
                point = [*whole.indices_of(first_row + row), edge + column]
                is_inside = (row < down.remaining) & (column < along.remaining)
                is_inside.then(partial(epilogue, dot, point, total))

            nothing = tiles.zeros(method, thread)
            sums = tiles.add_products(method, thread, [down, along], depth, nothing)
            for k, dot in enumerate(dots):
                finish = partial(tiles.each_sum, method, thread, sums, partial(store, dot))
                which.equals(k).then(finish)
            return []

        block.up_to(count, blocks, [], iteration)

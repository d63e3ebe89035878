"""The kernel of `ash.attention`: a block takes a tile of queries through all tiles of the keys.

A row's greatest score so far stands in for that of the whole row. When it rises, what has been
summed is scaled down to match (online softmax), so only one tile of scores ever exists.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from anyshape.dialect.access import Op, Value, body, ops_of
from anyshape.dialect.builder import known
from anyshape.dialect.types import type_of
from anyshape.passes.gpu import tiles
from anyshape.passes.gpu.factors import Factor, factor_of
from anyshape.passes.gpu.matmul import MOST_WAVES, size_along
from anyshape.passes.gpu.schedules import capacity
from anyshape.passes.gpu.teams import grid, shuffle
from anyshape.passes.gpu.tiles import Lines, shared_load, shared_store
from anyshape.passes.gpu.walking import Walker
from anyshape.passes.gpu.words import THREADS, WARP, Word, product
from anyshape.passes.kernels.building import shape_of

_ROW_BYTES = 256  # of a tile of scores
_MOST_COLUMNS = 128  # of the values, for one block. Another computes the scores again for the next.


def attention(walker: Walker, op: Op) -> None:
    _Attention(walker, op).launch()


class _Attention:
    def __init__(self, walker: Walker, op: Op) -> None:
        self._walker, self._op, self._builder = walker, op, walker.builder
        [self._dot] = (inner for inner in ops_of(body(op)) if inner.name == "ash.dot")
        builder, (values, floor, *self._places) = walker.builder, op.operands
        (queries, keys, *_), rank = self._dot.operands, len(self._places)
        self._queries = factor_of(builder, queries, rank, rank - 2)
        self._keys = factor_of(builder, keys, rank, rank - 1)
        self._values = factor_of(builder, values, rank, rank - 1)
        *self._row_shape, self._depth = (Word(builder, n) for n in shape_of(builder, queries))
        self._length, self._columns = (Word(builder, n) for n in shape_of(builder, values)[-2:])

        products, sums = type_of(self._dot.result).dtype, type_of(op.results[0]).dtype
        self._dtype = np.promote_types(type_of(floor).dtype, products)
        self._side = side = _ROW_BYTES // self._dtype.itemsize
        self._scoring = tiles.method_for([self._queries.dtype, self._keys.dtype], products, side)
        self._weighing = tiles.method_for([self._values.dtype], sums, side)
        columns = known(size_along(walker.kernel, self._places[-1]))
        columns = min(columns, _MOST_COLUMNS) if isinstance(columns, int) else _MOST_COLUMNS
        self._parts = max(-(-columns // side), 1)  # the tiles of the result that a block sums

        # After the methods' shared memory comes a table. Each row has a tile's scores, and then
        # room for its statistics, which also pads it against bank conflicts.
        self._members = THREADS // side  # of the team that takes a row
        self._table = 2 * max(self._scoring.tile_bytes, self._weighing.tile_bytes)
        self._pitch = (side + self._members) * self._dtype.itemsize
        self._scale, self._top, self._total = range(side, side + 3)

    def _cell(self, row: Word, column: Word | int) -> Word:
        return row * self._pitch + row.like(column) * self._dtype.itemsize + self._table

    def launch(self) -> None:
        builder, (*stack, height) = self._builder, self._row_shape
        width = self._side * self._parts
        shape = [*stack, height.parts_of(self._side), self._columns.parts_of(width)]
        count = product(builder, shape)
        blocks = count.at_most(capacity(builder) * MOST_WAVES)
        with grid(builder, blocks, self._table + self._side * self._pitch) as (block, thread):

            def iteration(tile: Word, _: list[Value]) -> list[Value]:
                *leading, down, along = tile.digits(shape)
                corner = [*leading, down * self._side, along * width]
                self._tile(tiles.opaque(thread, tile), corner)
                return []

            block.up_to(count, blocks, [], iteration)

    def _tile(self, thread: Word, corner: list[Word]) -> None:
        builder, walker, (*leading, first_row, edge) = self._builder, self._walker, corner
        row, last_row = thread // self._members, self._row_shape[-1] - 1
        walker.go_to_element(self._places, [*leading, (first_row + row).at_most(last_row), edge])
        walker.run(walker.kernel, until=self._op)
        floor = builder.cast(walker.mapped(self._op.operands[1]), self._dtype)

        def iteration(key: Word, state: list[Value]) -> list[Value]:
            own, (top, total, *sums) = tiles.opaque(thread, key), state
            self._multiply(own, corner, key)
            top, total = self._exponentiate(own, key, top, total)
            return [top, total, *self._weigh(own, corner, key, sums)]

        lowest = self._number(-math.inf)
        start = [lowest, self._number(0), *tiles.zeros(self._weighing, thread) * self._parts]
        peak, total, *sums = thread.like(0).up_to(self._length, self._side, start, iteration)
        # The floor comes in last, since it could make the terms too small for `f16`.
        top = builder.apply("maximum", peak, floor)
        scale = builder.apply("exp", builder.apply("subtract", peak, top))
        scale = builder.apply("select", (self._length > 0).ir, scale, self._number(1))
        total = builder.apply("multiply", self._over_team("add", thread, total), scale)
        self._publish(thread, {self._scale: scale, self._top: top, self._total: total})
        tiles.each_sum(self._weighing, thread, sums, partial(self._finish, corner))
        builder.op("ash.barrier")

    def _number(self, number: float) -> Value:
        return self._builder.constant(number, self._dtype)

    def _over_team(self, kind: str, thread: Word, value: Value) -> Value:
        for bit in range(self._members.bit_length() - 1):
            value = self._builder.apply(kind, value, shuffle(value, (thread ^ (1 << bit)) % WARP))
        return value

    def _publish(self, thread: Word, statistics: dict[int, Value]) -> None:
        def store() -> None:
            for column, value in statistics.items():
                shared_store(self._cell(thread // self._members, column), value)

        (thread % self._members).equals(0).then(store)
        self._builder.op("ash.barrier")

    def _multiply(self, thread: Word, corner: list[Word], key: Word) -> None:
        """Fills the table with products of queries and keys."""
        method, (*leading, first_row, _) = self._scoring, corner
        sides = [
            _lines(self._queries, leading, first_row, self._row_shape[-1]),
            _lines(self._keys, leading, key, self._length),
        ]
        sums = tiles.add_products(method, thread, sides, self._depth, tiles.zeros(method, thread))
        for number, total in enumerate(sums):
            shared_store(self._cell(*method.place(thread, thread.like(number))), total)
        self._builder.op("ash.barrier")

    def _exponentiate(self, thread: Word, key: Word, top: Value, total: Value) -> list[Value]:
        """Turns the products into terms. Gives the row's new top, and this member's total."""
        builder, walker, apply = self._builder, self._walker, self._builder.apply
        row, member = thread // self._members, thread % self._members
        stop = (self._length - key).at_most(self._side)

        def score(column: Word, state: list[Value]) -> list[Value]:
            cell = self._cell(row, column)
            walker.mapping[body(self._op).arguments[0]] = (key + column).ir
            stored = shared_load(cell, self._scoring.sums)
            value = walker.run(self._op, {self._dot: lambda _: [stored]})
            assert value is not None
            shared_store(cell, value := builder.cast(value, self._dtype))
            return [apply("maximum", state[0], value)]

        [highest] = member.up_to(stop, self._members, [top], score)
        highest = self._over_team("maximum", thread, highest)
        # While all scores are minus infinity, their terms are 0.
        is_void = apply("equal", highest, self._number(-math.inf))
        shift = apply("select", is_void, self._number(0), highest)

        def term(column: Word, state: list[Value]) -> list[Value]:
            cell = self._cell(row, column)
            value = apply("exp", apply("subtract", shared_load(cell, self._dtype), shift))
            shared_store(cell, value)
            return [apply("add", state[0], value)]

        [added] = member.up_to(stop, self._members, [self._number(0)], term)
        scale = apply("exp", apply("subtract", top, shift))
        self._publish(thread, {self._scale: scale})
        return [highest, apply("add", apply("multiply", total, scale), added)]

    def _weigh(self, thread: Word, corner: list[Word], key: Word, sums: list[Value]) -> list[Value]:
        """Adds the values of a tile of keys, weighted by the terms."""
        builder, method, (*leading, _, edge) = self._builder, self._weighing, corner
        start, pitch, step = map(thread.like, (self._table, self._pitch, self._dtype.itemsize))
        terms = Factor(self._dtype, start, [pitch], [step], is_shared=True)
        values = self._values._replace(start=self._values.start + key * self._values.summed[0])
        down = _lines(terms, [], thread.like(0), thread.like(self._side))
        depth, count = (self._length - key).at_most(self._side), len(sums) // self._parts
        rows = (method.place(thread, thread.like(number))[0] for number in range(count))
        scales = [shared_load(self._cell(row, self._scale), self._dtype) for row in rows]
        scaled = [
            builder.apply("multiply", total, builder.cast(scale, method.sums))
            for total, scale in zip(sums, scales * self._parts, strict=True)
        ]

        def part(number: Word, sums: list[Value]) -> list[Value]:
            """Registers have no index, so the sums move up instead."""
            along = _lines(values, leading, edge + number * self._side, self._columns)
            needed = (along.remaining > 0).choose(depth, 0)
            own = tiles.opaque(thread, number)
            return sums[count:] + tiles.add_products(
                method, own, [down, along], needed, sums[:count]
            )

        return thread.like(0).up_to(self._parts, 1, scaled, part)

    def _finish(self, corner: list[Word], row: Word, column: Word, value: Value) -> None:
        builder, walker, (*leading, first_row, edge) = self._builder, self._walker, corner
        point = [*leading, first_row + row, edge + column]

        def epilogue() -> None:
            places, kinds = (self._scale, self._top, self._total), map(type_of, self._op.results)
            scale, top, total = (shared_load(self._cell(row, k), self._dtype) for k in places)
            result = builder.apply("multiply", value, builder.cast(scale, self._weighing.sums))
            results = [builder.cast(v, next(kinds).dtype) for v in (result, top, total)]
            walker.go_to_element(self._places, point)
            walker.run(walker.kernel, {self._op: lambda _: results})

        ((point[-2] < self._row_shape[-1]) & (point[-1] < self._columns)).then(epilogue)


def _lines(factor: Factor, leading: list[Word], first: Word, count: Word) -> Lines:
    return Lines(factor, count - first, lambda line: factor.line_at([*leading, first + line]))

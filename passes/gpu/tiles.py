"""One square tile of a matrix product, which a block sums through shared memory: on tensor cores
for f16, otherwise with FMAs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from anyshape.dialect import types
from anyshape.dialect.access import Value
from anyshape.dialect.types import DType
from anyshape.passes.gpu.factors import Factor
from anyshape.passes.gpu.words import THREADS, WARP, Word

_UNROLLED = 8  # copies of what is done with a sum


class Lines(NamedTuple):
    """Those of a factor that one tile takes. The two factors are tiled alike."""

    factor: Factor
    remaining: Word  # how many there are from the tile's first one on
    start_of: Callable[[Word], Word]


class _Scalar:
    """Each thread adds up a square of the tile. Rows and columns come in runs of up to 16 bytes."""

    def __init__(self, dtype: DType, side: int) -> None:
        self.dtype = self.sums = dtype
        self.side, self.depth = side, 4 * THREADS // side
        self._count = side // 16
        self._run = min(16 // dtype.itemsize, self._count)
        self._pitch = (side + self._run) * dtype.itemsize  # padded against bank conflicts
        self.tile_bytes = self.depth * self._pitch

    def offset(self, line: Word, k: Word) -> Word:
        return k * self._pitch + line * self.dtype.itemsize

    def _line(self, position: Word, number: Word) -> Word:
        return position * self._run + number % self._run + number // self._run * (16 * self._run)

    def _lines(self, position: Word) -> list[Word]:
        return [self._line(position, position.like(k)) for k in range(self._count)]

    def place(self, thread: Word, number: Word) -> tuple[Word, Word]:
        """Where in the tile one of a thread's sums belongs."""
        down, right = number // self._count, number % self._count
        return self._line(thread // 16, down), self._line(thread % 16, right)

    def multiply(self, thread: Word, sums: list[Value]) -> list[Value]:
        builder, kind = thread.builder, types.scalar(self.dtype)

        def step(k: Word, sums: list[Value]) -> list[Value]:
            a, b = (
                [shared_load(self.offset(line, k) + base, self.dtype) for line in self._lines(at)]
                for at, base in ((thread // 16, 0), (thread % 16, self.tile_bytes))
            )
            pairs = zip(itertools.product(a, b), sums, strict=True)
            if self.dtype.kind != "f":
                return [builder.apply("add", builder.apply("multiply", *p), s) for p, s in pairs]
            return [builder.value("math.fma", [*pair, total], kind) for pair, total in pairs]

        return thread.like(0).up_to(self.depth, 1, sums, step)


class _TensorCores:
    """Each warp adds up half of the rows by a quarter of the columns, in the fragments of
    `mma.m16n8k16`."""

    dtype, sums = np.dtype(np.float16), np.dtype(np.float32)
    depth = 16
    _pitch = 48  # bytes, so that the rows of a fragment lie in different banks

    def __init__(self, side: int) -> None:
        self.side, self.tile_bytes = side, side * self._pitch
        self._count = side // 32  # of a warp's fragments, along each axis

    def offset(self, line: Word, k: Word) -> Word:
        return line * self._pitch + k * 2

    def _corners(self, thread: Word) -> tuple[list[Word], list[Word]]:
        warp = thread // WARP
        rows = [warp // 4 * (self.side // 2) + 16 * k for k in range(self._count)]
        return rows, [warp % 4 * (self.side // 4) + 8 * k for k in range(self._count)]

    def place(self, thread: Word, number: Word) -> tuple[Word, Word]:
        (rows, columns), fragment = self._corners(thread), number // 4
        row = rows[0] + fragment // self._count * 16 + thread % WARP // 4 + number % 4 // 2 * 8
        return row, columns[0] + fragment % self._count * 8 + thread % 4 * 2 + number % 2

    def multiply(self, thread: Word, sums: list[Value]) -> list[Value]:
        group, pair, packed = thread % WARP // 4, thread % 4 * 2, np.dtype(np.int32)

        def fragment(line: Word, base: int, shifts: list[tuple[int, int]]) -> list[Value]:
            places = (self.offset(line + group + down, pair + k) + base for down, k in shifts)
            return [shared_load(place, packed) for place in places]

        rows, columns = self._corners(thread)
        a = [fragment(row, 0, [(0, 0), (8, 0), (0, 8), (8, 8)]) for row in rows]
        b = [fragment(column, self.tile_bytes, [(0, 0), (0, 8)]) for column in columns]
        results, kinds = [], [types.scalar(self.sums)] * 4
        for index, (left, right) in enumerate(itertools.product(a, b)):
            operands = [*left, *right, *sums[4 * index : 4 * index + 4]]
            results += thread.builder.op("ash.mma", operands, kinds).results
        return results


# It takes the first `2 * tile_bytes` of the block's shared memory.
Method: TypeAlias = _Scalar | _TensorCores


def method_for(factors: Sequence[DType], sums: DType, side: int) -> Method:
    """`side` is 32, 64 or 128."""
    return (
        _TensorCores(side) if all(each == np.float16 for each in factors) else _Scalar(sums, side)
    )


def shared_load(offset: Word, dtype: DType) -> Value:
    return offset.builder.value("ash.shared_load", [offset.ir], types.scalar(dtype))


def shared_store(offset: Word, value: Value) -> None:
    offset.builder.op("ash.shared_store", [offset.ir, value])


def opaque(thread: Word, count: Word) -> Word:
    """The same number, since no count has that bit. LLVM cannot tell, so it leaves a thread's
    places in the loop of the count, where they hold their registers only while they are needed."""
    return thread ^ ((count >> 62) & 1)


def zeros(method: Method, thread: Word) -> list[Value]:
    return [thread.builder.constant(0, method.sums)] * (method.side**2 // THREADS)


def add_products(
    method: Method, thread: Word, sides: Sequence[Lines], depth: Word, sums: list[Value]
) -> list[Value]:
    """Adds to a thread's share of the sums. All threads of the block must come here."""
    builder, zero = thread.builder, thread.builder.constant(0, method.dtype)
    shares = []  # what this thread brings into shared memory: a factor, where in it, and where to
    for index, (factor, count, start_of) in enumerate(sides):
        # Neighbouring threads take neighbouring elements.
        along_k = factor.summed[-1].equals(factor.dtype.itemsize)
        own_line = along_k.choose(thread // method.depth, thread % method.side)
        own_k = along_k.choose(thread % method.depth, thread // method.side)
        # The distances from its first element are alike for all threads, which saves registers.
        for skipped in range(0, method.side * method.depth, THREADS):
            line = own_line + along_k.choose(skipped // method.depth, 0)
            ahead = along_k.choose(0, skipped // method.side)
            place = method.offset(line, own_k + ahead) + index * method.tile_bytes
            shares.append((factor, start_of(line), line < count, own_k, ahead, place))

    def element_of(factor: Factor, line: Word, has_line: Word, first: Word, k: Word) -> Value:
        def load() -> list[Value]:
            return [builder.cast(factor.load(line, first, k), method.dtype)]

        is_inside = has_line & (k < depth - first)
        return builder.branch(is_inside.ir, [zero.type], load, lambda: [zero])[0]

    def fetch(start: Word) -> list[Value]:
        return [
            element_of(factor, line, has_line, start + own_k, ahead)
            for factor, line, has_line, own_k, ahead, _ in shares
        ]

    def step(start: Word, state: list[Value]) -> list[Value]:
        for (*_, place), value in zip(shares, state, strict=False):
            shared_store(place, value)
        builder.op("ash.barrier")
        following = fetch(start + method.depth)  # these arrive while the tile is multiplied
        sums = method.multiply(thread, state[len(shares) :])
        builder.op("ash.barrier")
        return following + sums

    origin = thread.like(0)
    return origin.up_to(depth, method.depth, fetch(origin) + sums, step)[len(shares) :]


def each_sum(
    method: Method, thread: Word, sums: list[Value], act: Callable[[Word, Word, Value], object]
) -> None:
    """Calls `act` with a row, a column and its sum. Further tiles lie to the right of the first."""
    count = method.side**2 // THREADS
    unrolled = min(_UNROLLED, count)

    def iteration(first: Word, sums: list[Value]) -> list[Value]:
        """Registers have no index, so the sums move up instead."""
        tile, within = first // count, first % count
        for k, total in enumerate(sums[:unrolled]):
            row, column = method.place(thread, within + k)
            act(row, tile * method.side + column, total)
        return sums[unrolled:] + sums[:unrolled]

    thread.like(0).up_to(len(sums), unrolled, sums, iteration)

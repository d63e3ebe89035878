"""Threads of a block that work together: reductions and scans by shuffles and shared memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from anyshape.dialect import types
from anyshape.dialect.access import Value
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import type_of
from anyshape.passes.gpu.words import THREADS, WARP, Operand, Word

BLOCK_BITS = THREADS.bit_length() - 1
_WARP_BITS = WARP.bit_length() - 1
EXCHANGE_BYTES = 16 * THREADS

Combine = Callable[[Value, Value], Value]


class Thread(NamedTuple):
    block: Word
    number: Word


@contextmanager
def grid(builder: Builder, blocks: Operand, shared: int = 0) -> Iterator[Thread]:
    op = builder.op("ash.grid", [Word(builder, blocks).ir], regions=1, shared=shared)
    with builder.region(op, 0, [types.SIZE] * 2) as (block, thread):
        yield Thread(Word(builder, block), Word(builder, thread))
        builder.end()


class Team(NamedTuple):
    """The threads whose numbers differ only in the bits from `low` up to `high`."""

    thread: Word
    low: Word
    high: Word

    @classmethod
    def whole_block(cls, thread: Word) -> Team:
        return cls(thread, thread.like(0), thread.like(BLOCK_BITS))

    @property
    def size(self) -> Word:
        return self.thread.like(1) << (self.high - self.low)

    @property
    def member(self) -> Word:
        return (self.thread >> self.low) & (self.size - 1)

    @property
    def number(self) -> Word:
        """Among the teams of its block."""
        below = self.thread & ((self.thread.like(1) << self.low) - 1)
        return below | ((self.thread >> self.high) << self.low)

    def total(self, value: Value, identity: Value, combine: Combine) -> Value:
        """Gives every member the total. All threads of the block must come here."""
        thread, builder = self.thread, self.thread.builder
        one, size = thread.like(1), type_of(value).dtype.itemsize

        def exchange(bit: Word, state: list[Value]) -> list[Value]:
            partner = (thread ^ (one << bit)) % WARP
            return [combine(state[0], shuffle(state[0], partner))]

        [value] = self.low.up_to(self.high.at_most(_WARP_BITS), 1, [value], exchange)
        low = self.low.at_least(_WARP_BITS)

        def between_warps() -> list[Value]:
            builder.op("ash.shared_store", [(thread * size).ir, value])
            builder.op("ash.barrier")
            first = thread - (thread & ((one << self.high) - (one << low)))

            def add(other: Word, state: list[Value]) -> list[Value]:
                theirs = builder.value("ash.shared_load", [(other * size).ir], value.type)
                return [combine(state[0], theirs)]

            total = first.up_to(first + (one << self.high), one << low, [identity], add)
            builder.op("ash.barrier")
            return total

        return builder.branch((low < self.high).ir, [value.type], between_warps, lambda: [value])[0]


def shuffle(value: Value, lane: Word) -> Value:
    return lane.builder.value("ash.shuffle", [value, lane.ir], value.type)


def combined_before(
    thread: Word, value: Value, identity: Value, combine: Combine
) -> tuple[Value, Value]:
    """The total of the earlier threads' values, and that of the whole block."""
    builder, size = thread.builder, type_of(value).dtype.itemsize
    lane, warp, select = thread % WARP, thread // WARP, partial(builder.apply, "select")

    def earlier(own: Value, distance: int) -> Value:
        theirs = shuffle(own, (lane + (WARP - distance)) % WARP)
        return select((lane < distance).ir, identity, theirs)

    for bit in range(_WARP_BITS):
        value = combine(earlier(value, 1 << bit), value)
    lane.equals(WARP - 1).then(lambda: builder.op("ash.shared_store", [(warp * size).ir, value]))
    builder.op("ash.barrier")
    before = total = identity
    for other in range(THREADS // WARP):
        before = select(warp.equals(other).ir, total, before)
        stored = builder.value("ash.shared_load", [builder.size(size * other)], value.type)
        total = combine(total, stored)
    builder.op("ash.barrier")
    return combine(before, earlier(value, 1)), total

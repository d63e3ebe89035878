"""Tables that say where the left factor of a packed matmul lies, so that it is read in place.

Each row is some dense *runs*, at the same offsets from its start. A plain matrix has one. The
window of a convolution has one for each line of taps.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from anyshape.dialect import types
from anyshape.dialect.access import Value
from anyshape.dialect.types import DType
from anyshape.passes.codegen.routine import Ref, Routine, view_words
from anyshape.passes.codegen.words import WORD, WordBuilder


class Runs(NamedTuple):
    offsets: Value  # the address of a word for each
    number: Value
    length: Value  # of each, in bytes

    def offset(self, builder: WordBuilder, run: Value) -> Value:
        return builder.load_words(builder.offset(self.offsets, run, builder.word(WORD)), 1)[0]


class Rows(NamedTuple):
    """A row's record has its address, and then its index along each axis."""

    records: Value
    pitch: Value  # of the records
    number: Value

    def record(self, builder: WordBuilder, row: Value) -> Value:
        return builder.offset(self.records, row, self.pitch)

    def start(self, builder: WordBuilder, row: Value) -> Value:
        return builder.load_words(self.record(builder, row), 1)[0]


def record_bytes(rank: int) -> int:
    return (1 + rank) * WORD


def new_array(routine: Routine, dtype: DType, sizes: Sequence[Value]) -> Ref:
    buffer, strides = routine.allocate(dtype.itemsize, sizes), [routine.word(dtype.itemsize)]
    for size in reversed(sizes[1:]):
        strides.insert(0, routine.times(strides[0], size))
    return Ref(dtype, buffer, routine.load_words(buffer, 1)[0], sizes, strides)


def dense(routine: Routine, left: Ref, is_needed: Value) -> Ref:
    """A copy in C order if that is needed or its last axis has gaps. Only a copy has a buffer."""
    itemsize, rank = left.dtype.itemsize, len(left.sizes)

    def copied() -> list[Value]:
        copy = new_array(routine, left.dtype, left.sizes)
        views = (routine.scratch(each.words) for each in (copy, left))
        routine.runtime("copy", routine.call, itemsize, rank, *views)
        return copy.words

    has_gaps = routine.binary(
        "andi",
        routine.compare("ne", left.strides[-1], itemsize),
        routine.compare("ne", left.sizes[-1], 1),
    )
    words = routine.branch(
        routine.binary("ori", has_gaps, is_needed),
        [types.SIZE] * view_words(rank),
        copied,
        lambda: left._replace(buffer=routine.word(0)).words,
    )
    return Ref.of(left.dtype, words)


def tabulate(routine: Routine, left: Ref, rank: int, joins: bool) -> tuple[Value, Rows, Runs]:
    """Of a factor with `rank` axes of rows. With `joins`, runs that follow each other become one.
    Also gives the buffer that holds the tables."""
    sizes, strides = list(left.sizes[rank:-1]), left.strides[rank:-1]
    length = routine.times(left.sizes[-1], left.dtype.itemsize)
    for axis in reversed(range(len(sizes) * joins)):
        follows = routine.compare("eq", strides[axis], length)
        for size in sizes[axis + 1 :]:
            follows = routine.binary("andi", follows, routine.compare("eq", size, 1))
        length = routine.times(length, routine.choose(follows, sizes[axis], 1))
        sizes[axis] = routine.choose(follows, 1, sizes[axis])
    rows, runs = (reduce(routine.times, e, routine.word(1)) for e in (left.sizes[:rank], sizes))
    pitch = routine.word(record_bytes(rank))
    buffer = routine.allocate(1, [routine.offset(routine.times(runs, WORD), rows, pitch)])
    [records] = routine.load_words(buffer, 1)
    offsets = _fill(routine, records, left.sizes[:rank], left.strides, [left.data], 1 + rank)
    _fill(routine, offsets, sizes, strides, [routine.word(0)], 1)
    return buffer, Rows(records, pitch, rows), Runs(offsets, runs, length)


def _fill(
    routine: Routine,
    place: Value,
    sizes: Sequence[Value],
    strides: Sequence[Value],
    record: list[Value],
    words: int,
) -> Value:
    """Stores so many words of each point's record, and gives the place after the last."""
    if not sizes:
        return routine.plus(routine.store_words(place, record[:words]), words * WORD)

    def iteration(index: Value, state: list[Value]) -> list[Value]:
        inner = [routine.offset(record[0], strides[0], index), *record[1:], index]
        return [_fill(routine, state[0], sizes[1:], strides[1:], inner, words)]

    return routine.count([routine.word(0), sizes[0], routine.word(1)], [place], iteration)[0]

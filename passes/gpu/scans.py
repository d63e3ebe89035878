"""Scans by whole blocks: running totals along rows, and the places of the points under a mask.

A row is cut into runs. A first grid adds up each run. In a second, a block starts from the totals
before its run, and scans that a tile of threads at a time.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from anyshape.dialect.access import Op, Value, attribute, body, ops_of, terminator, walk
from anyshape.dialect.elementwise import can_regroup, neutral
from anyshape.dialect.types import DType, type_of
from anyshape.dialect.usedef import home
from anyshape.passes.analysis.accesses import STORES
from anyshape.passes.gpu.schedules import add_up, capacity, pointwise, ptr_store, scratch
from anyshape.passes.gpu.teams import EXCHANGE_BYTES, Team, combined_before, grid
from anyshape.passes.gpu.walking import Walker
from anyshape.passes.gpu.words import THREADS, Word, product

_LEAST_RUN = 4 * THREADS
_LONG_COLUMNS = 16  # times as long as they are many. Threads of their own would be too few.


class _Scan(NamedTuple):
    loop: Op  # whose body runs at each position
    op: Op  # in that body, which gives the running total of its last operand
    kind: str
    narrow: DType  # which holds the total of one tile
    go_to: Callable[[Word, Word], object]  # a row, and a position in it


def count_selected(walker: Walker, cursor: Op) -> None:
    scan = _Scan(walker.kernel, cursor, "add", np.dtype(np.int32), lambda _, at: walker.go_to(at))
    _in_blocks(walker, scan, Word(walker.builder, 1), product(walker.builder, walker.sizes))


def shared_scan(kernel: Op) -> Op | None:
    """The kernel's scan, if that is all its work, and its steps may be regrouped."""
    *before, loop, _ = [kernel, *ops_of(body(kernel))]
    is_scan = "scan" in loop.attributes and len(loop.results) == 1
    if not is_scan or home(loop.operands[1]) == body(kernel):
        return None
    is_alone = not any(op.name in STORES or len(op.regions) for op in before[1:])
    regroups = can_regroup(attribute(loop, "scan"), type_of(loop.result).dtype)
    return loop if is_alone and regroups else None


def scan_rows(walker: Walker, loop: Op) -> None:
    """A thread scans a whole row, unless the rows are long, and either dense or few."""
    builder, index = walker.builder, body(loop).arguments[0]
    rows, length = product(builder, walker.sizes), Word(builder, loop.operands[1])
    store = next(op for op in walk(loop) if op.name == "ash.store")
    step = Word(builder, walker.nest.addresses[store].steps.get(index, 0))
    is_dense = step.equals(type_of(store.operands[0]).dtype.itemsize)
    is_shared = (length > THREADS // 2) & (is_dense | (rows * _LONG_COLUMNS < length))
    pointwise(walker, unless=is_shared)

    def go_to(row: Word, position: Word) -> None:
        walker.go_to(row)
        walker.run(walker.kernel, until=loop)
        walker.mapping[index] = position.ir

    combiner = terminator(body(loop)).operands[0].owner.operation
    scan = _Scan(loop, combiner, attribute(loop, "scan"), type_of(loop.result).dtype, go_to)
    _in_blocks(walker, scan, is_shared.choose(rows, 0), length)


def _in_blocks(walker: Walker, scan: _Scan, rows: Word, length: Word) -> None:
    builder, dtype = walker.builder, type_of(scan.op.result).dtype
    start = builder.constant(neutral(scan.kind, dtype), dtype)
    combine = partial(builder.apply, scan.kind)
    runs = length.parts_of(_LEAST_RUN).at_most((capacity(builder) // rows.at_least(1)).at_least(1))
    each = length.parts_of(runs.at_least(1) * THREADS) * THREADS
    stored = (runs > 1).choose(rows * runs, 0)

    def bounds(block: Word) -> tuple[Word, Word]:
        first = block % runs * each
        return first, (first + each).at_most(length)

    with scratch(builder, dtype, stored) as totals:
        with grid(builder, stored, EXCHANGE_BYTES) as (block, thread):

            def add(position: Word, state: list[Value]) -> list[Value]:
                scan.go_to(block // runs, position)
                walker.run(scan.loop, until=scan.op)
                return [combine(state[0], builder.cast(walker.mapped(scan.op.operands[-1]), dtype))]

            first, stop = bounds(block)
            [share] = (first + thread).up_to(stop, THREADS, [start], add)
            total = Team.whole_block(thread).total(share, start, combine)
            thread.equals(0).then(partial(ptr_store, totals + block * dtype.itemsize, total))

        with grid(builder, rows * runs, EXCHANGE_BYTES) as (block, thread):

            def tile(first: Word, state: list[Value]) -> list[Value]:
                valid, following = first + thread < length, []

                def running(op: Op) -> list[Value]:
                    nothing = builder.cast(start, scan.narrow)
                    own = builder.cast(walker.mapped(op.operands[-1]), scan.narrow)
                    own = builder.apply("select", valid.ir, own, nothing)
                    before, total = (
                        combine(state[0], builder.cast(part, dtype))
                        for part in combined_before(thread, own, nothing, combine)
                    )
                    following.append(total)
                    return [before if op.name == "ash.cursor" else combine(before, own)]

                scan.go_to(block // runs, (first + thread).at_most(length - 1))
                walker.run(scan.loop, {**walker.stores_only_if(valid), scan.op: running})
                return following

            team, run, (first, stop) = Team.whole_block(thread), block % runs, bounds(block)
            earlier = totals + (block - run) * dtype.itemsize
            share = add_up(team, run, lambda k: earlier + k * dtype.itemsize, start, combine)
            first.up_to(stop, THREADS, [team.total(share, start, combine)], tile)

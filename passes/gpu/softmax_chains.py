"""`fuse-attention`: a matmul, a softmax along its rows and a second matmul become one kernel.

Any elementwise work may lie between the first matmul and the softmax, such as a scale or a mask.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, block_of, body, functions, ops_of, walk
from anyshape.dialect.builder import Builder, is_number
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import constant_of, home, made_by, replace, uses
from anyshape.dialect.views import Term, View
from anyshape.passes.analysis.accesses import (
    STORES,
    Footprint,
    defined_in,
    element_of,
    indices_of,
    through_views,
)
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.analysis.indices import Atom, Index, Span, index_of
from anyshape.passes.gpu.matmul import dots_of, size_along
from anyshape.passes.gpu.softmax import Softmax, softmax_of
from anyshape.passes.graph.folding import base_of
from anyshape.passes.kernels.anatomy import host_kernels, is_ordered, sizes_of
from anyshape.passes.kernels.building import emit, position, shape_of
from anyshape.passes.structure import unless

# Of the values. For wider ones, the scores would be computed too many times.
_MOST_COLUMNS = 256


class _Table(NamedTuple):
    """A new array that one kernel fills, and only one other reads."""

    ref: Value
    kernel: Op
    store: Op
    views: list[Op]

    def point(self, subscripts: Sequence[Value]) -> dict[Value, Value]:
        """The indices with which the kernel stores an element."""
        pairs = zip(indices_of(self.store), subscripts, strict=True)
        return {index: subscript for index, subscript in pairs if constant_of(index) is None}


def fuse_attention(module: ir.Module) -> None:
    for function in functions(module):
        # A chain is erased from its last kernel, so the earlier ones have had their turn.
        for kernel in host_kernels(function):
            if tables := _chain_of(kernel, function):
                _fuse(kernel, *tables)


def _table(ref: Value, reader: Op) -> _Table | None:
    alloc = made_by(ref, "ash.alloc")
    if alloc is None or block_of(alloc) != block_of(reader):
        return None
    refs, others, readers = [ref], [], set(walk(reader))
    for each in refs:
        refs += [op.result for op, _ in uses(each) if op.name == "ash.view"]
        others += [op for op, _ in uses(each) if op.name != "ash.view" and op not in readers]
    if [(op.name, op.operands[0]) for op in others] != [("ash.store", ref)]:
        return None
    [store], loops, block = others, list[Op](), block_of(reader)
    while (outer := [store, *loops][-1].parent.operation).name in ("ash.kernel", "ash.forall"):
        loops.append(outer)
    if not loops or block_of(loops[-1]) != block or any(home(each) != block for each in refs):
        return None
    kernel, stores = loops[-1], [op for op in walk(loops[-1]) if op.name in STORES]
    axes = [pair for op in loops for pair in zip(body(op).arguments, sizes_of(op), strict=True)]
    pairs = zip(indices_of(store), alloc.operands, strict=False)
    walked = [(index, n) for index, n in pairs if not (is_number(n, 1) and is_number(index, 0))]
    is_filled = len(walked) == len(axes) and set(walked) == set(axes)
    if not is_filled or stores != [store] or is_ordered(kernel):
        return None
    views = [each.owner.operation for each in refs[1:]]
    return _Table(ref, kernel, store, views) if kernel.is_before_in_block(reader) else None


def _sources(reader: Op) -> list[_Table]:
    """The tables through which a matmul's result comes to a kernel, from the nearest on."""
    for ref in dict.fromkeys(
        base_of(op.operands[0]) for op in walk(reader) if op.name == "ash.load"
    ):
        table = _table(ref, reader)
        if table is None or any(len(op.regions) for op in ops_of(body(table.kernel))):
            continue
        if dots_of(table.kernel):
            return [table]
        if earlier := _sources(table.kernel):
            return [table, *earlier]
    return []


def _chain_of(kernel: Op, function: Op) -> tuple[Softmax, list[_Table]] | None:
    """The softmax, its own table, and then those of the scores."""
    dots = dots_of(kernel)
    if len(dots) != 1 or not _is_plain(dots[0]):
        return None
    left, values, *_ = dots[0].operands
    shares = _table(base_of(left), kernel)
    softmax = shares and softmax_of(shares.kernel, shares.store)
    if not shares or not softmax or type_of(left).dtype != type_of(values).dtype:
        return None
    readers = [op for op in walk(kernel) for v in op.operands if base_of(v) == shares.ref]
    if readers != dots or not _takes_whole_rows(left, softmax.length):
        return None
    tables, aliases = [shares, *_sources(shares.kernel)], Aliases(function)
    if len(tables) == 1 or not _is_plain(*dots_of(tables[-1].kernel)):
        return None
    ops, kernels = ops_of(block_of(kernel)), [table.kernel for table in tables]
    passed = [op for op in ops[ops.index(kernels[-1]) : ops.index(kernel) + 1] if op not in kernels]
    may_move = not Footprint.of(kernels, aliases).touched & Footprint.of(passed, aliases).written
    return (softmax, tables) if may_move else None


def _is_plain(dot: Op) -> bool:
    """Whether it sums floats along one axis."""
    kind = type_of(dot.operands[0])
    return kind.rank == len(dot.operands) - 2 and kind.dtype.kind == "f"


def _takes_whole_rows(view: Value, length: Value) -> bool:
    spans = [Index.of(Span()) for _ in range(type_of(view).rank)]
    *rows, last = through_views(view, spans).subscripts
    op = view.owner.operation
    size = op.operands[len(spans) - (op.name == "ash.alloc")]
    is_along = last == spans[-1] and not any(row.atoms.keys() & last.atoms.keys() for row in rows)
    return is_along and size == length


def _fuse(kernel: Op, softmax: Softmax, tables: list[_Table]) -> None:
    host = Builder.after(kernel)
    columns = size_along(kernel, list(dots_of(kernel)[0].operands)[-1])
    are_few = host.apply("less_equal", columns, _MOST_COLUMNS)
    fused = host.clone(kernel, {})
    if not _Rewriter(fused, softmax, tables).run():
        fused.erase()
        return
    held = [op for each in tables for op in (each.ref.owner.operation, each.kernel, *each.views)]
    apart = [op for op in ops_of(block_of(kernel)) if op in {*held, kernel}]

    def together() -> list[Value]:
        host.move(fused)
        return []

    unless(host, are_few, together, *apart)


class _Rewriter:
    """Computes the shares within the kernel that reads them."""

    def __init__(self, kernel: Op, softmax: Softmax, tables: list[_Table]) -> None:
        self._kernel, self._softmax, self._tables = kernel, softmax, tables
        [self._dot] = dots_of(kernel)
        self._host = Builder.before(kernel)
        self._builder = Builder.at_start(body(kernel), self._dot.location)

    def run(self) -> bool:
        """False if the scores cannot be computed in tiles."""
        builder, softmax, (left, values, *places) = self._builder, self._softmax, self._dot.operands
        rows = self._subscripts(
            through_views(left, [*map(index_of, places[:-1]), Index()]).subscripts
        )
        mapping = self._tables[0].point(rows)
        floors = builder.clone_all(softmax.before, mapping, softmax.floors)
        dtype = type_of(softmax.top).dtype
        floor = reduce(partial(builder.apply, "maximum"), floors, builder.constant(-np.inf, dtype))
        kinds = [self._dot.result.type, softmax.top.type, softmax.total.type]
        op = builder.op("ash.attention", [values, floor, *places], kinds, regions=1)
        with builder.region(op, 0, [types.SIZE]) as (key,):
            builder.end(*builder.inline(softmax.scores, [key], mapping))
        weighted, mapping[softmax.top], mapping[softmax.total] = op.results
        builder.clone_all(softmax.after, mapping)
        length = shape_of(self._host, values)[-2]
        result = weighted
        for name, factor in softmax.factors:
            wide = builder.cast(mapping.get(factor, factor), type_of(weighted).dtype)
            result = builder.value(name, [result, wide], weighted.type)
        # A sum of no terms is 0, whatever the factors are.
        is_empty = self._host.apply("equal", length, 0)
        replace(self._dot, [builder.apply("select", is_empty, weighted, result)])
        return all(self._inline(table, op) for table in self._tables[1:]) and self._align(op)

    def _subscripts(self, indices: Sequence[Index]) -> list[Value]:
        inside = defined_in(self._kernel)
        return [position(self._host, self._builder, index, inside) for index in indices]

    def _inline(self, table: _Table, op: Op) -> bool:
        """False unless only the scores read the table, and each reads one element of it."""
        loads = [e for e in walk(self._kernel) if e.name == "ash.load"]
        loads = [load for load in loads if base_of(load.operands[0]) == table.ref]
        elements = set(map(element_of, loads))
        if len(elements) != 1 or any(block_of(load) != body(op) for load in loads):
            return False
        self._builder = builder = Builder.before(loads[0])
        mapping = table.point(self._subscripts(elements.pop().subscripts))
        ops = [each for each in ops_of(body(table.kernel))[:-1] if each != table.store]
        value = builder.clone_all(ops, mapping, [table.store.operands[1]])
        for load in loads:
            replace(load, value)
        return True

    def _align(self, op: Op) -> bool:
        """Gives the scores' `dot` views of its factors that have the second matmul's axes."""
        host, [dot], (values, _, *places) = self._host, dots_of(op), op.operands
        (queries, keys, *indices), inside = dot.operands, defined_in(self._kernel)
        *outer, query, key = axes = [*places[:-1], body(op).arguments[0]]
        *stack, height = (size_along(self._kernel, axis) for axis in axes[:-1])
        *leading, row, column = map(index_of, indices)
        depth, length, term = shape_of(host, queries)[-1], shape_of(host, values)[-2], Span()
        view, k = partial(_view, host, inside), Index.of(term)
        left = view(queries, [*leading, row, k], [*outer, query, term], [*stack, height, depth])
        right = view(keys, [*leading, k, column], [*outer, term, key], [*stack, depth, length])
        if left is None or right is None:
            return False
        replace(dot, [Builder.before(dot).value("ash.dot", [left, right, *axes], dot.result.type)])
        return True


def _view(
    host: Builder,
    inside: set[Value],
    ref: Value,
    subscripts: list[Index],
    axes: list[Atom],
    sizes: list[Value | int],
) -> Value | None:
    """The element at these subscripts, for each point of the axes. None if they depend on anything
    else `inside` the kernel."""
    starts, terms = [], []
    for source, rest in enumerate(subscripts):
        for number, axis in enumerate(axes):
            step, rest = rest.split(axis)
            terms += [(source, number, step)] * bool(step.terms)
        starts.append(rest)
    if any(each.uses_any(inside) for each in (*starts, *(step for *_, step in terms))):
        return None
    moves = [Term(source, number, emit(host, step)) for source, number, step in terms]
    return host.view(ref, View(sizes, [emit(host, start) for start in starts], moves))

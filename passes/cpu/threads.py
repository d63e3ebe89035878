"""`thread-kernels`: each kernel becomes a launch, whose body walks one block of its domain."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import (
    Op,
    Value,
    attribute,
    blocks_of,
    body,
    functions,
    ops_of,
    replace,
    walk,
    yielded,
)
from anyshape.dialect.builder import Builder
from anyshape.dialect.dims import INT_MAX
from anyshape.dialect.types import is_ref, type_of
from anyshape.passes.cpu import costs
from anyshape.passes.cpu.directions import goes_across
from anyshape.passes.cpu.nests import MAY_OVERLAP, ORDERED, Nest, address_of
from anyshape.passes.cpu.runs import copy_in_runs, test_of
from anyshape.passes.kernels.anatomy import (
    ACCESSES,
    INNER_LOOPS,
    KERNELS,
    TIMED,
    inner_loops,
    is_across,
    is_widened,
    leaf_loops,
    mark,
    may_overlap,
)
from anyshape.passes.structure import LOOPS
from anyshape.runtime.targets import Target

_SUBTOTAL = 64  # terms

# Builds the work at one index, and gives its value if it is part of a fold.
Work = Callable[[Value], Value | None]


def thread_kernels(module: ir.Module, target: Target) -> None:
    for function in functions(module):
        _map_block(body(function), target)


def _map_block(block: ir.Block, target: Target) -> None:
    for op in ops_of(block):
        if op.name in TIMED:
            mark(op)
        if op.name in KERNELS:
            replace(op, _Kernel(op, target).launch())
        elif op.name in ACCESSES:
            builder = Builder.before(op)
            replace(op, _access(builder, op, address_of(builder, op, set())[0], {}))
        elif op.name == "ash.undefined" and not is_ref(op.result):
            replace(op, [Builder.before(op).constant(0, type_of(op.result).dtype)])
        elif len(op.regions):
            markers = [inner for inner in ops_of(body(op)) if inner.name == "ash.share"]
            if op.name in LOOPS and "short" not in op.attributes:
                add_poll(op)
            for inner in blocks_of(op):
                _map_block(inner, target)
            for marker in markers:
                _share(op, marker)
            if op.name == "ash.check":
                check_as_branch(op)


def _share(loop: Op, marker: Op) -> None:
    builder = Builder.before(loop)
    limits = map(builder.size, (attribute(marker, "least"), INT_MAX))
    least = builder.apply("select", marker.operands[0], *limits)
    marker.erase()
    trips = builder.op("ash.trips", [*list(loop.operands)[:2], least], regions=1)
    with builder.region(trips, 0, [types.SIZE] * 2) as bounds:
        builder.move(loop)
        loop.operands[0], loop.operands[1] = bounds
        builder.end()


def add_poll(loop: Op) -> None:
    Builder(ir.InsertionPoint.at_block_begin(blocks_of(loop)[-1]), loop.location).op("ash.poll")


def check_as_branch(check: Op) -> None:
    builder = Builder.before(check)

    def fail() -> None:
        for op in ops_of(body(check))[:-1]:
            builder.move(op)
        # Only an index that wraps around 64 bits and lands in range again comes this far.
        message = "an index does not fit in 64 bits"
        builder.op("ash.guard", [builder.flag(False)], error="OverflowError", message=message)

    builder.branch(check.operands[0], [], list, fail)
    check.erase()


def _access(builder: Builder, op: Op, address: Value, mapping: dict[Value, Value]) -> list[Value]:
    """A skipped access goes to a spare place, since a branch on a mask is often mispredicted."""
    operands = [mapping.get(value, value) for value in op.operands]
    if op.name.endswith("_if"):
        spare = builder.value("ash.spare", [], types.SIZE, bytes=16)
        address = builder.apply("select", operands[2], address, spare)
    if op.name.startswith("ash.store"):
        builder.op("ash.poke", [address, operands[1]])
        return []
    value = builder.value("ash.peek", [address], op.result.type)
    return [
        value if op.name == "ash.load" else builder.apply("select", operands[2], value, operands[1])
    ]


def _is_repeatable(loop: Op) -> bool:
    """Whether doing a point twice does no harm."""
    accesses = [op for op in walk(loop) if op.name in ACCESSES]
    stored = {op.operands[0] for op in accesses if op.name.startswith("ash.store")}
    return stored.isdisjoint(op.operands[0] for op in accesses if op.name.startswith("ash.load"))


def _narrowed(term: Value | None) -> Value:
    """What a widened sum yields, before its cast."""
    assert term is not None
    return term.owner.operands[0]


class _Kernel:
    def __init__(self, op: Op, target: Target) -> None:
        self._op, self._bits = op, target.vector_bits
        self._builder = Builder.before(op)
        own = {inner.name: inner for inner in ops_of(body(op))}
        self._has_cursor = "ash.cursor" in own
        self._packed = own.get("ash.store_if") if self._has_cursor else None
        is_ordered = op.name == "ash.kernel" and bool(attribute(op, "ordered"))
        self._ordered = is_ordered and self._packed is None
        self._is_flat = not self._ordered and not inner_loops(op)
        self._nest = Nest(self._builder, op)
        if not self._is_flat:
            self._nest.arrange(self._builder, self._ordered)
            for leaf in leaf_loops(op):
                self._nest.arrange_leaf(self._builder, leaf)
        self._mapping: dict[Value, Value] = {}
        self._operands: list[Value] = []  # of the nest, at the current point
        self._across = False
        self._cursor: Value | None = None

    def launch(self) -> list[Value]:
        host, ops = self._builder, walk(self._op)
        lanes = 1 if self._ordered else costs.width_of(self._op, self._bits).most
        loops = (op for op in ops if op.name in LOOPS)
        trips = {
            op: host.apply("subtract", test_of(op).operands[1], op.operands[0]) for op in loops
        }
        cost = costs.cost_of_point(host, body(self._op), lanes, trips)
        if self._ordered or self._is_flat or is_across(self._op):
            return self._launch(cost, lanes, across=not self._ordered)
        across, along = (partial(self._launch, cost, *how) for how in ((lanes, True), (1, False)))
        choice = goes_across(host, self._nest, leaf_loops(self._op)[0])
        if isinstance(choice, bool):
            return across()
        return host.branch(choice, list(self._op.results.types), across, along)

    def _launch(self, cost: Value, lanes: int, across: bool) -> list[Value]:
        builder, op, nest = self._builder, self._op, self._nest
        self._across, self._mapping = across, {}
        cell, operands = None, nest.operands
        settings = {"rank": nest.rank, "lanes": lanes, "uses": nest.uses if self._is_flat else []}
        if self._packed is not None:
            target = self._packed.operands[0]
            place = builder.value("ash.address", [target], types.SIZE)
            room = builder.value("ash.dim", [target], types.SIZE, axis=0)
            words, itemsize = [cost, place, room, *nest.words], type_of(target).dtype.itemsize
            launch = builder.op("ash.compact", words, [], 1, rank=nest.rank, itemsize=itemsize)
            operands += 2
        elif op.name == "ash.fold":
            words, kinds = [op.operands[0], cost, *nest.words], [op.result.type]
            launch = builder.op("ash.launch_fold", words, kinds, 2, **settings)
            self._copy_combiner(op, launch)
        else:
            if self._has_cursor:
                cell = builder.value("ash.spare", [], types.SIZE, bytes=16)
                builder.op("ash.poke", [cell, builder.size(0)])
            flags = ORDERED * self._ordered + MAY_OVERLAP * may_overlap(op)
            launch = builder.op("ash.launch", [cost, *nest.words], [], 1, flags=flags, **settings)
        with builder.region(launch, 0, [types.SIZE] * (2 + 3 * operands)) as block:
            builder.end(self._block(block, cell))
        return list(launch.results)

    def _block(self, block: list[Value], cell: Value | None) -> Value | None:
        builder, op, (rows, count, *words) = self._builder, self._op, block
        starts, row_steps, steps = words[::3], words[1::3], words[2::3]
        writes_rows = any(loop.name == "ash.each" for loop in inner_loops(op))

        def point(firsts: Sequence[Value], index: Value) -> Value | None:
            self._operands = [
                self._position(f, s, index) for f, s in zip(firsts, steps, strict=True)
            ]
            for axis, operand in self._nest.counters.items():
                is_band = self._nest.is_banded and axis == body(op).arguments[0]
                self._mapping[axis] = firsts[operand] if is_band else self._operands[operand]
            return self._body(op)

        def line(firsts: Sequence[Value]) -> Value | None:
            work = partial(point, firsts)
            if self._across:
                return self._simd(op, count, work, dense=not writes_rows)
            return self._sequential(op, count, work)

        def row(number: Value) -> Value | None:
            return line(
                [self._position(*pair, number) for pair in zip(starts, row_steps, strict=True)]
            )

        self._cursor = None if cell is None else builder.value("ash.peek", [cell], types.SIZE)
        total = line(starts) if self._nest.rank == 1 else self._sequential(op, rows, row)
        if cell is not None and self._cursor is not None:
            builder.op("ash.poke", [cell, self._cursor])
        return total

    def _position(self, *numbers: Value) -> Value:
        return self._builder.value("ash.position", numbers, types.SIZE)

    def _mapped(self, value: Value) -> Value:
        return self._mapping.get(value, value)

    def _body(self, loop: Op) -> Value | None:
        builder, mapping = self._builder, self._mapping
        for op in ops_of(body(loop))[: -1 - len(loop.results)]:
            builder.location = op.location
            if op.name in ACCESSES:
                results = _access(builder, op, self._address(op), mapping)
            elif op.name in INNER_LOOPS:
                total = self._inner(op, 0)
                results = [] if total is None else [total]
            elif op.name == "ash.cursor" and self._packed is not None:
                stored = map(self._mapped, (self._packed.operands[1], op.operands[0]))
                for pair in zip(self._operands[-2:], stored, strict=True):
                    builder.op("ash.poke", pair)
                break
            elif op.name == "ash.cursor":
                assert self._cursor is not None
                results = [self._cursor]
                taken = builder.cast(self._mapped(op.operands[0]), types.I64)
                self._cursor = builder.apply("add", self._cursor, taken)
            elif op.name in LOOPS:
                results = copy_in_runs(builder, op, mapping)
            elif op.name == "ash.position" and not self._nest.is_used_as_number(op.result):
                continue
            else:
                results = list(builder.clone(op, mapping).results)
            mapping.update(zip(op.results, results, strict=True))
        return self._mapped(yielded(body(loop))) if len(loop.results) else None

    def _address(self, access: Op) -> Value:
        address = self._nest.addresses[access]
        start = address.start if address.operand is None else self._operands[address.operand]
        pairs = [n for index, step in address.steps.items() for n in (step, self._mapped(index))]
        return self._position(start, *pairs) if pairs else start

    def _inner(self, loop: Op, axis: int) -> Value | None:
        indices = list(body(loop).arguments)
        size, last = self._mapped(self._nest.sizes_of(loop)[axis]), axis == len(indices) - 1
        innermost = last and not inner_loops(loop)

        def work(index: Value) -> Value | None:
            self._mapping[indices[axis]] = index
            if not innermost:
                self._builder.op("ash.poll")
            return self._body(loop) if last else self._inner(loop, axis + 1)

        if innermost and not self._across and not self._ordered:
            return self._simd(loop, size, work, dense=True)
        if innermost and self._across and is_widened(loop):
            return self._sum_of_subtotals(loop, size, work)
        return self._sequential(loop, size, work)

    def _sequential(self, loop: Op, count: Value, work: Work) -> Value | None:
        builder = self._builder
        carried = [self._mapped(loop.operands[0])] if len(loop.results) else []
        cursors = [] if self._cursor is None else [self._cursor]

        def trip(index: Value, state: list[Value]) -> list[Value]:
            self._cursor = state[-1] if cursors else None
            value = work(index)
            combined = [] if value is None else [self._combine(loop, state[0], value)]
            return combined + ([] if self._cursor is None else [self._cursor])

        final = builder.count([builder.size(0), count, builder.size(1)], carried + cursors, trip)
        self._cursor = final[-1] if cursors else None
        return final[0] if carried else None

    def _sum_of_subtotals(self, loop: Op, count: Value, work: Work) -> Value:
        """Each subtotal is narrow, and is widened only if there are several."""
        builder, wide = self._builder, type_of(loop.result).dtype
        narrow = type_of(_narrowed(yielded(body(loop)))).dtype
        zero, step = builder.constant(0, narrow), builder.size(_SUBTOTAL)

        def trip(index: Value, subtotal: list[Value]) -> list[Value]:
            return [builder.apply("add", *subtotal, _narrowed(work(index)))]

        def added(total: Value, subtotal: Value) -> Value:
            return builder.apply("add", total, builder.cast(subtotal, wide))

        def run(first: Value, state: list[Value]) -> list[Value]:
            is_later = builder.apply("less", builder.size(0), first)
            total = builder.branch(
                is_later, [state[0].type], lambda: [added(*state)], lambda: state[:1]
            )
            stop = builder.apply("minimum", builder.apply("add", first, step), count)
            return total + builder.count([first, stop, builder.size(1)], [zero], trip)

        start = [builder.constant(0, wide), zero]
        total, last = builder.count([builder.size(0), count, step], start, run)
        [result] = builder.branch(
            builder.apply("less", step, count),
            [zero.type],
            lambda: [builder.cast(added(total, last), narrow)],
            lambda: [last],
        )
        return builder.cast(result, wide)

    def _simd(self, loop: Op, count: Value, work: Work, dense: bool) -> Value | None:
        builder = self._builder
        least, most = costs.width_of(loop, self._bits)
        settings = {"lanes": least, "dense": most * (dense and costs.is_worth_two_bodies(loop))}
        if len(loop.results):
            operands = [self._mapped(loop.operands[0]), count]
            simd = builder.op("ash.simd_fold", operands, [loop.result.type], 2, **settings)
            self._copy_combiner(loop, simd)
        else:
            simd = builder.op("ash.simd", [count], [], 1, **settings)
            if "in_place" not in self._op.attributes and _is_repeatable(loop):
                simd.attributes["repeatable"] = ir.UnitAttr.get()
        with builder.region(simd, 0, [types.SIZE]) as (index,):
            builder.end(_narrowed(work(index)) if is_widened(loop) else work(index))
        return simd.result if len(loop.results) else None

    def _combine(self, fold: Op, a: Value, b: Value) -> Value:
        return self._builder.inline(body(fold, 1), (a, b), self._mapping)[0]

    def _copy_combiner(self, fold: Op, target: Op) -> None:
        with self._builder.region(target, 1, [fold.result.type] * 2) as pair:
            self._builder.end(self._combine(fold, *pair))

"""A kernel as a launch, whose body walks one block of its domain."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, body, ops_of, walk, yields
from anyshape.dialect.builder import Builder, is_number
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import made_by
from anyshape.passes.analysis.accesses import ACCESSES, ELEMENT_STORES, is_in_place
from anyshape.passes.analysis.uniformity import has_uniform_loops
from anyshape.passes.codegen.copying import BodyCopier
from anyshape.passes.codegen.host import add_poll
from anyshape.passes.codegen.nests import IN_STRIPS, MAY_OVERLAP, ORDERED, READS, SEARCHES
from anyshape.passes.codegen.vector_memory import CACHE_LINE
from anyshape.passes.cpu.directions import SHORT_LOOP, goes_across, short_lengths
from anyshape.passes.cpu.runs import copy_in_runs, goes_in_runs
from anyshape.passes.kernels import anatomy, reductions
from anyshape.passes.loops import costs
from anyshape.passes.structure import LOOPS, is_speculable, sources
from anyshape.runtime.targets import Target

_SUBTOTAL = 64  # terms
# How far ahead each kind of prefetch goes.
_PREFETCHED_BYTES, _PREFETCHED_GROUPS, _PREFETCHED_ROWS = 2048, 2, 16
_PREFETCHED_LINES = 3  # of a row

# Builds the work at one index, and gives what a reduction yields there.
Work = Callable[[Value], list[Value]]


def at_address(
    builder: Builder, op: Op, address: Value, mapping: dict[Value, Value]
) -> list[Value]:
    operands = [mapping.get(value, value) for value in op.operands]
    masks = operands[2:3] if op.name.endswith("_if") else []
    if op.name.startswith("ash.store"):
        builder.op("ash.ptr_store", [address, operands[1], *masks])
        return []
    marks = {"alternate": True} if "alternate" in op.attributes else {}
    value = builder.value("ash.ptr_load", [address, *masks], op.result.type, **marks)
    if masks and not made_by(op.operands[1], "ash.undefined"):
        value = builder.apply("select", masks[0], value, operands[1])
    return [value]


def _may_have_lanes(loop: Op) -> bool:
    return "scalar" not in loop.attributes and has_uniform_loops(loop)


class Launch(BodyCopier):
    def __init__(self, op: Op, target: Target) -> None:
        super().__init__(Builder.before(op), op)
        self._bits = target.vector_bits
        own = {inner.name: inner for inner in ops_of(body(op))}
        self._has_cursor = "ash.cursor" in own
        self._packed = own.get("ash.store_if") if self._has_cursor else None
        self._ordered = anatomy.is_ordered(op) and self._packed is None
        self._may_cross = anatomy.is_across(op) or _may_have_lanes(op)
        is_nested = anatomy.inner_loops(op) or anatomy.walking_loops(op)
        self._is_flat = not self._ordered and not is_nested and self._may_cross
        if not self._is_flat:
            self.nest.arrange(self.builder, self._ordered)
            for leaf in anatomy.leaf_loops(op):
                self.nest.arrange_leaf(self.builder, leaf)
        self._steps: list[Value] = []  # of each operand, from one point to the next
        self._across = self._has_lanes = False
        self._streamed = costs.streaming_loads(op)
        self._swept = self._swept_accesses()
        self._cursor: Value | None = None

    def _swept_accesses(self) -> dict[Op, Value]:
        """One access of each array along which a sequential loop walks, with that loop's index."""
        found: dict[Value, tuple[Op, Value]] = {}
        for loop in (op for op in anatomy.walking_loops(self.kernel) if op.name == "scf.for"):
            index = body(loop).arguments[0]
            for op in (op for op in ops_of(body(loop)) if op.name in ACCESSES):
                address = self.nest.addresses[op]
                if address.operand is not None and address.steps:
                    found.setdefault(op.operands[0], (op, index))
        return dict(found.values())

    def emit(self) -> list[Value]:
        host = self.builder
        lanes = 1 if self._ordered else costs.width_of(self.kernel, self._bits).most
        cost = costs.cost_of_point(host, self.kernel, lanes)
        if self._ordered or self._is_flat or anatomy.is_across(self.kernel):
            return self._launch(cost, lanes, across=not self._ordered)
        if not self._may_cross:
            return self._launch(cost, 1, across=False)
        across, along = (partial(self._launch, cost, *how) for how in ((lanes, True), (1, False)))
        choice = goes_across(
            host, self.nest, anatomy.leaf_loops(self.kernel), anatomy.walking_loops(self.kernel)
        )
        if isinstance(choice, bool):
            return across()
        return host.branch(choice, list(self.kernel.results.types), across, along)

    def _launch(self, cost: Value, lanes: int, across: bool) -> list[Value]:
        builder, op, nest = self.builder, self.kernel, self.nest
        self._across, self.mapping = across, {}
        cell, operands, words = None, nest.operands, [cost, *nest.words]
        rows = nest.rows if across else []
        for row in rows:
            words += [row.step, *[builder.size(0)] * nest.rank]
        words += [row.length for row in rows]
        settings = {"rank": nest.rank, "lanes": lanes, "uses": nest.uses if self._is_flat else []}
        settings["rows"] = [n for row in rows for n in (row.operand, row.itemsize | row.use)]
        flags = ORDERED * self._ordered + MAY_OVERLAP * anatomy.may_overlap(op)
        flags += IN_STRIPS * (across and nest.rereads_rows) + SEARCHES * reductions.ends_at_hit(op)
        if self._packed is not None:
            target = self._packed.operands[0]
            place = builder.value("ash.address", [target], types.SIZE)
            room = builder.dim(target, 0)
            words, itemsize = [cost, place, room, *nest.words], type_of(target).dtype.itemsize
            launch = builder.op("ash.compact", words, [], 1, rank=nest.rank, itemsize=itemsize)
            operands += 2
        elif op.name == "ash.reduction":
            words, kinds = [*self.identities(op), *words], list(op.results.types)
            launch = builder.op("ash.launch_reduction", words, kinds, 2, flags=flags, **settings)
            reductions.add_combiner(builder, op, launch, kinds)
        else:
            if self._has_cursor:
                cell = builder.value("ash.spare", [], types.SIZE, bytes=16)
                builder.op("ash.ptr_store", [cell, builder.size(0)])
            launch = builder.op("ash.launch", words, [], 1, flags=flags, **settings)
        with builder.region(launch, 0, [types.SIZE] * (2 + 3 * (operands + len(rows)))) as block:
            steps = block[2 + 3 * operands :: 3]
            self.row_steps = {row.operand: step for row, step in zip(rows, steps, strict=True)}
            builder.end(*self._block(block[: 2 + 3 * operands], cell))
        return list(launch.results)

    def _block(self, block: list[Value], cell: Value | None) -> list[Value]:
        builder, op, (rows, count, *words) = self.builder, self.kernel, block
        starts, row_steps, self._steps = words[::3], words[1::3], words[2::3]

        def go_to(firsts: Sequence[Value], index: Value) -> None:
            self.operands = [
                first if self._stands_still(k) else builder.position(first, self._steps[k], index)
                for k, first in enumerate(firsts)
            ]
            for axis, operand in self.nest.counters.items():
                self.mapping[axis] = self.operands[operand]

        def point(firsts: Sequence[Value], index: Value) -> list[Value]:
            go_to(firsts, index)
            return self._body(op)

        def line(firsts: Sequence[Value]) -> list[Value]:
            work = partial(point, firsts)
            if self._across:
                return self._simd(op, count, work)
            return self._sequential(op, count, work)

        def starts_of(row: Value) -> list[Value]:
            return [builder.position(*pair, row) for pair in zip(starts, row_steps, strict=True)]

        def row(number: Value) -> list[Value]:
            for load, ops in self._looked_up_rows().items():
                ahead = builder.apply("add", number, _PREFETCHED_ROWS)
                go_to(
                    starts_of(builder.apply("minimum", ahead, builder.add(rows, -1))),
                    builder.size(0),
                )
                self.copy(ops)
                self._prefetch_row(load, count)
            return line(starts_of(number))

        self._cursor = None if cell is None else builder.value("ash.ptr_load", [cell], types.SIZE)
        accumulators = line(starts) if self.nest.rank == 1 else self._sequential(op, rows, row)
        if cell is not None and self._cursor is not None:
            builder.op("ash.ptr_store", [cell, self._cursor])
        return accumulators

    def _stands_still(self, operand: int) -> bool:
        """Whether all points of a row share it. A flat nest is arranged only by the runtime."""
        is_own = not self._is_flat and operand < self.nest.operands
        return is_own and is_number(self.nest.step_in_row(operand), 0)

    def _body(self, loop: Op) -> list[Value]:
        ops = ops_of(body(loop))[: -2 if len(loop.results) else -1]
        is_packing = self._packed is not None and loop == self.kernel  # the runtime does the rest
        self.copy(ops[: [op.name for op in ops].index("ash.cursor") + 1] if is_packing else ops)
        return list(map(self.mapped, yields(body(loop))))

    def convert(self, op: Op) -> list[Value] | None:
        builder = self.builder
        if op.name in ACCESSES:
            address = self.address(op)
            if self._has_lanes and op in self._streamed:
                ahead = builder.position(address, 1, _PREFETCHED_BYTES)
                builder.op("ash.prefetch", [ahead], itemsize=type_of(op.result).dtype.itemsize)
            elif self._across and op in self._swept:
                self._prefetch_next_group(op, address)
            return at_address(builder, op, address, self.mapping)
        if op.name in anatomy.INNER_LOOPS:
            return self._inner(op, 0)
        if op.name == "ash.cursor" and self._packed is not None:
            stored = map(self.mapped, (self._packed.operands[1], op.operands[0]))
            for pair in zip(self.operands[-2:], stored, strict=True):
                builder.op("ash.ptr_store", pair)
            return [op.result]
        if op.name == "ash.cursor" and (place := self._cursor) is not None:
            taken = builder.cast(self.mapped(op.operands[0]), types.I64)
            self._cursor = builder.apply("add", place, taken)
            return [place]
        if goes_in_runs(op):
            return copy_in_runs(builder, op, self.mapping)
        if op.name in LOOPS and not self._is_brief(op):
            add_poll(copy := self.copy_structured(op))
            return list(copy.results)
        return None

    def _is_brief(self, loop: Op) -> bool:
        """Whether it is an innermost loop that walks an array, whose size then limits it."""
        ops = walk(loop)[1:]
        if loop.name == "scf.while" or any(op.name in (*LOOPS, *anatomy.INNER_LOOPS) for op in ops):
            return False
        addresses = (self.nest.addresses[op] for op in ops if op.name in ACCESSES)
        return any(not set(body(loop).arguments).isdisjoint(address.steps) for address in addresses)

    def _inner(self, loop: Op, axis: int) -> list[Value]:
        indices = list(body(loop).arguments)
        size, last = self.mapped(self.nest.sizes_of(loop)[axis]), axis == len(indices) - 1
        innermost, along = (
            last and not anatomy.inner_loops(loop),
            not self._across and not self._ordered,
        )
        has_lanes = innermost and along and _may_have_lanes(loop)

        def work(index: Value) -> list[Value]:
            self.mapping[indices[axis]] = index
            if not innermost or (self._across and not self._is_brief(loop)):
                self.builder.op("ash.poll")
            elif has_lanes and loop in anatomy.leaf_loops(self.kernel)[1:2]:
                self._prefetch_next_rows(index)
            return self._body(loop) if last else self._inner(loop, axis + 1)

        def crossing() -> list[Value]:
            self._across = True
            results = self._simd(loop, size, work)
            self._across = False
            return results

        if has_lanes:
            return self._simd(loop, size, work)
        may_cross = last and along and not innermost and not self._may_cross
        if may_cross and _may_have_lanes(loop) and (lengths := short_lengths(self.nest, loop)):
            builder, kinds = self.builder, list(loop.results.types)
            are_short = builder.all_of(*(builder.apply("less", n, SHORT_LOOP) for n in lengths))
            return builder.branch(
                are_short, kinds, crossing, partial(self._sequential, loop, size, work)
            )
        if innermost and self._across and "widened" in loop.attributes:
            return self._sum_of_subtotals(loop, size, work)
        return self._sequential(loop, size, work)

    def _prefetch_next_rows(self, index: Value) -> None:
        """A point's first loop waits for memory, and its second computes. This overlaps the two."""
        builder = self.builder
        for row in {row.ref: row for row in self.nest.rows if row.use & READS}.values():
            pairs = (self._steps[row.operand], builder.size(1), row.step, index)
            address = self.builder.position(self.operands[row.operand], *pairs)
            builder.op("ash.prefetch", [address], itemsize=row.itemsize)

    def _looked_up_rows(self) -> dict[Op, list[Op]]:
        """The loads like `table[indices[i], j]` in a flat kernel, with the ops that index them."""
        ops, found = ops_of(body(self.kernel)), {}
        for load in (op for op in ops if op.name == "ash.load" and self._is_flat):
            address = self.nest.addresses[load]
            needed = sources(ops, set(address.steps))
            is_lookup = any(op.name == "ash.load" for op in needed) and address.operand is not None
            if is_lookup and all(op.name == "ash.load" or is_speculable(op) for op in needed):
                found[load] = needed
        return found

    def _prefetch_row(self, load: Op, count: Value) -> None:
        """Its first lines. The processor cannot guess where it starts, but then follows it."""
        builder, start = self.builder, self.address(load)
        step = self._steps[self.nest.addresses[load].operand or 0]
        last, items = builder.add(count, -1), CACHE_LINE // type_of(load.result).dtype.itemsize
        for line in range(_PREFETCHED_LINES):
            place = builder.position(start, step, builder.apply("minimum", last, line * items))
            builder.op("ash.prefetch", [place], itemsize=0)

    def _prefetch_next_group(self, access: Op, address: Value) -> None:
        """Each iteration fetches for one lane. Rows are too many, and too short, for the processor
        to follow them."""
        builder, lanes = self.builder, costs.width_of(self.kernel, self._bits).least
        lane = builder.apply("bitwise_and", self.mapped(self._swept[access]), lanes - 1)
        step = self._steps[self.nest.addresses[access].operand or 0]
        ahead = builder.position(
            address, step, builder.apply("add", lane, lanes * _PREFETCHED_GROUPS)
        )
        builder.op("ash.prefetch", [ahead], itemsize=0)

    def _sequential(self, loop: Op, count: Value, work: Work) -> list[Value]:
        builder, accumulators = self.builder, len(loop.results)

        def cursors() -> list[Value]:
            return [] if self._cursor is None else [self._cursor]

        def iteration(index: Value, state: list[Value]) -> list[Value]:
            self._cursor = next(iter(state[accumulators:]), None)
            return reductions.combine(builder, loop, state[:accumulators], work(index)) + cursors()

        bounds = [builder.size(0), count, builder.size(1)]
        final = builder.count(bounds, self.identities(loop) + cursors(), iteration)
        self._cursor = next(iter(final[accumulators:]), None)
        return final[:accumulators]

    def _sum_of_subtotals(self, loop: Op, count: Value, work: Work) -> list[Value]:
        """Each subtotal is narrow, and is widened only if there are several."""
        builder, step = self.builder, self.builder.size(_SUBTOTAL)
        identities, terms = self.identities(loop), reductions.narrowed(loop, yields(body(loop)))

        def like(values: Sequence[Value], models: Sequence[Value]) -> list[Value]:
            return [builder.cast(v, type_of(m).dtype) for v, m in zip(values, models, strict=True)]

        def iteration(index: Value, subtotals: list[Value]) -> list[Value]:
            return reductions.combine(
                builder, loop, subtotals, reductions.narrowed(loop, work(index))
            )

        def added(state: list[Value]) -> list[Value]:
            return reductions.combine(
                builder, loop, state[: len(terms)], like(state[len(terms) :], identities)
            )

        def run(first: Value, state: list[Value]) -> list[Value]:
            is_later = builder.apply("less", 0, first)
            kinds = list(loop.results.types)
            accumulators = builder.branch(
                is_later, kinds, partial(added, state), lambda: state[: len(terms)]
            )
            stop = builder.apply("minimum", builder.apply("add", first, step), count)
            return accumulators + builder.count([first, stop, builder.size(1)], fresh, iteration)

        fresh = like(identities, terms)
        state = builder.count([builder.size(0), count, step], identities + fresh, run)
        results = builder.branch(
            builder.apply("less", step, count),
            [term.type for term in terms],
            lambda: like(added(state), terms),
            lambda: state[len(terms) :],
        )
        return like(results, identities)

    def _simd(self, loop: Op, count: Value, work: Work) -> list[Value]:
        builder, kinds = self.builder, list(loop.results.types)
        least, most = costs.width_of(loop, self._bits)
        dense = most * ("inline" not in loop.attributes and costs.is_worth_two_bodies(loop))
        settings = {"lanes": least, "dense": dense}
        name = "ash.simd_reduction" if kinds else "ash.simd"
        operands = [*self.identities(loop), count]
        simd = builder.op(name, operands, kinds, 2 if kinds else 1, **settings)
        with builder.region(simd, 0, [types.SIZE]) as (index,):
            self._has_lanes = True
            terms = reductions.narrowed(loop, work(index))
            self._has_lanes = False
            builder.end(*terms)
        if kinds:
            reductions.add_combiner(builder, loop, simd, [term.type for term in terms])
            if "inline" in loop.attributes:
                simd.attributes["inline"] = ir.UnitAttr.get()
        elif "in_place" not in self.kernel.attributes and not is_in_place(loop):
            simd.attributes["repeatable"] = ir.UnitAttr.get()
        if reductions.is_search(loop) and not any(op.name in ELEMENT_STORES for op in walk(loop)):
            simd.attributes["searches"] = ir.UnitAttr.get()
        return list(simd.results)

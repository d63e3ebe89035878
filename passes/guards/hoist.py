"""`hoist-guards`: moves each guard as early as it can go.

A guard takes its path condition with it, so it never fires where NumPy would not have come.

Where a loop writes to an argument, the work before an error has to be done. The conditions that
leave such a loop only choose a path. If one fails, a replay of the loop as it was written runs up
to the error.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

from mlir import ir

from anyshape.dialect.access import Op, Value, ancestors, blocks_of, body, ops_of
from anyshape.dialect.builder import Builder, is_number
from anyshape.dialect.usedef import captures, constant_of, home
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.guards import order
from anyshape.passes.guards.ranges import RangeChecks
from anyshape.passes.structure import (
    LOOPS,
    STRUCTURED,
    ends_loop,
    hoist_invariants,
    is_speculable,
    passed,
)


def hoist_guards(function: Op) -> bool:
    if not order.raises(function):
        return False
    hoister = _Hoister(Aliases(function))
    hoister.block(body(function))
    hoister.move_up(body(function))
    return hoister.changed


def _inputs(check: Op) -> list[Value]:
    """A replay that moves is replaced by a wider one, so only its condition counts."""
    return [*check.operands, *(() if order.is_replay(check) else captures(check))]


class _Hoister:
    def __init__(self, aliases: Aliases) -> None:
        self._aliases = aliases
        self._early: list[Op] | None = None  # checks that have left an op which may be replayed
        self.changed = False

    def block(self, block: ir.Block, in_loop: bool = False) -> None:
        for op in ops_of(block):
            if op.name not in STRUCTURED or not order.raises(op):
                continue
            repeats = in_loop or op.name in LOOPS
            hoist_invariants(op)  # first, so that a branch inside finds its condition invariant
            may_replay = repeats and order.writes_arguments(op, self._aliases)
            original = op.clone(ip=False).operation if may_replay else None
            for inner in blocks_of(op):
                self.block(inner, repeats)
            hoist_invariants(op)
            self._early = [] if may_replay else None
            if op.name == "scf.if":
                self._out_of_branch(op)
            elif op.name == "scf.while":
                self._out_of_while(op)
            else:
                self._out_of_for(op)
            if original is not None:
                self._replay(original, Builder.before(op))

    def _replay(self, original: Op, builder: Builder) -> None:
        if not self._early:
            original.erase()
            return
        holds = builder.all_of(*(check.operands[0] for check in self._early))
        for check in self._early:
            check.erase()
        with builder.region(builder.op("ash.check", [holds], regions=1, replay=True)):
            builder.point.insert(original)
            builder.end()

    def _lift(
        self, ops: list[Op], outer: Op, inside: list[ir.Block], reached: Callable[[], Value]
    ) -> None:
        """Moves in front of `outer` the checks among `ops` that use nothing from `inside`."""
        behind: set[str] = set()
        reached = cache(reached)
        for op in ops:
            free = op.name in order.CHECKS and not any(
                home(value) in inside for value in _inputs(op)
            )
            if not free or not order.may_pass(op, behind):
                behind |= order.obstacles(op, self._aliases)
                if not free or self._early is None or op.name == "ash.reserve":
                    continue
                self._early.append(op)
            condition, builder = reached(), Builder(ir.InsertionPoint(outer), op.location)
            if op.name == "ash.reserve":
                for axis, size in enumerate(op.operands):
                    op.operands[axis] = builder.apply("select", condition, size, 0)
            else:
                if op.name == "ash.guard" and constant_of(op.operands[0]) is False:
                    op.attributes["stated"] = ir.UnitAttr.get()
                skipped = builder.apply("invert", condition)
                op.operands[0] = builder.apply("bitwise_or", skipped, op.operands[0])
            op.move_before(outer)
            self.changed = True

    def _out_of_branch(self, branch: Op) -> None:
        condition, builder = branch.operands[0], Builder.before(branch)
        loop = next((outer for outer in ancestors(branch) if outer.name in LOOPS), None)
        owner = home(condition).owner.operation
        if loop is not None and loop in (owner, *ancestors(owner)):
            return  # it could go no further, and would then run on every iteration
        reached: list[Callable[[], Value]] = [
            lambda: condition,
            partial(builder.apply, "invert", condition),
        ]
        for arm, taken in zip(blocks_of(branch), reached, strict=False):
            self._lift(ops_of(arm), branch, [arm], taken)

    def _out_of_for(self, loop: Op) -> None:
        first, stop, step = list(loop.operands)[:3]
        runs = partial(Builder.before(loop).apply, "less", first, stop)
        self._lift(ops_of(body(loop)), loop, [body(loop)], runs)
        if not is_number(step, 1):
            return
        iterations = RangeChecks(loop)
        checks = [op for op in iterations.ops if iterations.is_range_check(op, _inputs)]
        if not checks:
            return
        if self._early is not None:
            self._early.append(iterations.hoist(checks, with_search=False))
        else:
            staying = set(iterations.ops).difference(checks)
            others = set[str]().union(*(order.obstacles(op, self._aliases) for op in staying))
            if not all(order.may_pass(check, others) for check in checks):
                return
            iterations.hoist(checks, with_search=True)
        self.changed = True

    def _out_of_while(self, loop: Op) -> None:
        """An invariant check leaves if it is certain to be reached on the first iteration, or
        never."""
        builder, (test, iteration) = Builder.before(loop), blocks_of(loop)
        *tests, decision = ops_of(test)
        if not all(map(is_speculable, tests)):
            return
        first = dict(zip(test.arguments, passed(loop), strict=True))
        builder.clone_all(tests, first)
        runs, *state = (first.get(value, value) for value in decision.operands)
        first.update(zip(iteration.arguments, state, strict=True))
        self._lift(ops_of(iteration), loop, [iteration], lambda: runs)
        for op in [] if self._early else ops_of(iteration):
            known = all(home(value) != iteration or value in first for value in op.operands)
            if known and is_speculable(op):
                builder.clone(op, first)
            elif known and op.name == "scf.if":
                for index, arm in enumerate(blocks_of(op)):
                    if len(blocks_of(op)) == 2 and ends_loop(loop, op, body(op, 1 - index)):
                        taken = first.get(op.operands[0], op.operands[0])
                        taken = builder.apply("invert", taken) if index else taken
                        reached = partial(builder.apply, "bitwise_and", runs, taken)
                        self._lift(ops_of(arm), loop, [iteration, arm], reached)
            if order.obstacles(op, self._aliases):
                return

    def move_up(self, block: ir.Block) -> None:
        """Puts each check, with the arithmetic that it needs, after the last op it must follow."""
        ops = ops_of(block)
        tails: dict[int, Op] = {}
        anchors: dict[Value, int] = {}
        unplaced: dict[Value, tuple[int, Op]] = {}
        barriers: dict[str, int] = {}
        last_work = -1

        def place(op: Op, anchor: int) -> None:
            if anchor >= 0 or anchor in tails:
                op.move_after(tails.get(anchor, ops[anchor]))
            elif op != ops[0]:
                op.move_before(ops[0])
            tails[anchor] = op

        for position, op in enumerate(ops):
            is_check = op.name in order.CHECKS and not order.is_replay(op)
            inputs = _inputs(op) if is_check else list(op.operands)
            anchor = max((anchors.get(value, -1) for value in inputs), default=-1)
            if is_check:
                for name, barrier in barriers.items():
                    anchor = anchor if order.may_pass(op, {name}) else max(anchor, barrier)
                for _, needed in _take_slice(inputs, unplaced):
                    place(needed, anchors[needed.results[0]])
                place(op, anchor)
                self.changed |= anchor < last_work
            elif is_speculable(op):
                unplaced.update(dict.fromkeys(op.results, (position, op)))
            else:
                anchor = last_work = position
            anchors.update(dict.fromkeys(op.results, anchor))
            for name in order.obstacles(op, self._aliases):
                barriers[name] = max(barriers.get(name, -1), anchor)


def _take_slice(values: list[Value], unplaced: dict[Value, tuple[int, Op]]) -> list[tuple[int, Op]]:
    taken, pending = [], list(values)
    while pending:
        entry = unplaced.get(pending.pop())
        if entry is not None:
            taken.append(entry)
            pending += entry[1].operands
            for result in entry[1].results:
                del unplaced[result]
    return sorted(taken, key=lambda entry: entry[0])

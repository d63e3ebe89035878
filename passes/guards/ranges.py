"""Replaces the guards on a loop's index by one test of its first and last iteration.

The iterations on which affine comparisons hold, with nothing overflowing, form an interval. If the
test fails, a search finds the first bad iteration and runs the guards there, so the error is the
same.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from anyshape.dialect.access import Op, Value, body, ops_of
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import I64, type_of
from anyshape.dialect.usedef import captures, home, producer
from anyshape.passes.structure import is_speculable

_AFFINE = ("ash.add", "ash.subtract", "ash.multiply")
_ORDERS = ("ash.less", "ash.less_equal")


class RangeChecks:
    """Of an `scf.for` in steps of 1, whose invariant ops are outside."""

    def __init__(self, loop: Op) -> None:
        self._loop, self._block = loop, body(loop)
        self._builder = Builder.before(loop)
        self.ops = ops_of(self._block)
        self._index = self._block.arguments[0]
        self._foreseeable = {self._index}  # can be computed for any iteration, ahead of the loop
        self._affine = {self._index}
        self._intervals: set[Value] = set()  # flags that are true on an interval of iterations
        self._outside_intervals: set[Value] = set()  # and those that are false on one
        for op in self.ops:
            if is_speculable(op) and all(map(self._is_foreseeable, op.operands)):
                self._foreseeable.update(op.results)
                self._classify(op)

    def _is_invariant(self, value: Value) -> bool:
        return bool(home(value) != self._block)

    def _is_foreseeable(self, value: Value) -> bool:
        return value in self._foreseeable or self._is_invariant(value)

    def _classify(self, op: Op) -> None:
        name = op.name
        moving = [value for value in op.operands if not self._is_invariant(value)]
        if not moving or len(op.results) != 1:
            return
        if self._affine.issuperset(moving) and type_of(moving[0]).dtype == I64:
            linear = not name.startswith("ash.multiply") or len(moving) == 1
            if name in _AFFINE and linear:
                self._affine.add(op.result)
            if name in (*_ORDERS, "ash.equal"):
                self._intervals.add(op.result)
            if name in (*_ORDERS, "ash.not_equal") or (name.endswith("_overflows") and linear):
                self._outside_intervals.add(op.result)
        same, opposite = self._intervals, self._outside_intervals
        for own, other, meet in ((same, opposite, "and"), (opposite, same, "or")):
            joins = name == f"ash.bitwise_{meet}" or (
                name in ("ash.bitwise_and", "ash.bitwise_or") and len(moving) == 1
            )
            if (joins and own.issuperset(moving)) or (name == "ash.invert" and moving[0] in other):
                own.add(op.result)

    def is_range_check(self, op: Op, inputs: Callable[[Op], list[Value]]) -> bool:
        if op.name not in ("ash.guard", "ash.check"):
            return False
        condition = op.operands[0]
        if condition not in self._intervals and not self._is_invariant(condition):
            return False
        return all(map(self._is_foreseeable, inputs(op)))

    def _slice(self, values: list[Value]) -> list[Op]:
        needed, pending = set(), list(values)
        while pending:
            value = pending.pop()
            op = None if self._is_invariant(value) else producer(value)
            if op is not None and op not in needed:
                needed.add(op)
                pending += op.operands
        return [op for op in self.ops if op in needed]

    def _is_good(self, conditions: list[Value], iteration: Value) -> Value:
        builder, mapping, flags = self._builder, {self._index: iteration}, []
        for op in self._slice(conditions):
            copy = builder.clone(op, mapping)
            if op.name in _AFFINE:
                overflows = builder.apply(f"{op.name[4:]}_overflows", *copy.operands)
                flags.append(builder.apply("invert", overflows))
        flags += [mapping.get(condition, condition) for condition in conditions]
        return builder.all_of(*flags)

    def hoist(self, checks: list[Op], with_search: bool) -> Op:
        """Gives the check that takes their place. With no search, it is only a condition."""
        builder, (first, stop) = self._builder, list(self._loop.operands)[:2]
        builder.location = checks[0].location
        is_good = partial(self._is_good, [check.operands[0] for check in checks])
        last = builder.apply("subtract", stop, 1)
        starts_well = is_good(first)
        throughout = builder.apply("bitwise_and", starts_well, is_good(last))
        fine = builder.apply("bitwise_or", builder.apply("less_equal", stop, first), throughout)

        def halve(_: Value, bounds: list[Value]) -> list[Value]:
            good, bad = bounds
            half = builder.apply("right_shift", builder.apply("subtract", bad, good), 1)
            middle = builder.apply("add", good, half)
            passes = is_good(middle)
            return [
                builder.apply("select", passes, *pair) for pair in ((middle, good), (bad, middle))
            ]

        whole = builder.op("ash.check", [fine], regions=1)
        with builder.region(whole):
            if with_search:
                _, bad = builder.count(list(map(builder.size, (0, 64, 1))), [first, last], halve)
                mapping = {self._index: builder.apply("select", starts_well, bad, first)}
                needed = [v for check in checks for v in (*check.operands, *captures(check))]
                builder.clone_all((*self._slice(needed), *checks), mapping)
            builder.end()
        for check in checks:
            check.erase()
        return whole

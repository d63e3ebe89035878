"""Version: a fast copy of a loop that may assume things, with the loop itself to fall back on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial, reduce

from anyshape.dialect import types
from anyshape.dialect.access import (
    Op,
    Value,
    ancestors,
    attributes,
    body,
    ops_of,
    outermost,
    terminator,
    walk,
)
from anyshape.dialect.builder import Builder, is_number, to_attribute
from anyshape.dialect.usedef import constant_of, made_by, replace
from anyshape.passes.analysis.accesses import defined_in, enclosing
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.analysis.broadcasts import Unbroadcast
from anyshape.passes.analysis.dependences import Dependences, Disjoint, NonZero, Verdict
from anyshape.passes.analysis.indices import INDEXED_LOOPS, Index, extreme, index_of
from anyshape.passes.graph.simplify import simplify
from anyshape.passes.guards.ranges import RangeChecks
from anyshape.passes.kernels.building import emit, shape_of
from anyshape.passes.structure import LOOPS, hoist_invariants, is_speculable, unless


class Version:
    """The copy stands in a scratch op until `commit` or `abandon`. A guard in that op's own block
    raises nothing: if it fails, the original loop runs from its start."""

    def __init__(self, original: Op, aliases: Aliases) -> None:
        self.aliases = aliases
        builder = Builder.before(original)
        self.original, self.holder = original, builder.op("ash.block", regions=1, label=0)
        with builder.region(self.holder):
            builder.op("func.return", list(builder.clone(original, {}).results))
        for check in outermost(self.holder, ["ash.check"]):  # the original raises the error
            require(Builder.before(check), check.operands[0])
            check.erase()
        self.tests: dict[Disjoint | NonZero, None] = {}
        self._nonnegative: dict[Index, None] = {}
        self._assumed: list[Value] = []

    @property
    def may_fall_back(self) -> bool:
        return bool(self.tests or self._nonnegative or self._assumed or self.find("ash.guard"))

    def find(self, *names: str) -> list[Op]:
        """The outermost ops of these names. Clean-ups may replace any, so none should be kept."""
        return [op for op in ops_of(body(self.holder)) if op.name in names]

    def dependences(self, *roots: Op) -> Dependences:
        return Dependences(self.aliases, *roots, commuting=True)

    def allows(self, verdict: Verdict) -> bool:
        """Whether there is no dependence. The version then takes on the verdict's tests."""
        self.tests.update(verdict.tests)
        return verdict.is_legal

    def simplify(self) -> None:
        for root in self.find(*INDEXED_LOOPS):
            inside = defined_in(root)
            for op in filter(is_speculable, walk(root)):  # also those under a branch
                if inside.isdisjoint(op.operands):
                    op.move_before(root)
                    inside.difference_update(op.results)
            for op in reversed([op for op in walk(root) if op.name in (*LOOPS, *INDEXED_LOOPS)]):
                hoist_invariants(op)
        simplify(self.holder)

    def assume(self, flag: Value) -> None:
        """Of a flag from before the holder."""
        self._assumed.append(flag)

    def assume_no_broadcasting(self) -> None:
        ops, host = walk(self.holder), Builder.before(self.holder)
        usual = Unbroadcast(ops, defined_in(self.holder))
        equal = usual.sizes | dict.fromkeys(usual.steps, host.size(1)) if usual.steps else {}
        self._assumed += [host.apply("equal", *pair) for pair in equal.items()]
        for op in ops:
            for port, value in enumerate(op.operands):
                if value in equal:
                    op.operands[port] = equal[value]

    def assume_no_negative_indices(self) -> None:
        """Leaves out the counting from the end of an axis, where a subscript is affine."""
        inside = defined_in(self.holder)
        for select in (op for op in walk(self.holder) if op.name == "ash.select"):
            test, index = made_by(select.operands[0], "ash.less"), select.operands[2]
            if test is None or test.operands[0] != index or not is_number(test.operands[1], 0):
                continue
            around = enclosing(select, [self.holder])
            if types.type_of(index) != types.SIZE or any(op.name == "scf.if" for op in around):
                continue  # a branch may be what keeps it from being negative
            low = extreme(index_of(index), around, highest=False)
            if low is not None and (low.number or 0) >= 0 and not low.uses_any(inside):
                self._nonnegative[low] = None
                select.result.replace_all_uses_with(index)

    def assume_invariant_guards(self) -> None:
        """Those that a branch has kept in a loop are tested before it, taken or not."""
        for root in self.find("scf.for"):
            inside = defined_in(root)
            for op in outermost(root, ["ash.guard"]):
                if op.operands[0] not in inside and constant_of(op.operands[0]) is None:
                    Builder.before(root).op(op.name, [op.operands[0]], **attributes(op))
                    op.erase()

    def assume_ranges(self) -> None:
        """The guards on a loop's index become one test of its first and last iteration."""
        for root in self.find("scf.for"):
            iterations = RangeChecks(root)
            guards = [op for op in iterations.ops if op.name == "ash.guard"]
            if chosen := [op for op in guards if iterations.is_range_check(op, _condition_of)]:
                check = iterations.hoist(chosen, with_search=False)
                require(Builder.before(check), check.operands[0])
                check.erase()

    def extend(self, following: Op, original: Op) -> None:
        """Takes in the loop after the original, whose guards still raise. The new `original` does
        the work of both."""
        end = terminator(body(self.holder))
        following.move_before(end)
        Builder.before(end).op(end.name, list(following.results))
        for op in (end, self.original):
            op.erase()
        self.holder.move_before(original)
        self.original = original

    def abandon(self) -> None:
        self.holder.erase()

    def commit(self, pays: Value | None = None, is_rare: bool = True) -> None:
        """`pays` stands before the holder. The original goes, if nothing could call for it."""
        original, (*ops, end) = self.original, ops_of(body(self.holder))
        host, kinds = Builder.before(self.holder), list(original.results.types)
        around = _loops_around(original)
        may_fail = any(op.name == "ash.guard" for op in ops)

        def fast(ops: Sequence[Op]) -> list[Value]:
            for number, op in enumerate(ops):
                if op.name == "ash.guard":
                    rest = partial(fast, ops[number + 1 :])
                    return host.branch(op.operands[0], [types.FLAG, *kinds], rest, failed)
                host.move(op)
            return [host.flag(True)] * may_fail + list(end.operands)

        def failed() -> list[Value]:
            return [host.flag(False), *(host.value("ash.undefined", [], kind) for kind in kinds)]

        if is_rare:
            mark_fallback(original)
        if pays is None and not self.may_fall_back:
            replace(original, fast(ops))
        elif may_fail:
            allowed = self._condition(host, pays, around)
            attempt = partial(fast, ops)
            is_done, *values = host.branch(allowed, [types.FLAG, *kinds], attempt, failed)
            unless(host, is_done, lambda: values, original)
        else:
            unless(host, self._condition(host, pays, around), partial(fast, ops), original)
        self.holder.erase()
        for loop in around:
            hoist_invariants(loop)

    def _condition(self, host: Builder, pays: Value | None, around: list[Op]) -> Value:
        signs = [host.apply("less_equal", 0, emit(host, low)) for low in self._nonnegative]
        cheap = host.all_of(pays or host.flag(True), *signs, *self._assumed)
        refs = [ref for test in self.tests if isinstance(test, Disjoint) for ref in test]
        if not around or defined_in(around[0]).isdisjoint(refs):  # then they leave that loop
            return host.all_of(cheap, emit_tests(host, self.tests))
        tested = host.branch(
            cheap, [types.FLAG], lambda: [emit_tests(host, self.tests)], lambda: [cheap]
        )
        return tested[0]


def require(builder: Builder, flag: Value) -> None:
    """A guard inside a version, which raises nothing."""
    builder.op("ash.guard", [flag], error="Exception", message="")


def _condition_of(guard: Op) -> list[Value]:
    return [guard.operands[0]]


def mark_fallback(loop: Op) -> None:
    for op in (op for op in walk(loop) if op.name == "scf.for"):
        op.attributes["fallback"] = to_attribute(True)


def _loops_around(op: Op) -> list[Op]:
    return [outer for outer in ancestors(op) if outer.name in LOOPS]


def emit_tests(host: Builder, tests: Iterable[Disjoint | NonZero]) -> Value:
    flags = []
    for test in tests:
        if isinstance(test, NonZero):
            flags.append(host.apply("not_equal", emit(host, test.step), 0))
        elif test.ref == test.other:
            flags += _are_axes_apart(host, test.ref)
        else:
            flags.append(host.apply("invert", host.value("ash.overlaps", test, types.FLAG)))
    return host.all_of(host.flag(True), *flags)


def _are_axes_apart(host: Builder, ref: Value) -> list[Value]:
    """For each axis, whether one step along it passes all that the axes of smaller steps span."""
    kind, apply = types.type_of(ref), host.apply
    axes, zero = range(kind.rank), host.size(0)
    lasts = [apply("add", size, -1) for size in shape_of(host, ref)]
    steps = [apply("absolute", host.stride(ref, a)) for a in axes]
    flags = []
    for axis, step in enumerate(steps):
        others = [(steps[a], apply("multiply", steps[a], lasts[a])) for a in axes if a != axis]
        spans = [apply("select", apply("less_equal", own, step), span, 0) for own, span in others]
        covered = reduce(partial(apply, "add"), spans, host.size(kind.dtype.itemsize))
        either = apply("less_equal", lasts[axis], zero), apply("less_equal", covered, step)
        flags.append(apply("bitwise_or", *either))
    return flags

"""Scalar expansion: a loop is distributed, and the values that pass from one part to the other go
through arrays. It runs in strips, so that those stay in the cache."""

from __future__ import annotations

from typing import NamedTuple

from anyshape.dialect.access import Op, Value, body, ops_of, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import is_ref, type_of
from anyshape.dialect.usedef import captures, producer
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.analysis.dependences import Dependences, Verdict, is_in_range
from anyshape.passes.analysis.recurrences import are_subtracted, carried_by, reduction_of
from anyshape.passes.guards.order import has_checks, is_our_limit
from anyshape.passes.kernels.building import allocate, load
from anyshape.passes.loops.costs import work_of
from anyshape.passes.loops.transforms.distribute import Statement, slice_of, writers_in
from anyshape.passes.loops.transforms.if_convert import tests_floats
from anyshape.passes.loops.transforms.parallelize import iteration_count
from anyshape.passes.structure import dependents, sources

_STRIP = 2048  # iterations
_RECOMPUTED = 4  # instructions


class Cut(NamedTuple):
    first: Statement
    second: Statement
    passed: list[Value]
    verdict: Verdict


def _inputs(op: Op) -> list[Value]:
    return [*op.operands, *captures(op)]


def cut_before_recurrence(loop: Op, aliases: Aliases) -> Cut:
    """The first part has the work that needs nothing of earlier iterations, and stores nothing."""
    found, index, verdict = Dependences(aliases, loop), body(loop).arguments[0], Verdict()
    *ops, end = ops_of(body(loop))
    stores, bound = [each for each in found.accesses if each.writes], list[Op]()
    tainted = {old for old, _ in carried_by(loop)}

    def is_free(op: Op) -> bool:
        own, earlier = found.accesses_of(op), found.accesses_of(*bound)
        if not tainted.isdisjoint(_inputs(op)) or any(each.writes for each in own):
            return False
        is_guarded = any(has_checks(each) and not is_our_limit(each) for each in bound)
        if is_guarded and not all(is_in_range(each.op, op) for each in own):
            return False
        answers = [found.between(stores, own, [(index, "<", index)])]
        answers.append(found.between(earlier, own, [(index, "=", index)]))
        if is_legal := all(each.is_legal for each in answers):
            verdict.tests.update(test for each in answers for test in each.tests.items())
        return is_legal

    for op in ops:
        if not is_free(op):
            bound.append(op)
            tainted.update(op.results)
    free = [op for op in ops if op not in bound]
    repeated, passed = _handed_over(free, [v for op in (*bound, end) for v in _inputs(op)])
    first = slice_of(loop, list(filter(has_checks, free)), values=passed)
    second = [op for op in ops if op in bound or op in repeated]
    return Cut(first, Statement(second, set(range(len(loop.results)))), passed, verdict)


def _handed_over(ops: list[Op], wanted: list[Value]) -> tuple[set[Op], list[Value]]:
    """Which of these ops are done again for the wanted values, and which results are passed."""
    repeated, passed = set[Op](), dict[Value, None]()
    while wanted:
        value = wanted.pop()
        if (op := producer(value)) is None or op not in ops or op in repeated:
            continue
        work = sum(map(work_of, sources(ops, {value})))
        if is_ref(value) or (work <= _RECOMPUTED and not len(op.regions)):
            repeated.add(op)
            wanted += op.operands
        else:
            passed[value] = None
    return repeated, list(passed)


def cut_after_recurrence(loop: Op, aliases: Aliases) -> Cut | None:
    """The second part has the reductions, and the guards, which then have to be about floats."""
    ops, state, found = ops_of(body(loop))[:-1], carried_by(loop), Dependences(aliases, loop)
    totals = {slot for slot in range(len(state)) if reduction_of(loop, slot)}
    first = slice_of(loop, writers_in(loop), set(range(len(state))) - totals)
    guards = [op for op in walk(loop) if op.name == "ash.guard"]
    written = [each.element.ref for each in found.accesses if each.writes]
    if not totals or are_subtracted(loop) or any(map(has_checks, first.ops)):
        return None
    if not all(tests_floats(guard.operands[0]) for guard in guards):
        return None
    if guards and any(map(aliases.may_be_given, written)):  # the first part would run on too far
        return None
    tainted = {state[slot][0] for slot in first.slots}
    for each in found.accesses:
        if any(aliases.may_overlap(each.element.ref, ref) for ref in written):
            tainted.update(each.op.results)
            if each.op.parent != loop and not each.writes:
                return None
    bound = {*dependents(first.ops, tainted), *writers_in(loop)}
    rest = [op for op in ops if op not in bound and tainted.isdisjoint(op.results)]
    needed = {state[slot][1] for slot in totals}
    needed.update(v for op in filter(has_checks, rest) for v in _inputs(op))
    kept = {*sources(rest, needed), *filter(has_checks, rest)}
    candidates = [*(old for old, _ in state), *(result for op in ops for result in op.results)]
    made = {result for op in bound for result in op.results} | tainted
    passed = [value for value in candidates if value in needed and value in made]
    if any(map(is_ref, passed)) or first.slots & totals:
        return None
    return Cut(first, Statement([op for op in rest if op in kept], totals), passed, Verdict())


class Strips:
    """A copy of the loop, which stands before it."""

    def __init__(self, loop: Op, cut: Cut) -> None:
        self._loop, self._cut, self._builder = loop, cut, Builder.before(loop)
        self.parts: list[Op] = []
        builder, (self._first, self._stop, step, *initial) = self._builder, loop.operands
        strips = builder.parts_of(iteration_count(builder, loop), _STRIP)
        self.outer = builder.loop([builder.size(0), strips, step], initial, self._strip)

    def _strip(self, number: Value, state: list[Value]) -> list[Value]:
        builder, cut = self._builder, self._cut
        self._start = builder.size(builder.add(self._first, builder.multiply(number, _STRIP)))
        left = builder.apply("subtract", self._stop, self._start)
        self._count = builder.apply("minimum", left, _STRIP)
        self._arrays = {v: allocate(builder, type_of(v).dtype, [self._count]) for v in cut.passed}
        results = list(state)
        for part in (cut.first, cut.second):
            slots = sorted(part.slots)
            self.parts.append(self._part(part, slots, [state[slot] for slot in slots]))
            for slot, result in zip(slots, self.parts[-1].results, strict=True):
                results[slot] = result
        return results

    def _part(self, part: Statement, slots: list[int], initial: list[Value]) -> Op:
        builder, state = self._builder, carried_by(self._loop)

        def iteration(index: Value, carried: list[Value]) -> list[Value]:
            mapping = {body(self._loop).arguments[0]: builder.apply("add", self._start, index)}
            mapping.update(zip((state[slot][0] for slot in slots), carried, strict=True))
            for value, array in self._arrays.items() if part is self._cut.second else ():
                mapping[value] = load(builder, array, [index])
            results = builder.clone_all(part.ops, mapping, [state[slot][1] for slot in slots])
            for value, array in self._arrays.items() if part is self._cut.first else ():
                builder.op("ash.store", [array, mapping[value], index])
            return results

        return builder.loop([builder.size(0), self._count, builder.size(1)], initial, iteration)

    def whole_strip(self) -> Op:
        """The original loop for one strip, in the place of the second part's results."""
        tail = self.parts[1]
        builder = Builder.after(tail)
        stop = builder.apply("add", self._start, self._count)
        copy = builder.clone(self._loop, {})
        for port, value in enumerate([self._start, stop, *list(tail.operands)[2:]]):
            copy.operands[port] = value
        for old, new in zip(tail.results, copy.results, strict=True):
            old.replace_all_uses_with(new)
        return copy

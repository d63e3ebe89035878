"""Finds loops whose `if not mask.any(): break` only skips iterations that would do nothing.

Without that exit the loop can sink into a kernel, where each group of lanes leaves on its own.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

from anyshape.dialect.access import Op, Value, attribute, attributes, blocks_of, ops_of, own_effect
from anyshape.dialect.builder import Builder
from anyshape.dialect.dims import INT_MAX
from anyshape.dialect.ops import Effect
from anyshape.dialect.types import BOOL, is_ref, type_of
from anyshape.dialect.usedef import constant_of, is_used, made_by, uses
from anyshape.passes.graph.count_loops import increment_of, loop_ending
from anyshape.passes.structure import derived, next_state

Term = Hashable  # stands for a tensor's value at one element
State = dict[Value, Term]  # of each array that the loop writes or carries

_FALSE, _TRUE, _ZERO = "false", "true", "zero"


@dataclass
class ExitingLoop:
    loop: Op
    index: Value | None  # None if the exit is all that ends it
    bounds: list[Value]
    before: list[Op]  # the work of an iteration ahead of the exit
    after: list[Op]
    mask: Value
    settled: str  # what all of the mask is when the exit is taken
    slots: list[int]  # of the arrays that it carries
    on_exit: list[Value]
    on_going: list[Value]

    def without_exit(self) -> Op:
        """A plain loop in front of this one, which carries only its arrays."""
        builder, names = Builder.before(self.loop), self._carried()

        def iteration(index: Value, state: list[Value]) -> list[Value]:
            mapping = dict(zip(names, state, strict=True)) | self._at(index)
            return builder.clone_all((*self.before, *self.after), mapping, self.on_going)

        bounds = self.bounds or [builder.size(0), builder.size(INT_MAX)]
        initial = [self.loop.operands[slot] for slot in self.slots]
        return builder.loop([*bounds, builder.size(1)], initial, iteration)

    def _at(self, iteration: Any) -> dict[Value, Any]:
        return {} if self.index is None else {self.index: iteration}

    def _carried(self) -> list[Value]:
        return [blocks_of(self.loop)[1].arguments[slot] for slot in self.slots]

    def is_idle_after_exit(self) -> bool:
        """Whether the rest of the last iteration, and then any further iteration, would change
        nothing."""
        ops, terms = [*self.before, *self.after], _Terms()
        written = [op.operands[0] for op in ops if op.name == "ash.write"]
        start: State = {ref: ref for ref in (*written, *self._carried())}
        first, second = self._at("this iteration"), self._at("a later iteration")
        terms.assumed[terms.run(self.before, start, first)[1][self.mask]] = self.settled

        def iteration(
            ops: list[Op], state: State, given: State, yields: list[Value]
        ) -> tuple[State, Term]:
            state, values = terms.run(ops, state, given)
            carried = [state.get(value, values.get(value, value)) for value in yields]
            return state | dict(zip(self._carried(), carried, strict=True)), values[self.mask]

        left = iteration(self.before, start, first, self.on_exit)
        return (
            left
            == iteration(ops, start, first, self.on_going)
            == iteration(ops, left[0], second, self.on_going)
        )


class _Terms:
    """Evaluates iterations at one element. Terms are equal only if their values are."""

    def __init__(self) -> None:
        self.assumed: dict[Term, str] = {}
        self._numbers: dict[Hashable, int] = {}

    def run(self, ops: list[Op], state: State, given: State) -> tuple[State, State]:
        state, values = dict(state), dict(given)
        for op in ops:
            operands = [values.get(value, value) for value in op.operands]
            if op.name == "ash.write":
                state[op.operands[0]] = operands[1]
            elif op.name == "ash.read" and op.operands[0] in state:
                values[op.result] = state[op.operands[0]]
            else:
                for result in op.results:
                    term = self._term(op, result, operands)
                    values[result] = self.assumed.get(term, term)
        return state, values

    def _term(self, op: Op, result: Value, operands: list[Term]) -> Term:
        name, first = op.name, operands[0] if operands else None
        known = [term if isinstance(term, str) else "" for term in operands]
        if name in ("ash.to_buffer", "ash.like", "ash.in_order"):
            return first
        if name == "ash.select" and known[0] in (_TRUE, _FALSE):
            return operands[1 if known[0] == _TRUE else 2]
        if name == "ash.invert" and known[0] in (_TRUE, _FALSE):
            return _TRUE if known[0] == _FALSE else _FALSE
        if name == "ash.cast" and known[0] == _FALSE and type_of(result).dtype.kind in "iu":
            return _ZERO
        neutral, absorbing = {
            "ash.bitwise_and": (_TRUE, _FALSE),
            "ash.bitwise_or": (_FALSE, _TRUE),
            "ash.add": (_ZERO, None),
        }.get(name, (None, None))
        if absorbing in known:
            return absorbing
        if neutral in known:
            return operands[1 - known.index(neutral or "")]
        place = list(op.results).index(result)
        key = name, result.type, place, *operands, *attributes(op).values()
        return self._numbers.setdefault(key, len(self._numbers))


def exiting_loop(loop: Op) -> ExitingLoop | None:
    """Reads an `scf.while` that `loops-to-scf` made of a loop with one exit, and maybe a count."""
    iteration, ending = blocks_of(loop)[1], loop_ending(loop)
    *ops, end = ops_of(iteration)
    branches = [op for op in ops if len(op.regions)]
    if ending is None or [len(blocks_of(op)) for op in branches if op.name == "scf.if"] != [2]:
        return None
    (flag, counter, stop), branch = ending, branches[0]
    scalars = [k for k, result in enumerate(loop.results) if not is_ref(result)]
    position, stepping = ops.index(branch), []
    if counter is not None:
        stepping = [increment_of(end.operands[counter], iteration.arguments[counter])]
    if len(branches) > 1 or len(scalars) > 1 + len(stepping) or not all(stepping):
        return None
    if any(op not in stepping and op.name != "ash.constant" for op in ops[position + 1 :]):
        return None

    deciding, condition, negated = [], branch.operands[0], False
    while negation := made_by(condition, "ash.invert"):
        deciding.append(negation)
        condition, negated = negation.operands[0], not negated
    reduction = made_by(condition, "ash.reduce")
    if reduction is None or reduction not in ops or type_of(condition).dtype != BOOL:
        return None
    settled = {"bitwise_or": _FALSE, "bitwise_and": _TRUE}.get(attribute(reduction, "kind"))
    leaving, going = blocks_of(branch)[:: 1 if negated == (settled == _FALSE) else -1]

    yields = partial(next_state, loop, branch)
    slots = [k for k in range(len(loop.results)) if k not in scalars]
    deciding.append(reduction)
    before, after = [op for op in ops[:position] if op not in deciding], ops_of(going)[:-1]
    flags = iteration.arguments[flag], yields(going)[flag], loop.operands[flag]
    checks = (
        settled is not None and constant_of(yields(leaving)[flag]) is True,
        all(value == flags[0] or constant_of(value) is False for value in flags),
        all(op.name == "ash.constant" for op in ops_of(leaving)[:-1]),
        all(len(uses(op.result)) == 1 for op in deciding),
        all(user.name == "scf.yield" for user, _ in uses(flags[0])),
        not any(is_used(loop.results[k]) for k in scalars),
        not any(
            len(op.regions) or Effect.CONTROL in own_effect(op.name) for op in (*before, *after)
        ),
        # An exit on the first iteration would leave the very array that came in.
        all(_is_private(loop.operands[k]) for k in slots),
        any(reduction.operands[0] in op.results for op in before),
    )
    if not all(checks) or settled is None:
        return None
    on_exit, on_going = ([yields(arm)[k] for k in slots] for arm in (leaving, going))
    index = None if counter is None else iteration.arguments[counter]
    bounds, mask = [] if counter is None else [loop.operands[counter], stop], reduction.operands[0]
    found = ExitingLoop(loop, index, bounds, before, after, mask, settled, slots, on_exit, on_going)
    return found if _masks_ignore(index, found) and found.is_idle_after_exit() else None


def _is_private(ref: Value) -> bool:
    return made_by(ref, "ash.to_buffer") is not None and len(uses(ref)) == 1


def _masks_ignore(index: Value | None, found: ExitingLoop) -> bool:
    """Otherwise the lanes could not leave early, and dropping the exit would cost time."""
    ops = [*found.before, *found.after]
    masks = [found.mask, *(op.operands[0] for op in ops if op.name == "ash.select")]
    return index is None or derived(ops, [index]).isdisjoint(masks)
